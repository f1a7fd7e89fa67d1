/**
 * Overload takes minutes to unfold, and `TestClock` manages a few hundred wake-ups a second. A simulation runs the real
 * policies on a clock that jumps from one event to the next, and repeats exactly from a seed.
 */
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Fiber from "effect/Fiber"
import { exitOf, interrupt } from "../compat/fiber.js"
import { changeContext } from "../kernel/context.js"
import { checkOf } from "../kernel/options.js"
import type { AnyFiber } from "../kernel/time.js"
import { VirtualRuntime } from "./virtualRuntime.js"

export interface Options {
  /** Seeds `Random`. A whole number. Default: 1. */
  readonly seed?: number | undefined
  /** Whether policies report to the process's metrics, as a test of an alert needs. Default: `true`. */
  readonly metrics?: boolean | undefined
}

/** Real time between two turns of the host's event loop. */
const SLICE_MILLIS = 15
const STEPS_PER_LOOK_AT_THE_TIME = 256
/** The host gets a turn before each of the first jumps, so that a promise is noticed before a timeout can hide it. */
const WATCHED_JUMPS = 16
const MAX_STEPS_AT_ONE_INSTANT = 10_000_000
/** A fiber that cannot be interrupted may go on for ever, and is dropped after so many wake-ups. */
const MAX_JUMPS_TO_STOP = 1_000_000

const troubles = {
  idle:
    "the program is stuck: every fiber is waiting and no timer is set. It is deadlocked, or it waits on real I/O " +
    "or a promise, which cannot run on simulated time; put a model that uses Effect.sleep in its place",
  outside:
    "the program waits on real I/O, a promise or a fiber outside the simulation, so the run could not be repeated; " +
    "put a model that uses Effect.sleep in its place",
  spinning:
    `the program is stuck: it took ${MAX_STEPS_AT_ONE_INSTANT} steps without a sleep, ` +
    "and simulated time moves only when every fiber is waiting"
} as const

type Ending = "done" | keyof typeof troubles

const hostTurn = Effect.async<void>((resume) => void setImmediate(() => resume(Effect.void)))

/** Steps until `isDone`, or returns `undefined` when the host is due a turn. */
const runSlice = (runtime: VirtualRuntime, isDone: () => boolean): Ending | undefined => {
  const endsAt = performance.now() + SLICE_MILLIS
  for (let steps = 1; !isDone(); steps++) {
    if (steps > 1 && runtime.jumps < WATCHED_JUMPS && runtime.isAboutToJump) return undefined
    if (!runtime.step()) return "idle"
    if (runtime.stepsSinceJump > MAX_STEPS_AT_ONE_INSTANT) return "spinning"
    if (steps % STEPS_PER_LOOK_AT_THE_TIME === 0 && performance.now() > endsAt) return undefined
  }
  return "done"
}

const drive = (runtime: VirtualRuntime, isDone: () => boolean): Effect.Effect<Ending> =>
  Effect.suspend(() => {
    const ending = runtime.enter(() => runSlice(runtime, isDone))
    return ending === undefined ? Effect.zipRight(hostTurn, drive(runtime, isDone)) : Effect.succeed(ending)
  })

/** Interrupts the program, and then the daemons that it left. Their finalizers run on simulated time too. */
const stop = (runtime: VirtualRuntime, main: AnyFiber, host: AnyFiber): Effect.Effect<void> =>
  Effect.gen(function* () {
    const lastJump = runtime.jumps + MAX_JUMPS_TO_STOP
    const told = new WeakSet<AnyFiber>()
    for (let fibers = [main]; fibers.length > 0; fibers = [...runtime.fibers].filter((fiber) => !told.has(fiber))) {
      const left = new Set(fibers)
      runtime.stepsSinceJump = 0
      runtime.enter(() => {
        for (const fiber of fibers) {
          told.add(fiber)
          fiber.addObserver(() => left.delete(fiber))
          interrupt(fiber, host)
        }
      })
      yield* drive(runtime, () => left.size === 0 || runtime.jumps > lastJump)
    }
    runtime.close()
  })

/**
 * Runs an effect on simulated time, which starts at 0, and with a seeded `Random`. When it ends or is interrupted,
 * so is every fiber that it forked. It dies if the program is stuck or waits on real I/O.
 *
 * Computing takes no time, and fibers that are due together run first in, first out. Services, loggers, the span and
 * the priority come from the caller, but its deadline, being on another clock, does not. Ten million steps at one
 * instant count as stuck.
 *
 * @example
 * const report = yield* Simulation.run(anHourOfTraffic, { seed: 7 })
 */
export const run = <A, E, R>(effect: Effect.Effect<A, E, R>, options: Options = {}): Effect.Effect<A, E, R> =>
  Effect.uninterruptibleMask((restore) =>
    Effect.withFiberRuntime<A, E, R>((host) => {
      const seed = checkOf("Simulation.run").integer("seed", options.seed ?? 1, { min: Number.MIN_SAFE_INTEGER })
      const runtime = new VirtualRuntime(host, options.metrics === false)
      // The caller's deadline is on another clock.
      const fork = changeContext(runtime.fork(effect, seed), (context) => ({
        ...context,
        deadline: undefined,
        call: undefined
      }))
      return Effect.flatMap(fork, (main) =>
        restore(drive(runtime, () => runtime.wasWokenFromOutside || exitOf(main) !== undefined)).pipe(
          Effect.flatMap((ending) => {
            const trouble = runtime.wasWokenFromOutside ? "outside" : ending
            if (trouble === "done") return Effect.flatten(Fiber.await(main))
            const at = Duration.format(Duration.nanos(runtime.nanos))
            return Effect.dieMessage(`Simulation.run (seed ${seed}, at ${at}): ${troubles[trouble]}`)
          }),
          Effect.ensuring(stop(runtime, main, host))
        )
      )
    })
  )
