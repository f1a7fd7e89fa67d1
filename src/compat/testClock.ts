/**
 * Stepping Effect 3's `TestClock` from one timer to the next. `test/compat/virtualFibers.test.ts` names what is assumed.
 */
import type * as Clock from "effect/Clock"
import * as Effect from "effect/Effect"
import type * as TestClock from "effect/TestClock"

export interface SteppedClock {
  /** Waits until every fiber is waiting, and yields when the next sleeper is due, or `Infinity`. */
  readonly nextTimerAt: Effect.Effect<number>
  readonly moveTo: (atMillis: number) => Effect.Effect<void>
}

const isTestClock = (clock: Clock.Clock): clock is TestClock.TestClock => "adjust" in clock

/** It is `undefined` for any clock but a `TestClock`. */
export const steppedClockOf = (clock: Clock.Clock): SteppedClock | undefined => {
  if (!isTestClock(clock)) return undefined
  return {
    nextTimerAt: Effect.map(Effect.zipRight(clock.adjust(0), clock.sleeps), (sleeps) =>
      [...sleeps].reduce((soonest, at) => Math.min(soonest, at), Infinity)
    ),
    moveTo: (atMillis) => clock.setTime(Math.max(atMillis, clock.unsafeCurrentTimeMillis()))
  }
}
