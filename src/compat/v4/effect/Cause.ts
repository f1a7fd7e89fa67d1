import * as Cause from "effect/Cause"

export * from "effect/Cause"
export {
  combine as sequential,
  findErrorOption as failureOption,
  hasDies as isDie,
  hasFails as isFailure,
  hasInterrupts as isInterrupted,
  hasInterruptsOnly as isInterruptedOnly,
  isNoSuchElementError as isNoSuchElementException
} from "effect/Cause"
/** Effect 4 does not wrap an error that is raised under a span. */
export { identity as originalError } from "effect/Function"

export const failures = <E>(cause: Cause.Cause<E>): ReadonlyArray<E> =>
  cause.reasons.filter(Cause.isFailReason).map(({ error }) => error)

export const defects = (cause: Cause.Cause<unknown>): ReadonlyArray<unknown> =>
  cause.reasons.filter(Cause.isDieReason).map(({ defect }) => defect)

export const stripFailures = (cause: Cause.Cause<unknown>): Cause.Cause<never> =>
  Cause.fromReasons(cause.reasons.filter((reason) => reason._tag !== "Fail"))

export class InterruptedException extends Error {
  readonly _tag = "InterruptedException"
  override readonly name = this._tag
}
