/**
 * What the stages of a policy learn about an attempt: its facts, its verdict, its pushback and its open result.
 */
import { describe, expect, it } from "@effect/vitest"
import { Duration, Effect, Exit, Stream, TestClock } from "effect"
import { Backoff, Breaker, Deadline, Errors, Hedge, Policy, Retry, Timeout } from "effect-resilience"
import { readContext } from "../../src/kernel/context.js"
import { OpenResult } from "../../src/kernel/openResult.js"
import { withHold } from "../../src/kernel/views.js"
import { timed } from "../support/timeline.js"

const down = Effect.fail({ transient: true })
const stageOf = (run) => Effect.sync(() => Policy.stage({ name: "own", cooperative: true, run }))
const retrying = () => Retry.make({ times: 1, backoff: Backoff.fixed(0), budget: false })
const verdictSpy = (seen) =>
  stageOf((next, call) => Effect.onExit(next(call), (exit) => Effect.sync(() => seen.push(call.verdict(exit)))))
const inTurn = (...attempts) => Effect.suspend(() => attempts.shift())

/** The events of a policy while an effect runs for up to a second. */
const eventsOf = (policy, effect) =>
  Effect.gen(function* () {
    const events = []
    yield* Effect.fork(Stream.runForEach(policy.events, (event) => Effect.sync(() => events.push(event))))
    yield* timed(Effect.delay(effect, 1), 1000)
    yield* TestClock.adjust(0)
    return events
  })

describe("facts", () => {
  it.effect("given by with still hold when a call adds others", () =>
    Effect.gen(function* () {
      const verdicts = []
      const policy = yield* Policy.make([retrying(), verdictSpy(verdicts)])
      const write = policy.with({ repeatable: false, classify: () => "transient" })
      yield* write.run(Effect.void, { key: "ada" })
      expect(verdicts).toEqual(["transient"])
    })
  )

  it.effect("given to one stage do not change the key or the permits of the stages inside it", () =>
    Effect.gen(function* () {
      const outer = (yield* stageOf((next, call) => next(call))).with({ key: "all", permits: 5 })
      const inner = stageOf((_, { key, permits }) => Effect.succeed([key, permits]))
      const policy = yield* Policy.make([Effect.succeed(outer), inner])
      expect(yield* policy.run(Effect.void, { key: "ada", permits: 2 })).toEqual(["ada", 2])
    })
  )

  it.effect("forbid a hedge of an unrepeatable call even before its work starts", () =>
    Effect.gen(function* () {
      const policy = yield* stageOf((_, { mayHedge, mayRetry }) => Effect.succeed({ mayHedge, mayRetry }))
      expect(yield* policy.run(Effect.void, { repeatable: false })).toEqual({ mayHedge: false, mayRetry: true })
    })
  )
})

describe("a policy that has another as a stage", () => {
  it.effect("asks its own classify first, and then the other's", () =>
    Effect.gen(function* () {
      const verdicts = []
      const member = Policy.make([verdictSpy(verdicts)], { classify: () => "failure" })
      const policy = yield* Policy.make([member], { classify: ({ value }) => value })
      for (const asked of ["ignore", undefined]) yield* policy(Effect.succeed(asked))
      expect(verdicts).toEqual(["ignore", "failure"])
    })
  )

  it.effect("takes the other's hungAfter if it has none", () =>
    Effect.gen(function* () {
      const verdicts = []
      const policy = yield* Policy.make([Policy.make([verdictSpy(verdicts)], { hungAfter: 50 })])
      yield* timed(Effect.timeout(policy(Effect.never), 100), 100)
      expect(verdicts).toEqual(["transient"])
    })
  )
})

