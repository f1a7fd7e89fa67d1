import * as Clock from "effect/Clock"
import * as Context from "effect/Context"
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import { type AnyFiber, interrupt, later } from "./fiber.js"

const liveClock = Context.get(Context.empty(), Clock.Clock)

/** A fiber loses its context as it ends, and a queue may go on setting timers for it. */
const otherClocks = new WeakMap<AnyFiber, Clock.Clock>()

export const clockOf = (fiber: AnyFiber): Clock.Clock => {
  const clock = fiber.getRef(Clock.Clock)
  if (clock === liveClock) return fiber.pollUnsafe() === undefined ? clock : (otherClocks.get(fiber) ?? clock)
  otherClocks.set(fiber, clock)
  return clock
}

export const clockKeyOf: (fiber: AnyFiber) => object = clockOf
export const isLiveClock = (clock: Clock.Clock): boolean => clock === liveClock
export const millisOf = (clock: Clock.Clock): number => clock.currentTimeMillisUnsafe()
export const nanosOf = (clock: Clock.Clock): bigint => clock.currentTimeNanosUnsafe()

export const afterSleep = (
  fiber: AnyFiber,
  clock: Clock.Clock,
  delayMillis: number,
  task: () => void
): (() => void) => {
  // The context of a fiber that has ended is empty, but its cache is not.
  const { scheduler } = fiber.cache
  let isCancelled = false
  const run = () => isCancelled || task()
  const sleep = Effect.map(clock.sleep(Duration.millis(delayMillis)), run)
  const sleeper = delayMillis > 0 ? Effect.runFork(sleep, { scheduler }) : later(fiber, run)
  return () => {
    isCancelled = true
    if (sleeper) interrupt(sleeper)
  }
}
