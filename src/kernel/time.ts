/**
 * Monotonic milliseconds and timers, read from whichever `Clock` a fiber runs on.
 */
import * as Clock from "effect/Clock"
import * as Context from "effect/Context"
import * as DefaultServices from "effect/DefaultServices"
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Fiber from "effect/Fiber"
import * as Option from "effect/Option"
import * as Runtime from "effect/Runtime"

export type AnyFiber = Fiber.RuntimeFiber<unknown, unknown>
export type Cancel = () => void
export type SetTimer = (delayMillis: number, task: () => void) => Cancel

/** A clock with this member sets timers itself, which saves a sleeping fiber for each of them. */
export const SetTimer: unique symbol = Symbol.for("effect-resilience/SetTimer")

const DAY_NANOS = 86_400_000_000_000n
const LONGEST_HOST_TIMER_MILLIS = 2 ** 31 - 1

export class Time {
  readonly clock: Clock.Clock
  readonly #setTimer: SetTimer | undefined
  /** The live clock is this far from `performance.now()`, which is much cheaper to read than its `bigint`. */
  readonly #hostOffset: number | undefined
  #originNanos: bigint
  #lastNanos: bigint

  constructor(clock: Clock.Clock & { readonly [SetTimer]?: SetTimer }) {
    this.clock = clock
    this.#lastNanos = clock.unsafeCurrentTimeNanos()
    // Counting from midnight keeps the numbers small enough to be exact, and windows in step with the wall clock.
    this.#originNanos = this.#lastNanos - (this.#lastNanos % DAY_NANOS)
    const isLive = clock === Context.get(DefaultServices.liveServices, Clock.Clock)
    this.#hostOffset = isLive ? this.now() - performance.now() : undefined
    this.#setTimer = isLive ? (delayMillis, task) => this.#setHostTimer(delayMillis, task) : clock[SetTimer]
  }

  /** Milliseconds since an arbitrary origin. It never goes back, even when the clock does. */
  now(): number {
    if (this.#hostOffset !== undefined) return performance.now() + this.#hostOffset
    const nanos = this.clock.unsafeCurrentTimeNanos()
    if (nanos < this.#lastNanos) this.#originNanos -= this.#lastNanos - nanos
    this.#lastNanos = nanos
    return Number(nanos - this.#originNanos) / 1e6
  }

  /** Runs `task` after a delay, and never before it. `fiber` lends its scheduler to a clock that can only sleep. */
  setTimer(fiber: AnyFiber, delayMillis: number, task: () => void): Cancel {
    if (this.#setTimer !== undefined) return this.#setTimer(delayMillis, task)
    let cancelled = false
    const sleeper = Runtime.runFork(Runtime.make({ ...Runtime.defaultRuntime, fiberRefs: fiber.getFiberRefs() }))(
      Effect.map(this.clock.sleep(Duration.millis(delayMillis)), () => cancelled || task()),
      { immediate: delayMillis > 0 }
    )
    return () => {
      cancelled = true
      sleeper.unsafeInterruptAsFork(fiber.id())
    }
  }

  /** The host's timers wake up to a millisecond early and overflow after 24 days, so each wake-up checks the time. */
  #setHostTimer(delayMillis: number, task: () => void): Cancel {
    const dueAt = this.now() + delayMillis
    const arm = (millis: number) => setTimeout(wake, Math.min(Math.ceil(millis), LONGEST_HOST_TIMER_MILLIS))
    const wake = () => {
      const leftMillis = dueAt - this.now()
      if (leftMillis > 0) handle = arm(leftMillis)
      else task()
    }
    let handle = arm(Math.max(0, delayMillis))
    return () => clearTimeout(handle)
  }
}

const times = new WeakMap<Context.Context<never>, Time>()
const timesByClock = new WeakMap<Clock.Clock, Time>()

export const timeOf = (fiber: AnyFiber): Time => {
  const services = fiber.currentDefaultServices
  let time = times.get(services)
  if (time === undefined) {
    const clock = Context.get(services, Clock.Clock)
    time = timesByClock.get(clock) ?? new Time(clock)
    timesByClock.set(clock, time)
    times.set(services, time)
  }
  return time
}

/** For use inside `Effect.sync`, which takes the fiber's loop one step where `withFiberRuntime` takes two. */
export const timeOfRunningFiber = (): Time => timeOf(Option.getOrThrow(Fiber.getCurrentFiber()))

/** Continues with the monotonic time, for operations that happen outside a call. */
export const withNow = <A, E, R>(f: (now: number) => Effect.Effect<A, E, R>): Effect.Effect<A, E, R> =>
  Effect.withFiberRuntime<A, E, R>((fiber) => f(timeOf(fiber).now()))

/** Like `Effect.sleep`, but never early, and right for delays of any length. */
export const sleep = (delayMillis: number): Effect.Effect<void> =>
  delayMillis <= 0
    ? Effect.yieldNow()
    : Effect.withFiberRuntime<void>((fiber) =>
        Effect.async((resume) => Effect.sync(timeOf(fiber).setTimer(fiber, delayMillis, () => resume(Effect.void))))
      )