describe("a verdict", () => {
  it.effect("on a hang that the caller left reaches the stages outside a retry", () =>
    Effect.gen(function* () {
      const verdicts = []
      const policy = yield* Policy.make([verdictSpy(verdicts), retrying()], { hungAfter: 50 })
      for (const patience of [40, 60]) yield* timed(Effect.timeout(policy(Effect.never), patience), patience)
      expect(verdicts).toEqual(["ignore", "transient"])
    })
  )

  it.effect("is given afresh when a stage replaces the result", () =>
    Effect.gen(function* () {
      const verdicts = []
      const fallback = stageOf((next, call) => Effect.orElseSucceed(next(call), () => "stale"))
      yield* (yield* Policy.make([verdictSpy(verdicts), fallback, verdictSpy(verdicts)]))(down)
      expect(verdicts).toEqual(["transient", "success"])
    })
  )

  it.effect("on a nested timeout at our caller's deadline follows our own hungAfter", () =>
    Effect.gen(function* () {
      const verdicts = []
      for (const [ours, theirs] of [
        [50, 500],
        [500, 50]
      ]) {
        const outer = yield* Policy.make([verdictSpy(verdicts)], { hungAfter: ours })
        const inner = yield* Policy.make([Timeout.make(1000)], { hungAfter: theirs })
        yield* timed(Deadline.set(outer(inner(Effect.never)), 100), 100)
      }
      expect(verdicts).toEqual(["transient", "ignore"])
    })
  )

  it.effect("on a hang is none if the transport says that the caller was at fault", () =>
    Effect.gen(function* () {
      const verdicts = []
      const policy = yield* Policy.make([verdictSpy(verdicts)], { hungAfter: 50 })
      for (const verdict of ["ignore", "success"]) {
        yield* timed(Effect.timeout(policy.run(Effect.never, { transport: { classify: () => verdict } }), 100), 100)
      }
      expect(verdicts).toEqual(["ignore", "transient"])
    })
  )

  it.effect("counts an error of the work that equals one with which a nested stage stopped an earlier attempt", () =>
    Effect.gen(function* () {
      const verdicts = []
      const twice = stageOf((next, call) => Effect.orElse(next(call), () => next(call)))
      const policy = yield* Policy.make([twice, verdictSpy(verdicts)])
      const nested = yield* stageOf(() => Effect.fail("no"))
      yield* Effect.exit(policy(inTurn(nested(Effect.void), Effect.fail("no"))))
      expect(verdicts).toEqual(["ignore", "failure"])
    })
  )

  it.effect("is none for a refusal that passes through a span", () =>
    Effect.gen(function* () {
      const verdicts = []
      const policy = yield* Policy.make([verdictSpy(verdicts), stageOf((next, call) => next(call))])
      const refusing = yield* stageOf((next, call) => Effect.zipRight(next(call), call.refuse({ transient: true })))
      yield* Effect.exit(Effect.withSpan(policy(refusing(Effect.void)), "request"))
      expect(verdicts).toEqual(["ignore"])
    })
  )

  it.effect("is a success in the call's event when a stage answered by itself", () =>
    Effect.gen(function* () {
      const cache = yield* stageOf(() => Effect.succeed("cached"))
      expect(yield* eventsOf(cache, cache(down))).toMatchObject([{ _tag: "CallEnded", verdict: "success" }])
    })
  )

  it.effect("is transient for a stream that fell idle, after an event that names the limit", () =>
    Effect.gen(function* () {
      const policy = yield* Policy.make([])
      const stalls = policy.stream(Stream.concat(Stream.make(1), Stream.never), { idleTimeout: 100 })
      expect(yield* eventsOf(policy, Stream.runDrain(stalls))).toMatchObject([
        { _tag: "TimedOut", limit: "read" },
        { _tag: "CallEnded", verdict: "transient" }
      ])
    })
  )
})

describe.each([
  [true, "closed", "open"],
  [false, "open", "closed"]
])("a slow success whose pace the caller set (%j)", (isPaced, afterSlow, afterHang) => {
  const upload = (breaker) =>
    timed(breaker.run(Effect.sleep(5000), { transport: { isPacedByCaller: () => isPaced } }), 5000)

  it.effect(`leaves a breaker with slowAfter ${afterSlow}`, () =>
    Effect.gen(function* () {
      const breaker = yield* Breaker.make({ slowAfter: 100, minimumCalls: 1 })
      yield* upload(breaker)
      expect(yield* breaker.state).toBe(afterSlow)
    })
  )

  it.effect(`leaves a breaker ${afterHang} when a later call is abandoned after a second`, () =>
    Effect.gen(function* () {
      const breaker = yield* Breaker.make({ consecutiveFailures: 1 })
      yield* upload(breaker)
      yield* timed(Effect.timeout(breaker(Effect.never), 1000), 1000)
      expect(yield* breaker.state).toBe(afterHang)
    })
  )
})

