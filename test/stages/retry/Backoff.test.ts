import { describe, expect, it } from "@effect/vitest"
import { Chunk, Clock, Duration, Effect, Random, Schedule } from "effect"
import { Backoff, RetryBudget, Timeout } from "effect-resilience"
import { timed } from "../../support/timeline.js"

const waitsOf = (schedule, count, seed = 1) =>
  Schedule.run(schedule, 0, Array.from({ length: count })).pipe(
    Effect.map((waits) => Chunk.toArray(waits).map(Duration.toMillis)),
    Effect.withRandom(Random.make(seed))
  )

const jitters = ["full", "equal", "decorrelated", 0.5, { min: 1, max: 1.5 }].map((jitter) => [jitter])

describe("Backoff", () => {
  it.effect("grows by its factor up to the cap, or stays fixed", () =>
    Effect.gen(function* () {
      const schedule = Backoff.exponential({ base: 100, max: 2000, factor: 3, jitter: "none" })
      expect(yield* waitsOf(schedule, 5)).toEqual([100, 300, 900, 2000, 2000])
      expect(yield* waitsOf(Backoff.fixed("1 second"), 3)).toEqual([1000, 1000, 1000])
    })
  )

  it.effect.each(jitters)("is still jittered and within the cap at attempt 1,100 with jitter %j", ([jitter]) =>
    Effect.gen(function* () {
      const waits = yield* waitsOf(Backoff.exponential({ base: "2 seconds", max: "30 seconds", jitter }), 1200)
      expect(waits.every((wait) => wait >= 0 && wait <= 30_000)).toBe(true)
      expect(new Set(waits.slice(1100)).size).toBe(100)
      const fromZero = yield* waitsOf(Backoff.exponential({ base: 0, max: "30 seconds", jitter }), 1200)
      expect(new Set(fromZero)).toEqual(new Set([0]))
    })
  )

  it.effect("repeats from a seed, and uses full jitter by default", () =>
    Effect.gen(function* () {
      const schedule = Backoff.exponential({ base: 1000, max: 1000 })
      const waits = yield* waitsOf(schedule, 500)
      expect(yield* waitsOf(schedule, 500)).toEqual(waits)
      expect(yield* waitsOf(schedule, 500, 2)).not.toEqual(waits)
      expect([Math.min(...waits) < 20, Math.max(...waits) > 980]).toEqual([true, true])
    })
  )

  it.each([
    [{ base: -1, max: 5 }, "base must be"],
    [{ base: 10, max: 5 }, 'max must be a finite duration such as "5 seconds", at least 10 ms, but is 5'],
    [{ base: 1, max: 5, factor: 0.5 }, "factor must be"],
    [{ base: 1, max: 5, jitter: 2 }, "jitter must be"],
    [{ base: 1, max: 5, jitter: "lots" }, "jitter must be one of"],
    [{ base: 1, max: 5, jitter: { min: 2, max: 1 } }, "jitter.max must be"]
  ])("refuses %j", (options, message) => expect(() => Backoff.exponential(options)).toThrow(message))
})

describe("with plain Effect.retry", () => {
  const startsOf = (schedule, error, wrap = (call) => call) =>
    Effect.gen(function* () {
      const start = yield* Clock.currentTimeMillis
      const starts = []
      const work = Effect.flatMap(Clock.currentTimeMillis, (now) => Effect.fail(starts.push(now - start) && error))
      expect((yield* timed(wrap(Effect.retry(work, schedule)), "1 hour")).error).toEqual(error)
      return starts
    })

  it.effect("withinDeadline stops before a wait that would reach the deadline", () =>
    Effect.gen(function* () {
      const schedule = Backoff.withinDeadline(Backoff.fixed(100))
      expect(yield* startsOf(schedule, "down", yield* Timeout.make(300))).toEqual([0, 100, 200])
    })
  )

  it.effect("withRetryAfter waits at least as long as asked, up to a ceiling", () =>
    Effect.gen(function* () {
      const twice = Schedule.intersect(Backoff.fixed(100), Schedule.recurs(2))
      expect(yield* startsOf(Backoff.withRetryAfter(twice), { retryAfter: 700 })).toEqual([0, 700, 1400])
      expect(yield* startsOf(Backoff.withRetryAfter(twice), { retryAfter: 50 })).toEqual([0, 100, 200])
      expect(yield* startsOf(twice.pipe(Backoff.withRetryAfter({ maxRetryAfter: 500 })), { retryAfter: 700 })).toEqual([
        0
      ])
    })
  )

  it.effect("withinBudget spends what tracked calls have earned", () =>
    Effect.gen(function* () {
      const budget = yield* RetryBudget.make({ ratio: 0.5, minPerSecond: 0 })
      yield* Effect.replicateEffect(budget.track(Effect.void), 3)
      const schedule = Backoff.fixed(10).pipe(Backoff.withinBudget(budget))
      expect(yield* startsOf(schedule, "down", (call) => budget.track(call))).toEqual([0, 10, 20])
    })
  )
})
