import { expect, it } from "@effect/vitest"
import { Effect, Fiber } from "effect"
import { EagerScheduler } from "../../src/compat/scheduler.js"

const scheduler = Effect.withFiberRuntime<EagerScheduler>((fiber) => Effect.succeed(new EagerScheduler(fiber)))

it.effect("a fiber, and those that it forks, are resumed through the scheduler that it was given", () =>
  Effect.gen(function* () {
    const eager = yield* scheduler
    let wake = () => {}
    let isDone = false
    const waiting = Effect.async<void>((resume) => void (wake = () => resume(Effect.void)))
    const parent = Effect.map(Effect.flatMap(Effect.fork(waiting), Fiber.join), () => (isDone = true))
    eager.runNow(() => Effect.runFork(eager.provide(parent)))
    expect(isDone).toBe(false)
    eager.runNow(() => wake())
    expect(isDone).toBe(true)
  })
)

it.effect("a fiber that keeps yielding goes on in later turns", () =>
  Effect.gen(function* () {
    const eager = yield* scheduler
    let turns = 0
    let fiber
    const busy = Effect.repeatN(
      Effect.map(Effect.yieldNow(), () => turns++),
      999
    )
    eager.runNow(() => (fiber = Effect.runFork(eager.provide(busy))))
    expect(turns).toBeLessThan(1000)
    yield* Fiber.await(fiber)
    expect(turns).toBe(1000)
  })
)
