/** How errors are read, by shape. `sdkErrors.slow.test.ts` has the errors of real clients. */
import { HttpApiError } from "@effect/platform"
import { describe, expect, it } from "@effect/vitest"
import { Cause, Data, Duration, Effect, Exit } from "effect"
import { Auto, Backoff, Breaker, Errors, Policy, Retry } from "effect-resilience"
import { GrpcError } from "effect-resilience/grpc"
import { HttpApiPolicy } from "effect-resilience/http"
import { Simulation } from "effect-resilience/testing"
import * as fc from "fast-check"
import { readingOf } from "../support/reading.js"

const error = (fields, message = "failed") => Object.assign(new Error(message), fields)
const tagged = (tag, fields) => new (Data.TaggedError(tag))(fields)
const sql = (code) => error({ severity: "ERROR", code })
const prisma = (code, meta) => error({ clientVersion: "7.0.0", code, meta })
const mongo = (code, ...errorLabels) => error({ name: "MongoServerError", code, errorLabels })
const http = (status, headers = {}) => error({ response: { status, headers } })
const refused = error({ code: "ECONNREFUSED", syscall: "connect", address: "127.0.0.1", port: 81 })
const reset = error({ code: "ECONNRESET", syscall: "read" })
const tooMany = error({ statusCode: 429, responseHeaders: { "Retry-After": "3" }, isRetryable: true })

const rows = (title, table) =>
  describe(title, () => {
    it.each(table)("%s: %s", (_, expected, thrown) => {
      expect(readingOf(thrown)).toBe(expected)
      const wrapped = Effect.runSync(Effect.flip(Effect.try(() => raise(thrown))))
      expect(readingOf(wrapped)).toBe(expected)
    })
  })

const raise = (thrown) => {
  throw thrown
}

rows("a database's error", [
  ["a deadlock", "transient, proof", sql("40P01")],
  ["a server that is starting", "transient, proof", sql("57P03")],
  ["a shutdown", "transient", sql("57P01")],
  ["an unknown result", "transient", sql("40003")],
  ["a bad value", "success", sql("22P02")],
  ["a wrong password", "failure", sql("28P01")],
  ["through Sequelize", "transient, proof", error({ name: "SequelizeDatabaseError", original: sql("40001") })],
  ["through TypeORM", "success", error({ driverError: sql("23503") })],
  ["MySQL's deadlock", "transient, proof", error({ code: "ER_LOCK_DEADLOCK", sqlState: "40001" })],
  ["MySQL's lock timeout", "transient", error({ code: "ER_LOCK_WAIT_TIMEOUT", sqlState: "HY000" })],
  ["MySQL's NOWAIT", "transient", error({ code: "ER_LOCK_NOWAIT", sqlState: "HY000" })],
  ["Kysely's missing row", "success", new (class NoResultError extends Error {})()],
  [
    "nodemailer's refused connection",
    "transient, proof",
    error({ code: "ESOCKET", originalCode: "ECONNREFUSED", syscall: "connect" })
  ],
  ["a busy Redis", "transient, proof", error({ name: "SimpleError" }, "BUSY Redis is busy running a script.")],
  [
    "a replica through ioredis, which may have resent",
    "transient",
    error({ name: "ReplyError" }, "READONLY You can't")
  ],
  ["a Redis script's own error", "failure", error({ name: "ReplyError" }, "BUSY order 7")],
  ["MongoDB's slow replication", "transient", mongo(64)],
  ["MySQL's missing value", "success", error({ code: "ER_BAD_NULL_ERROR", sqlState: "23000" })],
  ["a busy SQLite", "transient, proof", error({ code: "SQLITE_BUSY_SNAPSHOT" })],
  ["SQL Server's deadlock", "transient, proof", error({ name: "RequestError", code: "EREQUEST", number: 1205 })],
  ["Prisma's duplicate", "success", prisma("P2002")],
  ["Prisma's closed connection", "transient", prisma("P1017")],
  ["a conflict in Prisma's raw query", "transient, proof", prisma("P2010", { code: "40001" })],
  ["MongoDB's duplicate", "success", mongo(11000)],
  ["MongoDB's write conflict", "transient, proof", mongo(112, "TransientTransactionError")],
  ["MongoDB's unknown commit", "transient", mongo(91, "TransientTransactionError", "UnknownTransactionCommitResult")]
])

