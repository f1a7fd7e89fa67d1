import { describe, expect, it } from "@effect/vitest"
import { Clock, Duration, Effect, Exit, Random } from "effect"
import type { AnyFiber } from "../../src/compat/fiber.js"
import { steppedClockOf } from "../../src/compat/testClock.js"
import { exitOf, FiberLocal, interrupt } from "../../src/compat/fiber.js"
import { forkVirtual, makeClock } from "../../src/compat/virtualFibers.js"

/** Forks a program whose tasks run only in `drain`, and whose timers never fire. */
const forked = <A, E>(program: Effect.Effect<A, E>, takesTasks = true) =>
  Effect.gen(function* () {
    const tasks: Array<() => void> = []
    const delays = new Set<number | bigint>()
    const fibers = new Set<AnyFiber>()
    const setTimer = (delay: number | bigint) => {
      delays.add(delay)
      return () => void delays.delete(delay)
    }
    const clock = makeClock({ nanos: 7_000_000n, millis: 7, setTimer })
    const schedule = (task: () => void) => takesTasks && tasks.push(task) > 0
    const fiber = yield* forkVirtual(program, { clock, fibers, isOutside: () => false, schedule, seed: 3 })
    const drain = () => {
      let count = 0
      for (; tasks.length > 0; count++) tasks.shift()!()
      return count
    }
    return { delays, drain, fiber, fibers }
  })

describe("what the simulator assumes of Effect", () => {
  it.live("a fiber and its forks take every step from the scheduler that it is given", () =>
    Effect.gen(function* () {
      const { drain, fiber } = yield* forked(Effect.all([Effect.yieldNow(), Effect.void], { concurrency: 2 }))
      yield* Effect.sleep(1)
      expect(exitOf(fiber) !== undefined).toBe(false)
      drain()
      expect(exitOf(fiber) !== undefined).toBe(true)
    })
  )

  it.live("the caller's scheduler takes the tasks that ours declines", () =>
    Effect.gen(function* () {
      const { fiber } = yield* forked(Effect.as(Effect.yieldNow(), "done"), false)
      expect(yield* fiber.await).toEqual(Exit.succeed("done"))
    })
  )

  it.live("a fiber counts its operations, so a long loop yields", () =>
    Effect.gen(function* () {
      const loop = Effect.forEach(Array(20_000).fill(0), (n) => Effect.sync(() => n + 1))
      expect((yield* forked(loop)).drain()).toBeGreaterThan(5)
    })
  )

  it.live("Clock and Random are replaced, and the other refs are inherited", () =>
    Effect.gen(function* () {
      const local = new FiberLocal("effect-resilience/test/virtual", "default")
      const read = Effect.withFiberRuntime((fiber) => Effect.succeed(local.get(fiber)))
      const program = Effect.all([Clock.currentTimeMillis, Random.next, read])
      const { drain, fiber } = yield* Effect.zipRight(local.set("the caller's"), forked(program))
      drain()
      expect(yield* fiber.await).toEqual(Exit.succeed([7, yield* Random.make(3).next, "the caller's"]))
    })
  )

  it.live("a Duration holds whole milliseconds, nanoseconds or infinity", () =>
    Effect.gen(function* () {
      const sleeps = [5, Duration.nanos(9n), Duration.infinity].map(Effect.sleep)
      const { delays, drain } = yield* forked(Effect.all(sleeps, { concurrency: "unbounded" }))
      drain()
      expect([...delays]).toEqual([5, 9n, Infinity])
    })
  )

  it.live("a supervisor hears of the start and the end of a daemon", () =>
    Effect.gen(function* () {
      const { drain, fiber, fibers } = yield* forked(Effect.forkDaemon(Effect.sleep(5)))
      drain()
      const daemon = yield* Effect.flatten(fiber.await)
      expect([fibers.size, fibers.has(daemon)]).toEqual([1, true])
      interrupt(daemon, fiber)
      drain()
      expect(fibers.size).toBe(0)
    })
  )

  it.live("an interruption comes as a task, and reaches the child of an uninterruptible caller", () =>
    Effect.gen(function* () {
      const { delays, drain, fiber } = yield* Effect.uninterruptible(forked(Effect.sleep(5)))
      const interrupted: Array<boolean> = []
      const observe = () => fiber.addObserver((exit) => interrupted.push(Exit.isInterrupted(exit)))
      drain()
      observe()
      interrupt(fiber, fiber)
      expect([interrupted, delays.size]).toEqual([[], 1])
      drain()
      observe()
      expect([interrupted, delays.size]).toEqual([[true, true], 0])
    })
  )
})

describe("what Timeline assumes of TestClock", () => {
  it.effect("adjusting it by nothing waits for every fiber, and it lists their sleeps", () =>
    Effect.gen(function* () {
      const clock = steppedClockOf(yield* Effect.clock)!
      const fiber = yield* Effect.fork(Effect.zipRight(Effect.yieldNow(), Effect.sleep(40)))
      expect(yield* clock.nextTimerAt).toBe(40)
      yield* clock.moveTo(40)
      expect([yield* clock.nextTimerAt, exitOf(fiber) !== undefined]).toEqual([Infinity, true])
    })
  )

  it.live("the live clock cannot be adjusted", () =>
    Effect.map(Effect.clock, (clock) => expect(steppedClockOf(clock)).toBeUndefined())
  )
})
