/**
 * What it takes in Effect 3 to run fibers on a clock and a scheduler of our own, and to watch and stop them from
 * synchronous code. `test/compat/virtualFibers.test.ts` names what is assumed.
 */
import * as Clock from "effect/Clock"
import * as Context from "effect/Context"
import * as DefaultServices from "effect/DefaultServices"
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import type * as Fiber from "effect/Fiber"
import * as FiberRef from "effect/FiberRef"
import * as FiberRefs from "effect/FiberRefs"
import * as Random from "effect/Random"
import * as Runtime from "effect/Runtime"
import * as RuntimeFlags from "effect/RuntimeFlags"
import type * as Scheduler from "effect/Scheduler"
import * as Supervisor from "effect/Supervisor"
import type { AnyFiber } from "./fiber.js"

/** Effect's own default. */
const OPS_BEFORE_YIELD = 2048

export interface TimeSource {
  readonly nanos: bigint
  readonly millis: number
  /** The delay is in milliseconds, or in nanoseconds if it is a `bigint`. Returns the way to cancel it. */
  setTimer(delay: number | bigint, task: () => void): () => void
}

const delayOf = ({ value }: Duration.Duration): number | bigint =>
  value._tag === "Infinity" ? Infinity : value._tag === "Nanos" ? value.nanos : value.millis

export const makeClock = (source: TimeSource): Clock.Clock => ({
  [Clock.ClockTypeId]: Clock.ClockTypeId,
  currentTimeMillis: Effect.sync(() => source.millis),
  currentTimeNanos: Effect.sync(() => source.nanos),
  unsafeCurrentTimeMillis: () => source.millis,
  unsafeCurrentTimeNanos: () => source.nanos,
  sleep: (duration) =>
    Effect.async((resume) => Effect.sync(source.setTimer(delayOf(duration), () => resume(Effect.void))))
})

class FiberTracker extends Supervisor.AbstractSupervisor<void> {
  readonly value = Effect.void

  constructor(readonly fibers: Set<AnyFiber>) {
    super()
  }

  override onStart(_context: unknown, _effect: unknown, _parent: unknown, fiber: AnyFiber): void {
    this.fibers.add(fiber)
  }

  override onEnd(_exit: unknown, fiber: AnyFiber): void {
    this.fibers.delete(fiber)
  }
}

export interface VirtualOptions {
  readonly clock: Clock.Clock
  readonly seed: number
  /** Takes a task to run later. If it returns `false`, the caller's own scheduler gets the task. */
  readonly schedule: (task: () => void) => boolean
  /** Whether a fiber that runs now was woken by the real world. */
  readonly isOutside: () => boolean
  /** It is kept filled with the program's descendants that have not ended, daemons included. */
  readonly fibers: Set<AnyFiber>
}

/** Forks an interruptible daemon with the caller's services and refs. It starts from `schedule`. */
export const forkVirtual = <A, E, R>(
  program: Effect.Effect<A, E, R>,
  { clock, fibers, schedule, seed }: VirtualOptions
): Effect.Effect<Fiber.RuntimeFiber<A, E>, never, R> =>
  Effect.withFiberRuntime<Fiber.RuntimeFiber<A, E>, never, R>((host, { runtimeFlags }) => {
    const hostScheduler = host.currentScheduler
    const scheduler: Scheduler.Scheduler = {
      shouldYield: (fiber) => (fiber.currentOpCount > OPS_BEFORE_YIELD ? 0 : false),
      scheduleTask: (task, priority, fiber) => schedule(task) || hostScheduler.scheduleTask(task, priority, fiber)
    }
    const services = host.currentDefaultServices.pipe(
      Context.add(Clock.Clock, clock),
      Context.add(Random.Random, Random.make(seed))
    )
    const runtime = Runtime.make({
      context: host.currentContext,
      fiberRefs: host.getFiberRefs(),
      runtimeFlags: (runtimeFlags | RuntimeFlags.Interruption) & ~(RuntimeFlags.WindDown | RuntimeFlags.RuntimeMetrics)
    } as Runtime.Runtime<R>)
    const fiber = Runtime.runFork(runtime, program, {
      immediate: false,
      scheduler,
      updateRefs: (refs, fiberId) =>
        refs.pipe(
          FiberRefs.updateAs({ fiberId, fiberRef: DefaultServices.currentServices, value: services }),
          FiberRefs.updateAs({ fiberId, fiberRef: FiberRef.currentSupervisor, value: new FiberTracker(fibers) })
        )
    })
    return Effect.succeed(fiber)
  })
