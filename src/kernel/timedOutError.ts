/**
 * Makes `TimedOut` errors without importing their class, whose `Schema` would be over a third of a bundle that uses only
 * `Timeout`. Only a program that holds that class can tell it from the plain one here, and the class then takes its place.
 */
import * as Data from "effect/Data"
import type * as Duration from "effect/Duration"
import { format, timeSpent } from "./errorText.js"
import { localError, type Origin } from "./origin.js"

interface Fields {
  readonly policy: string
  readonly limit: "overall" | "attempt" | "inherited" | "connect" | "write" | "read"
  readonly duration: Duration.Duration
}

export const timedOutMessage = (error: Fields & { readonly _tag: string }): string => {
  const limit = error.limit === "inherited" ? "caller's deadline" : `${error.limit} timeout`
  return `${error.policy}: the ${limit} of ${format(error.duration)} ran out${timeSpent(error)}`
}

class PlainTimedOut extends Data.TaggedError("TimedOut")<Fields> {
  static readonly identifier: string = "TimedOut"

  override get message(): string {
    return timedOutMessage(this)
  }
}

let type = PlainTimedOut

export const useTimedOutClass = (withSchema: typeof PlainTimedOut): void => {
  type = withSchema
  // A bundler may load the class in a later chunk. The errors that were made before become its instances too.
  Object.setPrototypeOf(PlainTimedOut.prototype, withSchema.prototype)
}

export const makeTimedOut = (fields: Fields, origin?: Origin): PlainTimedOut => localError(type, fields, origin)

export const isTimedOut = (error: unknown): error is PlainTimedOut => error instanceof type
