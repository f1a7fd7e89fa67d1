import type * as Clock from "effect/Clock"
import * as Effect from "effect/Effect"
import type * as TestClock from "effect/testing/TestClock"

export interface SteppedClock {
  readonly nextTimerAt: Effect.Effect<number>
  readonly moveTo: (atMillis: number) => Effect.Effect<void>
}

const isTestClock = (clock: Clock.Clock): clock is TestClock.TestClock => "adjust" in clock

export const steppedClockOf = (clock: Clock.Clock): SteppedClock | undefined => {
  if (!isTestClock(clock)) return undefined
  return {
    nextTimerAt: Effect.map(clock.adjust(0), () => clock.stateUnsafe().sleeps[0]?.[0] ?? Infinity),
    moveTo: (atMillis) => clock.setTime(Math.max(atMillis, clock.currentTimeMillisUnsafe()))
  }
}
