import { describe, expect, it } from "@effect/vitest"
import { Clock, Context, Duration, Effect, Exit, Fiber, Layer, Schedule, TestClock } from "effect"
import { Backoff, Deadline, Policy, Retry, RetryBudget, Timeout } from "effect-resilience"
import { defectOf, timed } from "../../support/timeline.js"

const down = { _tag: "Down", transient: true }

/** Work that notes when each attempt starts. */
const recorded = (work) => {
  const starts = []
  const effect = Effect.flatMap(Clock.currentTimeMillis, (now) => work(starts.push(now)))
  return { starts, effect }
}
const failing = (error = down) => recorded(() => Effect.fail(error))
const atOnce = Backoff.fixed(0)

describe("Retry", () => {
  it.effect("retries a transient error after each wait, and gives the work its attempt number", () =>
    Effect.gen(function* () {
      const retry = yield* Retry.make({ times: 5, backoff: Backoff.fixed(100) })
      const work = recorded(() =>
        Effect.filterOrFail(
          Retry.attempt,
          (n) => n === 3,
          () => down
        )
      )
      expect((yield* timed(retry(work.effect), 1000)).value).toBe(3)
      expect(work.starts).toEqual([0, 100, 200])
      expect(yield* Retry.attempt).toBe(1)
    })
  )

  it.effect("shows the attempt number through a policy nested in the work", () =>
    Effect.gen(function* () {
      const [retry, timeout] = yield* Effect.all([Retry.make({ times: 1, backoff: atOnce }), Timeout.make(100)])
      expect(
        yield* retry(
          timeout(
            Effect.filterOrFail(
              Retry.attempt,
              (n) => n === 2,
              () => down
            )
          )
        )
      ).toBe(2)
    })
  )

  it.effect.each([0, 1, 3])("makes one attempt more than times: %i, then returns the last error", (times) =>
    Effect.gen(function* () {
      const retry = yield* Retry.make({ times, backoff: atOnce })
      const work = recorded((n) => Effect.fail({ ...down, n }))
      expect((yield* Effect.flip(retry(work.effect))).n).toBe(times + 1)
    })
  )

  it.effect("does not retry an answer, an unknown error, a defect or an interruption", () =>
    Effect.gen(function* () {
      const retry = yield* Retry.make({ times: 3, backoff: atOnce })
      for (const ending of [Effect.fail({ transient: false }), Effect.fail("x"), Effect.die(down), Effect.interrupt]) {
        const work = recorded(() => ending)
        expect(Exit.isFailure(yield* Effect.exit(retry(work.effect)))).toBe(true)
        expect(work.starts).toHaveLength(1)
      }
    })
  )

  it.effect("retries a success that is classified as transient, and returns the last one", () =>
    Effect.gen(function* () {
      const retry = yield* Retry.make({ times: 2, backoff: atOnce })
      expect(yield* retry.run(recorded(Effect.succeed).effect, { classify: () => "transient" })).toBe(3)
    })
  )

  it.effect("lets while widen or narrow what is retried, but never asks it about a defect", () =>
    Effect.gen(function* () {
      const retry = yield* Retry.make({
        times: 2,
        backoff: atOnce,
        while: (error) => (error === down ? false : error.transient ? undefined : true)
      })
      const works = [failing("other"), failing(), failing({ transient: true }), recorded(() => Effect.die("bug"))]
      for (const work of works) yield* Effect.exit(retry(work.effect))
      expect(works.map(({ starts }) => starts.length)).toEqual([3, 1, 3, 1])
    })
  )

  it.effect.each([
    ["a promise", async () => false],
    ["an Effect", () => Effect.succeed(false)]
  ])("dies, and repeats nothing, if while gives %s", ([what, isRetried]) =>
    Effect.gen(function* () {
      const retry = yield* Retry.make({ times: 2, backoff: atOnce, while: isRetried })
      const work = failing()
      const { message } = yield* defectOf(retry(work.effect))
      expect(message).toBe(`Retry.make: the result of while must be true or false, but is ${what}`)
      expect(work.starts).toHaveLength(1)
    })
  )

  it.effect("takes any Schedule, with its services, its input and its own end", () =>
    Effect.gen(function* () {
      const Seen = Context.GenericTag("Seen")
      const seen = []
      const backoff = Schedule.linear(10).pipe(
        Schedule.tapInput((error) => Effect.map(Seen, (list) => list.push(error))),
        Schedule.intersect(Schedule.recurs(2))
      )
      const retry = yield* Effect.provideService(Retry.make({ times: 10, backoff }), Seen, seen)
      const work = failing()
      yield* timed(retry(work.effect), 100)
      expect(work.starts).toEqual([0, 10, 30])
      expect(seen).toEqual([down, down, down])
    })
  )

  it.effect("is cut by the timeout when its Schedule hangs", () =>
    Effect.gen(function* () {
      const backoff = Schedule.tapInput(Schedule.forever, () => Effect.never)
      const policy = yield* Policy.make([Timeout.make(100), Retry.make({ times: 1, backoff })])
      expect(yield* timed(policy(Effect.fail(down)), 100)).toMatchObject({ at: 100, error: { _tag: "TimedOut" } })
    })
  )

  it.effect.each([[Duration.seconds(5)], ["5 seconds"], [5000]])("waits for a retryAfter of %s", ([retryAfter]) =>
    Effect.gen(function* () {
      const retry = yield* Retry.make({ times: 1, backoff: Backoff.fixed(100) })
      const work = failing({ ...down, retryAfter })
      yield* timed(retry(work.effect), "1 minute")
      expect(work.starts).toEqual([0, 5000])
    })
  )

  it.effect.each([["soon"], [NaN], [-5], [null]])("backs off as usual after a retryAfter of %s", ([retryAfter]) =>
    Effect.gen(function* () {
      const retry = yield* Retry.make({ times: 1, backoff: Backoff.fixed(100) })
      const work = failing({ ...down, retryAfter })
      yield* timed(retry(work.effect), 1000)
      expect(work.starts).toEqual([0, 100])
    })
  )

  it.effect("gives up at once on a retryAfter above the ceiling", () =>
    Effect.gen(function* () {
      const [usual, strict] = yield* Effect.all([
        Retry.make({ times: 3 }),
        Retry.make({ times: 3, maxRetryAfter: 999 })
      ])
      expect((yield* timed(usual(Effect.fail({ ...down, retryAfter: "61 seconds" })), "1 hour")).at).toBe(0)
      expect((yield* timed(strict(Effect.fail({ ...down, retryAfter: 1000 })), "1 hour")).at).toBe(0)
    })
  )

  it.effect.each([[Effect.never], [Effect.fail(down)]])(
    "ends when the caller leaves, in an attempt or a wait",
    ([ending]) =>
      Effect.gen(function* () {
        const retry = yield* Retry.make({ times: 3, backoff: Backoff.fixed("10 seconds") })
        const work = recorded(() => ending)
        expect((yield* timed(Effect.timeout(retry(work.effect), 1000), "1 minute")).at).toBe(1000)
        expect(work.starts).toEqual([0])
      })
  )

  it.effect("stops with the last real error when the next wait cannot fit", () =>
    Effect.gen(function* () {
      const backoff = Backoff.exponential({ base: 1000, max: "1 minute", jitter: "none" })
      const policy = yield* Policy.make([Timeout.make("7 seconds"), Retry.make({ times: 7, backoff })])
      const work = failing()
      expect(yield* timed(policy(work.effect), "1 minute")).toMatchObject({ at: 3000, error: down })
      expect(work.starts).toEqual([0, 1000, 3000])
    })
  )

  it.effect("gives the last attempt whatever time is left", () =>
    Effect.gen(function* () {
      const retry = Retry.make({ times: 5, backoff: Backoff.fixed(100) })
      const policy = yield* Policy.make([Timeout.make(1000), retry, Timeout.make(400)])
      const left = []
      const work = Effect.flatMap(Effect.flatten(Deadline.remaining), (time) => {
        left.push(Duration.toMillis(time))
        return Effect.never
      })
      expect(yield* timed(policy(work), 2000)).toMatchObject({ at: 900, error: { _tag: "TimedOut", limit: "attempt" } })
      const shorter = yield* Policy.make([Timeout.make(700), retry, Timeout.make(400)])
      expect(yield* timed(shorter(work), 2000)).toMatchObject({ at: 700, error: { limit: "overall" } })
      expect(left).toEqual([400, 400, 400, 200])
    })
  )

  it.effect("runs an unrepeatable call once", () =>
    Effect.gen(function* () {
      const retry = yield* Retry.make({ times: 3, backoff: atOnce, while: () => true })
      const work = failing()
      yield* Effect.exit(retry.with({ repeatable: false })(work.effect))
      expect(work.starts).toHaveLength(1)
    })
  )

  it.effect("does not repeat unrepeatable work that timed out in a nested policy, unless told that it may", () =>
    Effect.gen(function* () {
      const [outer, inner] = yield* Effect.all([Retry.make({ times: 2, backoff: atOnce }), Timeout.make(100)])
      const [once, again] = [recorded(() => Effect.never), recorded(() => Effect.never)]
      yield* timed(outer(inner.run(once.effect, { repeatable: false })), 1000)
      yield* timed(outer.run(inner.run(again.effect, { repeatable: false }), { repeatable: true }), 1000)
      expect([once.starts.length, again.starts.length]).toEqual([1, 3])
    })
  )

  it.effect("retries up to the attempt in which unrepeatable work starts, even in a forked fiber", () =>
    Effect.gen(function* () {
      const [outer, inner] = yield* Effect.all([Retry.make({ times: 5, backoff: atOnce }), Policy.make([])])
      const post = Effect.flatMap(Effect.fork(inner.run(Effect.fail(down), { repeatable: false })), Fiber.join)
      const work = recorded((n) => (n < 3 ? Effect.fail(down) : post))
      yield* Effect.exit(outer(work.effect))
      expect(work.starts).toHaveLength(3)
    })
  )

  it.effect.each([
    [{ times: -1 }, "times must be a whole number, at least 0, but is -1"],
    [{ times: 1.5 }, "times must be a whole number"],
    [{ times: 1, backoff: "1 second" }, "backoff must be a Schedule"],
    [{ times: 1, budget: true }, "budget must be false, or an Effect"],
    [{ times: 1, maxRetryAfter: NaN }, "maxRetryAfter must be a duration"]
  ])("is a defect when built with %j", ([options, message]) =>
    Effect.map(defectOf(Retry.make(options)), (defect) => expect(defect.message).toContain(`Retry.make: ${message}`))
  )
})

