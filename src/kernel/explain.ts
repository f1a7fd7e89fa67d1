/**
 * What a stage says of itself, so that a policy's worst case and its warnings can be worked out.
 */
import { showMillis } from "../lib/showMillis.js"

/** Settings that are valid, but do not do what their author most likely meant. */
export interface Warning {
  readonly code: string
  readonly message: string
}

/** What the other stages of a policy mean for one of them. A time without a bound is `Infinity`. */
export interface Surroundings {
  /** The shortest time limit outside it. */
  readonly deadlineMillis: number
  /** The longest that the stages inside it and the work can take. */
  readonly innerMillis: number
  /** The usual time after which an attempt that hangs is ended, by a stage inside it or by the client. */
  readonly attemptLimitMillis: number
}

/** The attempts that a stage adds to a call. */
export interface Repeats {
  /** The most for one call. */
  readonly most: number
  /** The most for each call over a long outage, at a high rate of calls. Default: `most`. */
  readonly sustained?: number | undefined
  /** Those that it allows each second however few the calls. Default: 0. */
  readonly floorPerSecond?: number | undefined
}

/** A stage leaves out what does not apply to it. */
export interface Effects {
  /** The longest that a call waits in it. Default: its `maxWaitMillis` setting, or 0. */
  readonly waitMillis?: number | undefined
  /** Whether that wait is meant to end at the deadline, so that a shorter deadline needs no warning. */
  readonly waitYields?: boolean | undefined
  /** Whether it makes the stages inside it refuse instead of waiting. */
  readonly forbidsWaiting?: boolean | undefined
  /** The time limit that it sets: as a rule, and at its longest. */
  readonly timeLimit?: { readonly usualMillis: number; readonly longestMillis: number } | undefined
  /** The longest that a call takes in it, if what is inside takes `innerMillis`. Default: that, after its wait. */
  readonly latencyMillis?: ((innerMillis: number, obeysRetryAfter: boolean) => number) | undefined
  readonly repeats?: ((around: Surroundings) => Repeats) | undefined
  readonly warnings?: ((around: Surroundings) => ReadonlyArray<Warning>) | undefined
}

export const warnIf = (holds: boolean, code: string, message: string): ReadonlyArray<Warning> =>
  holds ? [{ code, message }] : []

/** An infinite limit was switched off on purpose, and needs no warning. */
export const exceeds = (millis: number | undefined, boundMillis: number | undefined): boolean =>
  millis !== undefined && millis !== Infinity && millis > (boundMillis ?? Infinity)

/** A stage's own warnings, and that of a timeout that can never fire. */
export const warningsIn = (
  name: string,
  { timeLimit, warnings }: Effects,
  around: Surroundings
): ReadonlyArray<Warning> => [
  ...(warnings?.(around) ?? []),
  ...warnIf(
    name === "timeout" && exceeds(timeLimit?.usualMillis, around.deadlineMillis),
    "attempt-exceeds-overall",
    `The attempt timeout of ${showMillis(timeLimit?.usualMillis ?? 0)} exceeds the overall timeout of ` +
      `${showMillis(around.deadlineMillis)}, so it never fires. Lower it, or raise the overall timeout.`
  )
]

/** A product in which 0 × Infinity is 0. */
export const product = (a: number, b: number): number => (a === 0 || b === 0 ? 0 : a * b)
