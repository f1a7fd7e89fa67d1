/**
 * Finding a fiber's `Clock`, and sleeping on one from synchronous code.
 */
import * as Clock from "effect/Clock"
import * as Context from "effect/Context"
import * as DefaultServices from "effect/DefaultServices"
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Runtime from "effect/Runtime"
import type { AnyFiber } from "./fiber.js"

/** An object that stays the same for as long as the fiber's clock does, and is cheaper to get. */
export const clockKeyOf = (fiber: AnyFiber): object => fiber.currentDefaultServices

export const clockOf = (fiber: AnyFiber): Clock.Clock => Context.get(fiber.currentDefaultServices, Clock.Clock)

export const isLiveClock = (clock: Clock.Clock): boolean =>
  clock === Context.get(DefaultServices.liveServices, Clock.Clock)

export const millisOf = (clock: Clock.Clock): number => clock.unsafeCurrentTimeMillis()

export const nanosOf = (clock: Clock.Clock): bigint => clock.unsafeCurrentTimeNanos()

/** Runs `task` after a sleep, on the scheduler of `fiber`. The result cancels it. */
export const afterSleep = (
  fiber: AnyFiber,
  clock: Clock.Clock,
  delayMillis: number,
  task: () => void
): (() => void) => {
  let isCancelled = false
  const sleeper = Runtime.runFork(Runtime.make({ ...Runtime.defaultRuntime, fiberRefs: fiber.getFiberRefs() }))(
    Effect.map(clock.sleep(Duration.millis(delayMillis)), () => isCancelled || task()),
    { immediate: delayMillis > 0 }
  )
  return () => {
    isCancelled = true
    sleeper.unsafeInterruptAsFork(fiber.id())
  }
}
