import { describe, expect, it } from "@effect/vitest"
import { Cause, Chunk, Config, ConfigProvider, Duration, Effect, Exit, Fiber, Schema, Stream, TestClock } from "effect"
import { Backoff, Deadline, Errors, Policy, Priority, RateLimit, Retry, Timeout } from "effect-resilience"
import { defectOf, timed } from "../support/timeline.js"

/** A stage, written as a user would write it, that notes what it sees. */
const spy = (seen, read, cooperative = false) =>
  Effect.sync(() =>
    Policy.stage({
      name: "spy",
      cooperative,
      run: (next, call) => Effect.onExit(next(call), (exit) => Effect.sync(() => seen.push(read(call, exit))))
    })
  )
const verdictSpy = (seen, cooperative) => spy(seen, (call, exit) => call.verdict(exit), cooperative)
const factsSpy = (seen) => spy(seen, ({ cost, key, permits }) => [key, cost, permits])
const spent = Effect.tap(RateLimit.make({ algorithm: "token-bucket", limit: 1, per: "1 hour" }), (limit) =>
  limit.take()
)

describe("Policy.make", () => {
  it.effect("puts the first stage outermost, and takes policies as stages", () =>
    Effect.gen(function* () {
      const seen = []
      const named = (name) => spy(seen, () => name)
      const policy = yield* Policy.make([named("outer"), Policy.make([named("middle"), named("inner")])])
      expect(yield* policy(Effect.succeed(1))).toBe(1)
      expect(seen).toEqual(["inner", "middle", "outer"])
    })
  )

  it.effect("lets a user's stage run what is inside it more than once", () =>
    Effect.gen(function* () {
      const twice = Policy.stage({ name: "twice", run: (next, call) => Effect.repeatN(next(call), 1) })
      const limit = yield* RateLimit.make({ algorithm: "token-bucket", limit: 5, per: "1 hour" })
      yield* (yield* Policy.make([Effect.succeed(twice), Effect.succeed(limit)]))(Effect.void)
      expect((yield* limit.take()).remaining).toBe(2)
    })
  )

  it.effect("cuts a user's stage that hangs", () =>
    Effect.gen(function* () {
      const hangs = Effect.succeed(Policy.stage({ name: "hangs", run: () => Effect.never }))
      const policy = yield* Policy.make([Timeout.make(100), hangs])
      expect(yield* timed(policy(Effect.void), 100)).toMatchObject({ at: 100, error: { _tag: "TimedOut" } })
    })
  )

  it.effect("builds a stage from Config, where a missing value is a typed error", () =>
    Effect.gen(function* () {
      const build = Policy.make([Effect.flatMap(Config.duration("LIMIT"), Timeout.make)])
      const from = (json) => Effect.withConfigProvider(build, ConfigProvider.fromJson(json))
      expect((yield* timed((yield* from({ LIMIT: "3 seconds" }))(Effect.never), 5000)).at).toBe(3000)
      expect((yield* Effect.flip(from({})))._tag).toBe("ConfigError")
    })
  )

  it.effect("names a stage that is none", () =>
    Effect.gen(function* () {
      expect((yield* defectOf(Policy.make([Timeout.make(1), Effect.succeed(7)]))).message).toContain(
        "stages[1] must be"
      )
      expect((yield* defectOf(Policy.make(Timeout.make(1)))).message).toContain("stages must be a list")
      expect((yield* defectOf(Policy.make([undefined]))).message).toContain("stages[0] must be")
    })
  )

  it.effect("gives a call's facts to its stages and not to a nested policy, unlike deadline and priority", () =>
    Effect.gen(function* () {
      const seen = []
      const ambient = spy(seen, (call) => [call.priority, call.remainingMillis()])
      const outer = yield* Policy.make([Timeout.make(500), factsSpy(seen)])
      const inner = yield* Policy.make([factsSpy(seen), ambient])
      yield* outer
        .with({ key: "a", cost: 9 })
        .with({ cost: 2, permits: 3 })(inner(Effect.void))
        .pipe(Priority.withLevel("low"))
      expect(seen).toEqual([
        ["low", 500],
        [undefined, 1, 1],
        ["a", 2, 3]
      ])
      expect(yield* Priority.current).toBe("normal")
    })
  )

  it.effect("keeps the facts of a stage that was given them to that stage", () =>
    Effect.gen(function* () {
      const seen = []
      const costly = Effect.map(factsSpy(seen), (stage) => stage.with({ cost: 5 }))
      yield* (yield* Policy.make([costly, factsSpy(seen)])).run(Effect.void, { key: "a" })
      expect(seen).toEqual([
        ["a", 1, 1],
        ["a", 5, 1]
      ])
    })
  )

  it.effect("offers a snapshot, and a stream of its own events only", () =>
    Effect.gen(function* () {
      const stages = [Timeout.make(500), Retry.make({ times: 1, backoff: Backoff.fixed(0) })]
      const [policy, other] = yield* Effect.all([Policy.make(stages, { name: "a" }), Policy.make(stages)])
      const events = yield* Effect.fork(Stream.runCollect(Stream.take(policy.events, 3)))
      yield* TestClock.adjust(0)
      yield* Effect.exit(Effect.zip(other(Effect.void), policy(Effect.fail({ transient: true }))))
      expect(Chunk.toArray(yield* Fiber.join(events))).toMatchObject([
        { _tag: "Retrying", policy: "a", stage: "retry", attempt: 2 },
        { _tag: "RetryStopped", reason: "exhausted" },
        { _tag: "CallEnded", verdict: "transient" }
      ])
      expect(yield* policy.snapshot).toMatchObject({
        policy: "a",
        stages: [
          { stage: "timeout", settings: { durationMillis: 500 } },
          { stage: "retry", state: { budgetLeft: 99 } }
        ]
      })
    })
  )
})

