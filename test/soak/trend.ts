/**
 * Tells a leak from noise, in samples that were each taken at the same point of a repeating cycle.
 */
import { Effect, Schedule } from "effect"

export interface Trend {
  readonly early: number
  readonly late: number
  readonly isGrowing: boolean
}

/** One for each third. */
export const LEAST_SAMPLES = 3

const median = (values: ReadonlyArray<number>): number => {
  const sorted = values.toSorted((a, b) => a - b)
  return (sorted[Math.floor((sorted.length - 1) / 2)]! + sorted[Math.floor(sorted.length / 2)]!) / 2
}

/**
 * Compares the medians of the middle and the last third. The first third is left out, since code is still being
 * compiled and pools are still filling.
 */
export const trendOf = (samples: ReadonlyArray<number>, slack: number): Trend => {
  if (samples.length < LEAST_SAMPLES) throw new RangeError(`A trend needs ${LEAST_SAMPLES} samples`)
  const third = Math.floor(samples.length / 3)
  const early = median(samples.slice(-2 * third, -third))
  const late = median(samples.slice(-third))
  return { early, late, isGrowing: !(late - early <= slack) }
}

/** Whether it comes to hold within five seconds. With a schedule, `repeat` yields a count, so it is asked once more. */
export const settles = (holds: Effect.Effect<boolean>): Effect.Effect<boolean> =>
  Effect.zipRight(Effect.repeat(holds, { until: (isSo) => isSo, schedule: Schedule.spaced(50), times: 100 }), holds)
