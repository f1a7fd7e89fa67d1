/**
 * The lengths of a breaker's breaks, drawn from a `Schedule`. A circuit can trip in the middle of a read, so each step
 * runs at once, on the clock and the random numbers that the stage was built with.
 */
import * as Effect from "effect/Effect"
import * as Runtime from "effect/Runtime"
import type * as Schedule from "effect/Schedule"
import { stepSchedule } from "../../compat/schedule.js"

/** Where one circuit stands in a schedule. */
export interface Break {
  readonly schedule: Schedule.Schedule<unknown>
  readonly state: unknown
  readonly isLast: boolean
  /** `undefined` if the schedule has never given a delay. */
  readonly millis: number | undefined
}

/** The break after `last`. Once a schedule ends, dies or would have to wait, its last delay repeats. */
export type NextBreak = (schedule: Schedule.Schedule<unknown>, last: Break | undefined) => Break

export const makeNextBreak: Effect.Effect<NextBreak> = Effect.map(Effect.runtime(), (runtime) => (schedule, last) => {
  const from = last?.schedule === schedule ? last : { schedule, state: undefined, isLast: false, millis: undefined }
  if (from.isLast) return from
  const step = Effect.map(stepSchedule(schedule, undefined, from.state), ({ delayMillis: millis, state }): Break =>
    millis === undefined ? { ...from, isLast: true } : { schedule, state, isLast: false, millis }
  )
  const exit = Runtime.runSyncExit(runtime)(step)
  return exit._tag === "Success" && !Number.isNaN(exit.value.millis) ? exit.value : { ...from, isLast: true }
})