describe("Policy.Service", () => {
  class Bank extends Policy.Service()("Bank", [Timeout.make(100)]) {}
  class Quota extends Policy.Service()(
    "Quota",
    RateLimit.make({ algorithm: "token-bucket", limit: 5, per: "1 hour" })
  ) {}

  it.effect("runs calls under its name, or does nothing when given Noop", () =>
    Effect.gen(function* () {
      const call = Effect.delay(Effect.succeed("late"), 200).pipe(Bank.run)
      expect((yield* timed(Effect.provide(call, Bank.Default), 200)).error.policy).toBe("Bank")
      expect((yield* timed(Effect.provide(call, Bank.Noop), 200)).value).toBe("late")
    })
  )

  it.effect("keeps a single stage's methods, and shares its state with the policies that list its tag", () =>
    Effect.gen(function* () {
      const search = yield* Policy.make([Quota], { name: "search" })
      yield* Effect.void.pipe(Quota.runWith({ cost: 3 }))
      yield* search(Effect.void)
      expect((yield* (yield* Quota).take()).remaining).toBe(0)
      expect((yield* Effect.flip(search(Effect.void))).policy).toBe("search")
      expect(Quota.Noop).toBeUndefined()
    }).pipe(Effect.provide(Quota.Default))
  )
})