describe("RetryBudget", () => {
  const retriesOf = (retry, calls) =>
    Effect.gen(function* () {
      const work = failing()
      yield* Effect.replicateEffect(Effect.exit(retry(work.effect)), calls)
      return work.starts.length - calls
    })
  const withBudget = (budget) => Retry.make({ times: 3, backoff: atOnce, budget })

  it.effect("allows 6 retries for 10 failing calls at a ratio of 0.6", () =>
    Effect.gen(function* () {
      expect(yield* retriesOf(yield* withBudget(RetryBudget.make({ ratio: 0.6, minPerSecond: 0 })), 10)).toBe(6)
    })
  )

  it.effect("is there by default, with a floor for quiet callers, and gone when told false", () =>
    Effect.gen(function* () {
      expect(yield* retriesOf(yield* withBudget(undefined), 10)).toBe(30)
      expect(yield* retriesOf(yield* withBudget(undefined), 2000)).toBe(200)
      expect(yield* retriesOf(yield* withBudget(false), 200)).toBe(600)
    })
  )

  it.effect("forgets calls and retries after its window", () =>
    Effect.gen(function* () {
      const budget = yield* RetryBudget.make({ ratio: 0.5, minPerSecond: 0, window: "10 seconds" })
      yield* Effect.replicateEffect(budget.track(Effect.void), 10)
      expect(yield* budget.remaining).toBe(5)
      yield* TestClock.adjust("10 seconds")
      expect(yield* budget.remaining).toBe(0)
    })
  )

  it.effect("pays nothing for a retry that the deadline rules out", () =>
    Effect.gen(function* () {
      const budget = yield* RetryBudget.refilling({ capacity: 5, refill: 1, every: "1 hour" })
      const retry = Retry.make({ times: 3, backoff: Backoff.fixed(500), budget: Effect.succeed(budget) })
      yield* Effect.exit((yield* Policy.make([Timeout.make(500), retry]))(Effect.fail(down)))
      expect(yield* budget.remaining).toBe(5)
    })
  )

  it.effect("refills by fractions, and carries part intervals over", () =>
    Effect.gen(function* () {
      const budget = yield* RetryBudget.refilling({ capacity: 5, refill: 0.5, every: 1000 })
      expect(yield* retriesOf(yield* withBudget(Effect.succeed(budget)), 5)).toBe(5)
      const seen = []
      for (let step = 0; step < 4; step++) seen.push(yield* Effect.zipRight(TestClock.adjust(1500), budget.remaining))
      expect(seen).toEqual([0, 1, 2, 3])
      yield* TestClock.adjust("1 day")
      expect(yield* budget.remaining).toBe(5)
    })
  )

  it.effect.each([[undefined], [RetryBudget.RetryBudget]])(
    "is shared by several policies through a Layer",
    ([budget]) => {
      class A extends Policy.Service()("A", [withBudget(budget)]) {}
      class B extends Policy.Service()("B", [withBudget(budget)]) {}
      const shared = RetryBudget.layer({ ratio: 0, minPerSecond: 0.4 })
      return Effect.gen(function* () {
        expect([yield* retriesOf(A.run, 1), yield* retriesOf(B.run, 1)]).toEqual([3, 1])
      }).pipe(Effect.provide(Layer.provide(Layer.merge(A.Default, B.Default), shared)))
    }
  )

  it.effect("names a bad option", () =>
    Effect.gen(function* () {
      expect((yield* defectOf(RetryBudget.make({ ratio: -0.1 }))).message).toContain("ratio must be a finite number")
      const refilling = RetryBudget.refilling({ capacity: 5, refill: 1, every: 0 })
      expect((yield* defectOf(refilling)).message).toContain("every must be a finite duration")
    })
  )
})
