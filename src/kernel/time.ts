/**
 * Monotonic milliseconds and timers, read from whichever `Clock` a fiber runs on.
 */
import type * as Clock from "effect/Clock"
import * as Effect from "effect/Effect"
import { inPresentScope } from "../compat/asyncHooks.js"
import { afterSleep, clockKeyOf, clockOf, isLiveClock, millisOf, nanosOf } from "../compat/clock.js"
import { type AnyFiber, processWide } from "../compat/fiber.js"
import { HostClock } from "./hostClock.js"
import type { HostTimers } from "./hostTimers.js"

export type { AnyFiber } from "../compat/fiber.js"
export type Cancel = () => void
export type SetTimer = (delayMillis: number, task: () => void) => Cancel

/** A clock with this member sets timers itself, which saves a sleeping fiber for each of them. */
export const SetTimer: unique symbol = Symbol.for("effect-resilience/SetTimer")

const DAY_NANOS = 86_400_000_000_000n

export class Time {
  /** Only the live clock has them. */
  readonly host: HostTimers | undefined
  /** It stands in for the live clock, whose `bigint` costs much more to read. */
  readonly #hostClock: HostClock | undefined
  #originNanos: bigint
  #lastNanos: bigint

  constructor(readonly clock: Clock.Clock & { readonly [SetTimer]?: SetTimer }) {
    this.#lastNanos = nanosOf(clock)
    // Counting from midnight keeps the numbers small enough to be exact, and windows in step with the wall clock.
    this.#originNanos = this.#lastNanos - (this.#lastNanos % DAY_NANOS)
    if (!isLiveClock(clock)) return
    this.#hostClock = new HostClock(this.now())
    this.host = this.#hostClock.timers
  }

  /** Milliseconds since an arbitrary origin. It never goes back, even when the clock does. */
  now(): number {
    if (this.#hostClock !== undefined) return this.#hostClock.now()
    const nanos = nanosOf(this.clock)
    if (nanos < this.#lastNanos) this.#originNanos -= this.#lastNanos - nanos
    this.#lastNanos = nanos
    return Number(nanos - this.#originNanos) / 1e6
  }

  /** Milliseconds since 1970, by the clock. */
  wallMillis(): number {
    return millisOf(this.clock)
  }

  /** How long this process has been paused since an instant. Pauses are seen while a call or a timer is under way. */
  pausedMillisSince(at: number, now?: number): number {
    return this.host?.pausedMillisSince(at, now) ?? 0
  }

  /**
   * Runs `task` in the present async context after a delay, and never before it. On a clock that can only sleep, it runs
   * on the scheduler of `fiber`. A caller that has just read the clock passes `now`, to save a reading.
   */
  setTimer(fiber: AnyFiber, delayMillis: number, task: () => void, now?: number): Cancel {
    if (this.host !== undefined) return this.host.set(delayMillis, task, now)
    const bound = inPresentScope(task)
    return this.clock[SetTimer]?.(delayMillis, bound) ?? afterSleep(fiber, this.clock, delayMillis, bound)
  }
}

/** By clock and by clock key. Copies of this package share it, so that a deadline is the same instant in each. */
const times = processWide("effect-resilience/Times/v1", () => new WeakMap<object, Time>())

export const timeOf = (fiber: AnyFiber): Time => {
  const key = clockKeyOf(fiber)
  let time = times.get(key)
  if (time === undefined) {
    const clock = clockOf(fiber)
    time = times.get(clock) ?? new Time(clock)
    times.set(clock, time).set(key, time)
  }
  return time
}

/** A timer on the host that does not keep the process alive. */
export const setIdleHostTimer = (delayMillis: number, task: () => void): Cancel => {
  const handle = setTimeout(task, Math.ceil(delayMillis))
  // A browser's timer is a number.
  handle.unref?.()
  return () => clearTimeout(handle)
}

let live: Time | undefined

/** For code that runs in no fiber. */
export const liveTime = (): Time =>
  (live ??= Effect.runSync(Effect.withFiberRuntime<Time>((fiber) => Effect.succeed(timeOf(fiber)))))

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