rows("an API's error", [
  ["a wait under responseHeaders", "transient, proof, 3000 ms", tooMany],
  ["Slack's seconds", "transient, proof, 2000 ms", error({ code: "slack_webapi_rate_limited_error", retryAfter: 2 })],
  ["Slack's no", "success", error({ code: "slack_webapi_platform_error", data: { error: "channel_not_found" } })],
  [
    "axios's cut body",
    "transient",
    error({ name: "AxiosError", response: { status: 200 } }, "stream has been aborted")
  ],
  ["a status alone", "transient", error({ status: 503 })],
  ["a rate limit that only the message names", "transient", error({ status: 403 }, "User Rate Limit Exceeded")],
  [
    "a spent quota in the body",
    "failure, never",
    error({ statusCode: 429, data: { error: { code: "insufficient_quota" } } })
  ],
  ["an overload in mid-stream", "transient", error({ headers: {}, error: { error: { type: "overloaded_error" } } })],
  ["gRPC's UNAVAILABLE", "transient", error({ code: 14, details: "down", metadata: {} })],
  ["gRPC's NOT_FOUND", "success", error({ code: 5, details: "none", metadata: {} })],
  ["a library's own flag", "transient", error({ retriable: true })],
  ["HttpApiError.NotFound", "success", new HttpApiError.NotFound({})],
  ["HttpApiError.ServiceUnavailable", "transient", new HttpApiError.ServiceUnavailable({})],
  ["an abort", "ignore", AbortSignal.abort().reason],
  ["an abort by a timeout", "transient", error({ name: "AbortError", cause: new DOMException("", "TimeoutError") })]
])

rows("the program's own error", [
  ["with a status", "failure", tagged("OrderFailed", { status: 503 })],
  ["with a status in words", "failure", error({ status: "503" })],
  ["with a code like a SQLSTATE", "failure", error({ code: "40001" })],
  ["with a code like gRPC's", "failure", error({ code: 14, details: "no stock" })],
  ["with a code like Prisma's", "failure", error({ code: "P2034" })],
  ["with the name of a driver's", "failure", tagged("WatchError", {})],
  ["that asks for a retry", "transient, asked, 5 ms", tagged("Down", { transient: true, retryAfter: 5 })],
  [
    "that the server forbids to retry",
    "transient, asked, never",
    error({ transient: true, cause: http(500, { "x-should-retry": "false" }) })
  ],
  ["that calls its cause an answer", "success", error({ transient: false, cause: refused })]
])

rows("an error of ours, which asks for nothing", [
  ["GrpcError", "transient", new GrpcError.GrpcError({ code: 14, details: "down" })],
  ["an HttpApi's 504", "transient", new HttpApiPolicy.GatewayTimeout({ detail: "late" })],
  [
    "a peer's connect timeout",
    "transient",
    new Errors.TimedOut({ policy: "peer", limit: "connect", duration: Duration.zero })
  ],
  ["a peer's refusal", "transient, 7 ms", new Errors.RateLimited({ policy: "peer", retryAfter: Duration.millis(7) })],
  [
    "a timeout after an earlier error",
    "transient",
    Object.assign(new Errors.TimedOut({ policy: "p", limit: "overall", duration: Duration.zero }), { cause: tooMany })
  ]
])

/** Effect 3 has no such modules. */
const [four, ai] = await Promise.all(["effect/sql", "effect/ai"].map((name) => import(name).catch(() => undefined)))

if (four !== undefined) {
  const sqlError = (reason, cause = new Error("failed")) =>
    new four.SqlError.SqlError({ reason: new four.SqlError[reason]({ cause }) })
  const aiError = (reason, fields) =>
    new ai.AiError.AiError({ module: "m", method: "m", reason: new ai.AiError[reason](fields) })
  rows("Effect 4's error", [
    ["a deadlock", "transient, proof", sqlError("DeadlockError")],
    ["a lost connection", "transient", sqlError("ConnectionError")],
    ["a refused connection", "transient, proof", sqlError("ConnectionError", refused)],
    ["a shutdown, which it calls unknown", "transient", sqlError("UnknownError", sql("57P01"))],
    ["a constraint", "success", sqlError("ConstraintError")],
    ["a model's rate limit", "transient, 2000 ms", aiError("RateLimitError", { retryAfter: Duration.seconds(2) })],
    ["a spent quota", "failure, never", aiError("QuotaExhaustedError", {})]
  ])
}

const aggregate = (...members) => Object.assign(new AggregateError(members), { code: members[0].code })
const unanswered = error({ code: "ETIMEDOUT", syscall: "connect" })

rows("proof", [
  ["no address connected", "transient, proof", aggregate(unanswered, refused)],
  ["an unknown host", "failure, proof", error({ code: "ENOTFOUND" })],
  ["one member was reset", "transient", aggregate(refused, reset)],
  ["one member is unknown", "transient", aggregate(refused, new Error("a bug"))],
  ["one member was answered", "transient", aggregate(refused, http(404))],
  ["more members than are read", "transient", aggregate(...Array(100).fill(refused), reset)],
  ["a reset that wraps a refused connection", "transient", error({ code: "ECONNRESET", cause: refused })],
  ["a refused connection that wraps a reset", "transient", error({ code: "ECONNREFUSED", cause: reset })],
  ["a 502 that wraps a refused connection", "transient", error({ status: 502, cause: refused })],
  ["a 502 whose body names a refused connection", "transient", error({ status: 502, ...refused, cause: refused })],
  ["a 422 whose body names one", "success", error({ status: 422, ...refused, cause: refused })],
  ["a redirect", "transient", error({ request: { _redirectCount: 1 }, cause: refused })],
  ["the SDK retried", "transient, 3000 ms", error({ errors: [http(500), tooMany], lastError: tooMany })],
  ["p-retry retried", "transient", error({ attemptNumber: 2, original: refused })],
  ["a replayed response", "transient", http(500, { "x-should-retry": "true", "idempotent-replayed": "true" })],
  ["every branch of a Cause", "transient, proof", Cause.sequential(Cause.fail(refused), Cause.fail(sql("40001")))],
  ["one branch of a Cause", "transient", Cause.sequential(Cause.fail(refused), Cause.die(reset))]
])

