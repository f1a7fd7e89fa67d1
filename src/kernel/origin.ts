/**
 * Where in this process an error was made, and the cheap way to make one.
 */
import * as Cause from "effect/Cause"
import * as Predicate from "effect/Predicate"
import { processWide } from "../compat/fiber.js"

/** Where a call's time went. Attempts that ran at once count once in `workMillis`. */
export interface Spent {
  readonly attempts: number
  readonly workMillis: number
  readonly backoffMillis: number
  readonly waitingMillis: number
}

/** No schema encodes it, so a peer's error has none. */
export interface Origin {
  /** The call that made the error, when a call did. */
  readonly owner: object | undefined
  /** For a timeout: who set the deadline, and whether the cut counted against the dependency. */
  readonly deadlineOwner?: object
  readonly counts?: boolean
  /** For a timeout: whether a pause of this process explains it. */
  readonly wasPaused?: boolean
  /** The dependency's last error, which becomes the error's `cause`. */
  readonly cause?: unknown
  readonly spent?: Spent
}

const Origin: unique symbol = Symbol.for("effect-resilience/Origin")

/** The errors that users' stages refuse with. They are not marked directly, since one may be frozen. */
const refused = processWide("effect-resilience/Refused/v1", () => new WeakSet<object>())
export const REFUSED: Origin = { owner: undefined }

export const originOf = (error: unknown): Origin | undefined =>
  Predicate.isObject(error)
    ? ((error as { readonly [Origin]?: () => Origin })[Origin]?.() ??
      (refused.has(Cause.originalError(error)) ? REFUSED : undefined))
    : undefined

/** Makes any error a refusal of this process. A string or a number has no identity, and so cannot be marked. */
export const markRefused = (error: unknown): void => {
  if (Predicate.isObject(error)) refused.add(Cause.originalError(error))
}

/**
 * Makes an error of this process. It skips the constructor, whose stack capture and validation cost many times more
 * than the rest of a refusal, and refusals are most frequent when the process has least to spare.
 */
export const localError = <Fields, E extends Error>(
  type: { new (fields: Fields): E; readonly identifier: string; readonly prototype: E },
  fields: NoInfer<Fields>,
  origin: Origin = { owner: undefined }
): E => {
  const error = Object.assign(Object.create(type.prototype), fields)
  error._tag = type.identifier
  // Like the `cause` of any error it is not enumerable, and so is not encoded.
  if (origin.cause !== undefined && !("cause" in error)) {
    Object.defineProperty(error, "cause", { value: origin.cause, writable: true, configurable: true })
  }
  // A function that is not enumerable: printing or comparing the error does not reach the call behind it.
  return Object.defineProperty(error, Origin, { value: () => origin })
}