describe.each([true, false])("verdicts, as a stage with cooperative: %s reads them", (cooperative) => {
  const verdictOf = (work, options, call) =>
    Effect.gen(function* () {
      const seen = []
      yield* Effect.exit((yield* Policy.make([verdictSpy(seen, cooperative)], options)).run(work, call))
      return seen[0]
    })
  const coded = (code) => Object.assign(new Error("io"), { code })
  const status = (status) => ({ _tag: "ResponseError", reason: "StatusCode", response: { status } })
  const looped = new Error("loop")
  looped.cause = looped

  it.effect("follow the default table", () =>
    Effect.gen(function* () {
      const table = {
        success: [{ transient: false }, { transient: false, cause: coded("ECONNRESET") }, status(404)],
        transient: [
          { transient: true },
          new Cause.TimeoutException(),
          new Error("a", { cause: new TypeError("fetch failed", { cause: coded("ECONNRESET") }) }),
          { cause: new AggregateError([coded("ECONNREFUSED")]) },
          status(408),
          status(429),
          status(503)
        ],
        failure: ["text", undefined, null, new Error("x"), coded("ENOTFOUND"), looped, status(501)]
      }
      for (const [verdict, errors] of Object.entries(table)) {
        for (const error of errors) expect([error, yield* verdictOf(Effect.fail(error))]).toEqual([error, verdict])
      }
      expect(yield* verdictOf(Effect.void)).toBe("success")
      expect(yield* verdictOf(Effect.die({ transient: true }))).toBe("failure")
      expect(yield* verdictOf(Effect.interrupt)).toBe("ignore")
    })
  )

  it.effect("ignore a refusal of this process, and count the same one from a peer", () =>
    Effect.gen(function* () {
      const local = yield* Effect.flip((yield* spent)(Effect.void))
      const codec = Schema.parseJson(Errors.RateLimited)
      const remote = Schema.decodeSync(codec)(Schema.encodeSync(codec)(local))
      expect([local instanceof Errors.RateLimited, remote.message]).toEqual([true, local.message])
      expect(Duration.toMillis(remote.retryAfter)).toBeGreaterThanOrEqual(3_600_000)
      expect(yield* verdictOf(Effect.withSpan(Effect.fail(local), "span"))).toBe("ignore")
      expect(yield* verdictOf(Effect.fail(remote))).toBe("transient")
    })
  )

  it.effect("ask the call's classify, then the policy's, and never about interruptions or local refusals", () =>
    Effect.gen(function* () {
      const policy = { classify: (exit) => (Exit.isSuccess(exit) && exit.value === 3 ? undefined : "failure") }
      const call = { classify: (exit) => (Exit.isSuccess(exit) && exit.value === 1 ? "transient" : undefined) }
      const works = [
        Effect.succeed(1),
        Effect.succeed(2),
        Effect.succeed(3),
        Effect.interrupt,
        (yield* spent)(Effect.void)
      ]
      const verdicts = yield* Effect.forEach(works, (work) => verdictOf(work, policy, call))
      expect(verdicts).toEqual(["transient", "failure", "success", "ignore", "ignore"])
    })
  )

  it.effect("ask classify once an attempt, and make a defect of one that throws or talks nonsense", () =>
    Effect.gen(function* () {
      const seen = []
      const asked = []
      const policy = yield* Policy.make([
        verdictSpy(seen, cooperative),
        Retry.make({ times: 0 }),
        verdictSpy(seen, true)
      ])
      yield* Effect.exit(policy.run(Effect.fail("x"), { classify: () => void asked.push("?") }))
      expect(asked).toHaveLength(1)
      expect((yield* defectOf(policy.run(Effect.void, { classify: () => JSON.parse("{") }))).name).toBe("SyntaxError")
      expect((yield* defectOf(policy.run(Effect.void, { classify: () => "fine" }))).message).toContain("classify")
      expect(seen).toEqual(Array(6).fill("failure"))
    })
  )

  const cutBy = (outside, own, options, work = Effect.never) =>
    Effect.gen(function* () {
      const seen = []
      const policy = yield* Policy.make([Timeout.make(own), verdictSpy(seen, cooperative)], options)
      yield* timed(outside(policy(work)), "1 hour")
      return seen[0]
    })
  const patient = (call) => call

  it.effect("blame the dependency for the policy's own timeout, and not for an impatient caller", () =>
    Effect.gen(function* () {
      const [short, long] = yield* Effect.all([Timeout.make(100), Timeout.make(5000)])
      expect(yield* cutBy(patient, 100)).toBe("transient")
      expect(yield* cutBy(patient, 100, {}, long(Effect.never))).toBe("transient")
      expect(yield* cutBy(Effect.timeout(100), 1000)).toBe("ignore")
      expect(yield* cutBy(short, 1000)).toBe("ignore")
      expect(yield* cutBy(short, 1000, {}, Deadline.reserve(long(Effect.never), 0.5))).toBe("ignore")
    })
  )

  it.effect("blame it after all for work that had run past hungAfter", () =>
    Effect.gen(function* () {
      expect(yield* cutBy(yield* Timeout.make(600), 1000)).toBe("transient")
      expect(yield* cutBy(Effect.timeout(600), 1000)).toBe("transient")
      expect(yield* cutBy(Effect.timeout(100), 1000, { hungAfter: 50 })).toBe("transient")
      expect(yield* cutBy(Effect.timeout(600), 1000, { hungAfter: Infinity })).toBe("ignore")
    })
  )

  it.effect("take ten times a typical success as hung", () =>
    Effect.gen(function* () {
      const seen = []
      const policy = yield* Policy.make([verdictSpy(seen, cooperative)])
      yield* timed(policy(Effect.sleep(300)), 300)
      for (const patience of [2900, 3100]) yield* timed(Effect.timeout(policy(Effect.never), patience), patience)
      expect(seen).toEqual(["success", "ignore", "transient"])
    })
  )

  it.effect("do not blame it for time lost before the work started", () =>
    Effect.gen(function* () {
      const seen = []
      const queue = Policy.stage({ name: "queue", run: (next, call) => Effect.delay(next(call), "1 hour") })
      const watch = verdictSpy(seen, cooperative)
      const policy = yield* Policy.make([watch, Timeout.make(2000), watch, Effect.succeed(queue)])
      expect((yield* timed(policy(Effect.void), 2000)).error._tag).toBe("TimedOut")
      expect(seen).toEqual(["ignore", "ignore"])
    })
  )
})