describe("an odd error", () => {
  const throwing = (target, field) => Object.defineProperty(target, field, { get: () => raise(new Error("getter")) })

  it("is read as far as it can be", () => {
    for (const field of ["transient", "response", "cause", "message", "name", "_tag", "errors", "retryAfter"]) {
      expect([field, readingOf(throwing(error({ code: "ECONNRESET" }), field))]).toEqual([field, "transient"])
    }
    const looped = new AggregateError([])
    looped.errors.push(looped, looped, refused)
    looped.cause = looped
    expect(readingOf(looped)).not.toContain("proof")
    const { proxy, revoke } = Proxy.revocable({}, {})
    revoke()
    expect([readingOf(proxy), readingOf(error({ cause: proxy }))]).toEqual(["failure", "failure"])
  })

  it("always gets a verdict, and a wait that is a number", () => {
    const key = fc.constantFrom(
      "cause",
      "errors",
      "code",
      "status",
      "response",
      "headers",
      "message",
      "retryAfter",
      "url"
    )
    const thrown = fc.anything({ key, withBigInt: true, withNullPrototype: true, withMap: true })
    const isRead = (each) => /^(success|transient|failure)(, [\d.e+-]+ ms|, never)?$/.test(readingOf(each))
    fc.assert(fc.property(thrown, isRead), { seed: 1, numRuns: 500 })
  })
})

describe("in a policy", () => {
  /** Makes calls that all run `work`, and counts the attempts. */
  const attemptsOf = (stages, calls, work, facts) =>
    Effect.gen(function* () {
      const policy = yield* Policy.make(stages)
      let attempts = 0
      const counted = Effect.suspend(() => (attempts++, work))
      yield* Effect.replicateEffect(Effect.exit(policy.run(counted, facts)), calls)
      return attempts
    }).pipe((test) => Simulation.run(test, { seed: 1 }))
  const breaker = Breaker.make({ consecutiveFailures: 3, openFor: "1 hour" })

  it.live("a model's output that misses its schema is retried, and opens no breaker", () =>
    Effect.gen(function* () {
      const breaker = yield* Breaker.make({ consecutiveFailures: 2 })
      const policy = yield* Policy.make([Retry.make({ times: 4, backoff: Backoff.fixed(0) }), Effect.succeed(breaker)])
      const unusable = {
        _tag: "AiError",
        isRetryable: true,
        reason: { _tag: "StructuredOutputError", isRetryable: true }
      }
      const ask = Effect.flatMap(Retry.attempt, (n) => (n < 5 ? Effect.fail(unusable) : Effect.succeed(n)))
      expect([yield* policy(ask), Errors.provesNotDone(unusable)]).toEqual([5, false])
    })
  )

  it.live("a conflict is retried, and opens no breaker", () =>
    Effect.gen(function* () {
      const stages = [Retry.make({ times: 1, backoff: Backoff.fixed(1), budget: false }), breaker]
      expect(yield* attemptsOf(stages, 5, Effect.fail(sql("40001")))).toBe(10)
      expect(yield* attemptsOf(stages, 5, Effect.fail(http(409, { "stripe-should-retry": "true" })))).toBe(10)
      expect(yield* attemptsOf(stages, 5, Effect.fail(sql("57P01")))).toBe(3)
    })
  )

  it.live("one key's 429 from an SDK opens no breaker for the others", () =>
    Effect.gen(function* () {
      const throttled = Effect.fail(error({ $metadata: { httpStatusCode: 429 } }))
      expect(yield* attemptsOf([breaker], 5, throttled, { key: "a" })).toBe(5)
      expect(yield* attemptsOf([breaker], 5, throttled)).toBe(3)
    })
  )

  it.live("Auto does not repeat work of which only one branch was refused", () =>
    Effect.gen(function* () {
      const auto = [Auto.make({ timeout: "4 seconds" })]
      const both = (second) => Exit.failCause(Cause.sequential(Cause.fail(refused), Cause.fail(second)))
      expect(yield* attemptsOf(auto, 1, both(reset))).toBe(1)
      expect(yield* attemptsOf(auto, 1, both(refused))).toBeGreaterThan(1)
    })
  )
})
