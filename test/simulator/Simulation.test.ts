import { describe, expect, it } from "@effect/vitest"
import { Clock, Context, Deferred, Duration, Effect, Exit, Fiber, Option, Random } from "effect"
import { Deadline, Timeout } from "effect-resilience"
import { Simulation } from "effect-resilience/testing"
import { fifoBackend, poissonLoad, summarize } from "../support/load.js"
import { defectOf } from "../support/timeline.js"

const traffic = Effect.gen(function* () {
  const timeout = yield* Timeout.make(60)
  const backend = fifoBackend({ workers: 10, meanMillis: 20 })
  return yield* poissonLoad({ perSecond: 400, forMillis: 2500 }, () => timeout(backend.call))
})

const messageOf = (effect) => Effect.map(defectOf(Simulation.run(effect)), (defect) => defect.message)

describe("Simulation.run", () => {
  it.effect("repeats exactly from a seed, and differs with another", () =>
    Effect.gen(function* () {
      const [first, again, other] = yield* Effect.forEach([1, 1, 2], (seed) => Simulation.run(traffic, { seed }), {
        concurrency: "unbounded"
      })
      expect(again).toEqual(first)
      expect(other).not.toEqual(first)
      expect(Math.abs(summarize(first, 0, 2500).calls - 1000)).toBeLessThan(125)
    })
  )

  it.live("starts afresh at time 0 each time that it is run", () =>
    Effect.gen(function* () {
      const program = Simulation.run(Effect.all([Clock.currentTimeMillis, Random.next, Effect.sleep(5)]), { seed: 3 })
      const first = yield* program
      expect(first[0]).toBe(0)
      expect(yield* program).toEqual(first)
    })
  )

  it.effect("passes on services and errors, and leaves the caller's clock alone", () =>
    Effect.gen(function* () {
      const Name = Context.GenericTag("Name")
      const program = Simulation.run(Effect.delay(Effect.flatMap(Name, Effect.fail), "1 hour"))
      expect(yield* Effect.flip(Effect.provideService(program, Name, "bank"))).toBe("bank")
      expect(yield* Clock.currentTimeMillis).toBe(0)
    })
  )

  it.effect("keeps fractional and very long sleeps exact", () =>
    Simulation.run(
      Effect.gen(function* () {
        yield* Effect.repeatN(Effect.sleep(0.1), 9)
        expect(yield* Clock.currentTimeMillis).toBe(1)
        yield* Effect.sleep("36500 days")
        yield* Effect.sleep(Duration.nanos(1n))
        expect(yield* Clock.currentTimeNanos).toBe(36_500n * 86_400_000_000_000n + 1_000_001n)
      })
    )
  )

  it.effect("wakes sleepers that are due together in the order in which they slept", () =>
    Effect.gen(function* () {
      const order = []
      const sleeper = (id) => Effect.map(Effect.sleep(10), () => order.push(id))
      yield* Simulation.run(Effect.forEach([0, 1, 2, 3, 4, 5], sleeper, { concurrency: "unbounded" }))
      expect(order).toEqual([0, 1, 2, 3, 4, 5])
    })
  )

  it.live("does not inherit a deadline from another clock", () =>
    Effect.gen(function* () {
      const timeout = yield* Timeout.make("1 minute")
      expect(yield* timeout(Simulation.run(Deadline.remaining))).toEqual(Option.none())
    })
  )

  it.effect("stops the daemons that the program leaves, and runs their slow finalizers", () =>
    Effect.gen(function* () {
      let cleanedAt
      const cleanUp = Effect.map(Effect.delay(Clock.currentTimeMillis, 500), (now) => (cleanedAt = now))
      const ticker = Effect.ensuring(Effect.forever(Effect.sleep(7)), cleanUp)
      const daemon = yield* Simulation.run(Effect.zipLeft(Effect.forkDaemon(ticker), Effect.sleep(100)))
      expect(Exit.isInterrupted(daemon.unsafePoll())).toBe(true)
      expect(cleanedAt).toBe(600)
    })
  )

  it.live("lets the host's timers run, and can be interrupted", () =>
    Effect.gen(function* () {
      let cleaned = false
      let ticks = 0
      const endless = Effect.ensuring(
        Effect.forever(Effect.map(Effect.sleep(1), () => ticks++)),
        Effect.sync(() => (cleaned = true))
      )
      const fiber = yield* Effect.fork(Simulation.run(endless))
      yield* Effect.timeout(Effect.repeat(Effect.sleep(5), { until: () => ticks > 100 }), "1 minute")
      expect(Exit.isInterrupted(yield* Fiber.interrupt(fiber))).toBe(true)
      expect(cleaned).toBe(true)
    })
  )

  it.live("lets the caller's Scope close what the program opened in it", () =>
    Effect.gen(function* () {
      let released = false
      const release = Effect.map(Effect.sleep(1), () => (released = true))
      yield* Effect.scoped(Simulation.run(Effect.addFinalizer(() => release)))
      expect(released).toBe(true)
    })
  )

  it.effect("says when and that the program is stuck", () =>
    Effect.gen(function* () {
      const deadlock = Effect.delay(Effect.flatMap(Deferred.make(), Deferred.await), "90 seconds")
      expect(yield* messageOf(deadlock)).toMatch(/seed 1, at 1m 30s.*stuck/)
      expect(yield* messageOf(Effect.sleep(Duration.infinity))).toMatch(/stuck/)
      expect(yield* messageOf(Effect.uninterruptible(Effect.async(() => {})))).toMatch(/stuck/)
    })
  )

  it.effect("does not move the clock to a timer that was cancelled", () =>
    Effect.gen(function* () {
      const timeout = yield* Timeout.make("1 hour")
      expect(yield* messageOf(Effect.zipRight(timeout(Effect.sleep(5)), Effect.never))).toMatch(/at 5ms/)
    })
  )

  it.effect("says that the program waits on real I/O, even while its other timers run", () =>
    Effect.gen(function* () {
      const io = Effect.promise(() => new Promise((resolve) => setTimeout(resolve, 20)))
      expect(yield* messageOf(io)).toMatch(/real I\/O/)
      expect(yield* messageOf(Effect.race(io, Effect.forever(Effect.sleep(1))))).toMatch(/real I\/O/)
      const settled = Effect.promise(() => Promise.resolve())
      expect(yield* messageOf(Effect.timeout(settled, 1000))).toMatch(/real I\/O/)
    })
  )

  it.effect("refuses a seed that is not a whole number", () =>
    Effect.gen(function* () {
      expect((yield* defectOf(Simulation.run(Effect.void, { seed: NaN }))).message).toMatch(/seed must be/)
    })
  )
})
