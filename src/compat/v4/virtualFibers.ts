import * as Clock from "effect/Clock"
import * as Context from "effect/Context"
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import type * as Fiber from "effect/Fiber"
import * as Random from "effect/Random"
import * as Scheduler from "effect/Scheduler"
import * as Supervisor from "effect/Supervisor"
import { Pcg } from "../../lib/pcg.js"
import type { AnyFiber } from "./fiber.js"

export interface TimeSource {
  readonly nanos: bigint
  readonly millis: number
  setTimer(delay: number | bigint, task: () => void): () => void
}

const delayOf = (duration: Duration.Duration): number | bigint =>
  duration.value._tag === "Nanos" ? duration.value.nanos : Duration.toMillis(duration)

export const makeClock = (source: TimeSource): Clock.Clock => ({
  currentTimeMillis: Effect.sync(() => source.millis),
  currentTimeNanos: Effect.sync(() => source.nanos),
  monotonicTimeNanos: Effect.sync(() => source.nanos),
  currentTimeMillisUnsafe: () => source.millis,
  currentTimeNanosUnsafe: () => source.nanos,
  monotonicTimeNanosUnsafe: () => source.nanos,
  sleep: (duration) =>
    Effect.callback((resume) => Effect.sync(source.setTimer(delayOf(duration), () => resume(Effect.void))))
})

export interface VirtualOptions {
  readonly clock: Clock.Clock
  readonly seed: number
  readonly schedule: (task: () => void) => boolean
  readonly isOutside: () => boolean
  readonly fibers: Set<AnyFiber>
}

export const forkVirtual = <A, E, R>(
  program: Effect.Effect<A, E, R>,
  { clock, fibers, isOutside, schedule, seed }: VirtualOptions
): Effect.Effect<Fiber.Fiber<A, E>, never, R> =>
  Effect.withFiberSucceed((host) => {
    const hostDispatcher = host.currentDispatcher
    const dispatcher: Scheduler.SchedulerDispatcher = {
      scheduleTask: (task, priority) => schedule(task) || hostDispatcher.scheduleTask(task, priority),
      flush: () => {}
    }
    const generator = new Pcg(0, seed)
    const context = host.context.pipe(
      Context.add(Clock.Clock, clock),
      Context.add(Random.Random, {
        nextDoubleUnsafe: () => generator.number(),
        nextIntUnsafe: () => Math.floor((2 * generator.number() - 1) * Number.MAX_SAFE_INTEGER)
      }),
      Context.add(Scheduler.Scheduler, {
        executionMode: "async",
        // A promise resumes a fiber at once, and `schedule` must hear of it.
        shouldYield: (fiber) => isOutside() || fiber.currentOpCount >= fiber.cache.maxOpsBeforeYield,
        makeDispatcher: () => dispatcher
      }),
      Context.add(Supervisor.Supervisor, {
        onStart: (fiber) => fibers.add(fiber),
        onEnd: (fiber) => fibers.delete(fiber),
        onBlock: () => {},
        onUnblock: () => {}
      })
    )
    return Effect.runForkWith(context as Context.Context<R>)(Effect.andThen(Effect.yieldNow, program))
  })
