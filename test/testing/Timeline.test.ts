import { describe, expect, it } from "@effect/vitest"
import { Clock, Effect, Exit, Logger, Random, TestClock } from "effect"
import { Backoff, Breaker, ConcurrencyLimit, Hedge, Policy, Retry, Timeout } from "effect-resilience"
import { Fake, Simulation, Timeline } from "effect-resilience/testing"
import { defectOf } from "../support/timeline.js"

const down = Effect.fail({ transient: true })
const quietly = Effect.provide(Logger.remove(Logger.defaultLogger))

const outage = Effect.gen(function* () {
  const retry = Retry.make({ times: 5, backoff: Backoff.fixed(100) })
  const breaker = Breaker.make({ consecutiveFailures: 2, openFor: "1 minute" })
  const policy = yield* Policy.make([retry, breaker, Timeout.make(1000)], { name: "bank" })
  const bank = yield* Fake.make([down, Fake.hang])
  return yield* Timeline.run(policy(bank.call))
}).pipe(quietly)

describe("Timeline", () => {
  for (const [clock, run] of [
    ["TestClock", (effect) => Effect.zipRight(TestClock.adjust(5000), effect)],
    ["simulated time", Simulation.run]
  ]) {
    it.effect(`lists attempts, waits, refusals and changes of state on ${String(clock)}`, () =>
      Effect.gen(function* () {
        const timeline = yield* run(outage)
        expect(timeline).toMatchObject({
          elapsedMillis: 1200,
          attempts: [
            { policy: "bank", attempt: 1, atMillis: 0, endedAtMillis: 0, verdict: "transient" },
            { policy: "bank", attempt: 2, atMillis: 100, endedAtMillis: 1100, verdict: "transient" }
          ],
          waits: [
            { stage: "retry", atMillis: 0, millis: 100 },
            { stage: "retry", atMillis: 1100, millis: 100 }
          ],
          refusals: [{ stage: "breaker", error: "BreakerOpen", atMillis: 1200 }]
        })
        expect(timeline.events.filter(({ _tag }) => _tag === "BreakerChanged")).toMatchObject([{ atMillis: 1100 }])
      })
    )
  }

  it.effect("shows a wait in a queue, leaves other calls out, and moves the clock no further than the end", () =>
    Effect.gen(function* () {
      const limit = yield* ConcurrencyLimit.make({ limit: 1, queue: 5, maxWait: "1 minute" })
      yield* Effect.zipRight(Effect.fork(limit(Effect.sleep(300))), Effect.yieldNow())
      yield* Effect.fork(Effect.sleep("1 minute"))
      const { attempts, events, waits } = yield* Timeline.run(limit(Effect.sleep(20)))
      expect(attempts).toMatchObject([{ atMillis: 300, endedAtMillis: 320, verdict: "success" }])
      expect(waits).toMatchObject([{ atMillis: 0, millis: 300 }])
      expect(events.filter(({ _tag }) => _tag === "CallEnded")).toHaveLength(1)
      expect(yield* Clock.currentTimeMillis).toBe(320)
    })
  )

  it.effect("follows a call into hedges and nested policies", () =>
    Effect.gen(function* () {
      const outer = yield* Policy.make([Hedge.make({ after: 50 })], { name: "outer" })
      const inner = yield* Policy.make([], { name: "inner" })
      const fake = yield* Fake.make([Fake.hang, Effect.sleep(10)])
      const { attempts } = yield* Timeline.run(outer(inner(fake.call)))
      expect(attempts.map(({ atMillis, policy, verdict }) => [policy, atMillis, verdict])).toEqual([
        ["outer", 0, "ignore"],
        ["inner", 0, "ignore"],
        ["outer", 50, "success"],
        ["inner", 50, "success"]
      ])
    })
  )

  it.effect("gets through jittered waits, whose times are fractions", () =>
    Effect.gen(function* () {
      const retry = yield* Retry.make({ times: 8, backoff: Backoff.exponential({ base: 7, max: 500 }), budget: false })
      const { attempts, elapsedMillis, waits } = yield* Timeline.run(retry(down))
      expect(attempts).toHaveLength(9)
      expect(elapsedMillis).toBeCloseTo(waits.reduce((sum, { millis }) => sum + millis, 0))
    }).pipe(Effect.withRandom(Random.make(1)))
  )

  it.effect("lets a promise settle before it moves the clock", () =>
    Effect.gen(function* () {
      const call = (yield* Timeout.make(100))(Effect.promise(() => new Response("body").text()))
      expect(yield* Timeline.run(call)).toMatchObject({ exit: Exit.succeed("body"), elapsedMillis: 0 })
    })
  )

  it.effect("says so when a call is stuck, or goes on past the limit", () =>
    Effect.gen(function* () {
      expect((yield* defectOf(Timeline.run(Fake.hang))).message).toContain("the call is stuck")
      const endless = Timeline.run(Effect.forever(Effect.sleep("1 second")), { limit: "5 seconds" })
      expect((yield* defectOf(endless)).message).toContain("has not ended after 5s")
    })
  )
})