describe("the wait before a retry", () => {
  /** When a retry ends whose first attempt runs `first`, drops its result and fails. */
  const retriedAt = (first) =>
    Effect.gen(function* () {
      const work = inTurn(Effect.zipRight(Effect.exit(first), down), Effect.void)
      const { at, exit } = yield* timed((yield* retrying())(work), 10_000)
      return Exit.isSuccess(exit) ? at : "never"
    })
  const nested = (error, facts?) => Effect.flatMap(Policy.make([]), (policy) => policy.run(Effect.fail(error), facts))

  it.effect("is the longest that any nested call asked for", () =>
    Effect.gen(function* () {
      const asks = [700, 100].map((retryAfter) => Effect.exit(nested({ transient: true, retryAfter })))
      expect(yield* retriedAt(Effect.all(asks))).toBe(700)
    })
  )

  it.effect("is read from the headers of a response that the platform rejected", () =>
    Effect.gen(function* () {
      const response = { status: 503, headers: { "retry-after": "2" } }
      expect(yield* retriedAt(nested({ _tag: "ResponseError", reason: "StatusCode", response }))).toBe(2000)
    })
  )

  it.effect("takes nothing from a result that says nothing of the dependency", () =>
    Effect.gen(function* () {
      expect(yield* retriedAt(nested({ retryAfter: 700 }, { classify: () => "ignore" }))).toBe(0)
    })
  )

  it.effect("is endless when the peer forbids a retry, and the enclosing call has then given up", () =>
    Effect.gen(function* () {
      const forbidden = nested({ transient: true }, { transport: { retryAfterMillis: () => Infinity } })
      expect(yield* retriedAt(forbidden)).toBe("never")
      const gaveUp = readContext(({ call }) => call.state.gaveUp)
      const server = yield* Policy.make([])
      expect(yield* server(Effect.all([gaveUp, Effect.orElse(forbidden, () => gaveUp)]))).toEqual([false, true])
    })
  )

  it.effect("is kept by each of two stages that hold attempts back", () =>
    Effect.gen(function* () {
      const holdUntil = (at) =>
        stageOf((next, call) => next(withHold(call, () => (call.now() < at ? call.sleep(at - call.now()) : undefined))))
      const policy = yield* Policy.make([holdUntil(300), holdUntil(100)])
      expect((yield* timed(policy(Effect.void), 1000)).at).toBe(300)
    })
  )
})

describe("an open result", () => {
  it.effect("that a stage dropped in silence is freed when the call is answered", () =>
    Effect.gen(function* () {
      const freed = []
      const resource = (name) => Effect.acquireRelease(Effect.succeed(name), () => Effect.sync(() => freed.push(name)))
      const twice = yield* stageOf((next, call) => Effect.zipRight(next(call), next(call)))
      const used = twice.scoped(inTurn(resource("first"), resource("second")))
      expect(yield* Effect.scoped(Effect.map(used, (name) => [name, [...freed]]))).toEqual(["second", ["first"]])
    })
  )

  it.effect("that lost a race is freed before the stages outside go on", () =>
    Effect.gen(function* () {
      const log = []
      const note = (what) => Effect.sync(() => log.push(what))
      const outer = stageOf((next, call) => Effect.zipLeft(next(call), note("race over")))
      const policy = yield* Policy.make([outer, Hedge.make({ after: 100 })])
      const resource = Effect.acquireRelease(Retry.attempt, (attempt) => note(`freed ${attempt}`))
      const classify = ({ value }) => (value === 1 ? "failure" : undefined)
      yield* timed(Effect.scoped(policy.scoped(Effect.delay(resource, 150), { classify })), 1000)
      expect(log).toEqual(["freed 1", "race over", "freed 2"])
    })
  )

  it.effect("stays open for a caller who gets it as an error under a span", () =>
    Effect.gen(function* () {
      const error = new Error("404, with a body")
      const kept = []
      const keepOpen = readContext(({ call }) => kept.push(call.keepOpen(error)))
      const work = Effect.flatMap(keepOpen, () => Effect.fail(error))
      yield* Effect.exit(Effect.withSpan((yield* Policy.make([]))(work), "request"))
      expect(kept.map(({ isReleased }) => isReleased)).toEqual([false])
    })
  )

  it.effect("is freed once, and its release changes no verdict unless it failed", () =>
    Effect.gen(function* () {
      let frees = 0
      const free = Effect.sync(() => frees++)
      const result = new OpenResult(() => "failure", free)
      yield* result.discard()
      yield* result.discard()
      expect([frees, result.isReleased, result.lateVerdict]).toEqual([1, true, undefined])
    })
  )
})

it("a look-alike that is no Error is no refusal", () => {
  const refusal = new Errors.BreakerOpen({ policy: "api" })
  expect([refusal, { _tag: "BreakerOpen", policy: "api" }].map(Errors.isRefusal)).toEqual([true, false])
})

it("a refusal advises a wait only if that ends", () => {
  const advice = (retryAfter) => new Errors.BreakerOpen({ policy: "api", retryAfter }).message.split("; ")[1]
  expect([Duration.millis(250), Duration.infinity].map(advice)).toEqual(["try again in 250ms", undefined])
})
