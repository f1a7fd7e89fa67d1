import { describe, expect } from "@effect/vitest"
import { Effect, Fiber } from "effect"
import { ConcurrencyLimit, Deadline, LoadShed, Policy, Timeout } from "effect-resilience"
import { results, simulated, start } from "../../support/queueing.js"

describe("LoadShed", () => {
  simulated("makes the limit inside it refuse at once, while other callers of that limit still wait", function* () {
    const limit = yield* ConcurrencyLimit.make({ limit: 1, queue: 5 })
    const shedding = yield* Policy.make([LoadShed.make(), Effect.succeed(limit)])
    const calls = [yield* start(shedding, 10), yield* start(shedding, 10), yield* start(limit, 10)]
    expect(yield* results(...calls)).toEqual(["ran at 0", "full at 0", "ran at 10"])
  })

  simulated("alone, reaches the limiters in the work", function* () {
    const limit = yield* ConcurrencyLimit.make({ limit: 1, queue: 5 })
    yield* start(limit, 10)
    expect(yield* results(yield* start(limit, 1, yield* LoadShed.make()))).toEqual(["full at 0"])
  })

  simulated("before another stage, lets the limiters in the work queue", function* () {
    const limit = yield* ConcurrencyLimit.make({ limit: 1, queue: 5 })
    const shedding = yield* Policy.make([LoadShed.make(), Timeout.make(100)])
    yield* start(limit, 10)
    expect(yield* results(yield* start(limit, 1, shedding))).toEqual(["ran at 10"])
  })

  simulated("lets background work under Deadline.clear queue", function* () {
    const limit = yield* ConcurrencyLimit.make({ limit: 1, queue: 5 })
    yield* start(limit, 10)
    const job = limit(Effect.succeed("ran")).pipe(Deadline.clear, Effect.forkDaemon)
    expect(yield* Fiber.join(yield* (yield* LoadShed.make())(job))).toBe("ran")
  })

  simulated("leaves a limit outside it alone", function* () {
    const policy = yield* Policy.make([ConcurrencyLimit.make({ limit: 1, queue: 5 }), LoadShed.make()])
    expect(yield* results(yield* start(policy, 10), yield* start(policy, 10))).toEqual(["ran at 0", "ran at 10"])
  })
})
