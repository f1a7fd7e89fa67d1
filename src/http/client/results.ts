/**
 * Finds in the platform's responses and errors what `rules.ts` asks about.
 */
import { isHttpClientError } from "@effect/platform/HttpClientError"
import * as HttpClientResponse from "@effect/platform/HttpClientResponse"
import type * as Exit from "effect/Exit"
import * as Predicate from "effect/Predicate"
import { partsOf } from "../../compat/httpParts.js"
import { errorOf, type Verdict } from "../../kernel/verdict.js"
import { isTruncation } from "../../transport/http-client/rules.js"

type AnyExit = Exit.Exit<unknown, unknown>
type Response = HttpClientResponse.HttpClientResponse

/** The response that a result carries, as its value or inside its error. */
export const responseOf = (exit: AnyExit): Response | undefined => {
  if (exit._tag === "Success") {
    return Predicate.hasProperty(exit.value, HttpClientResponse.TypeId) ? (exit.value as Response) : undefined
  }
  const error = errorOf(exit)
  return isHttpClientError(error) ? partsOf(error).response : undefined
}

/** The response, if the result is about its status rather than its body. */
export const answerOf = (exit: AnyExit): Response | undefined => {
  const error = errorOf(exit)
  return isHttpClientError(error) && partsOf(error).reason !== "StatusCode" ? undefined : responseOf(exit)
}

/** `undefined` leaves the error to the default, which knows the network's codes. */
export const verdictOfClientError = (error: unknown): Verdict | undefined => {
  if (!isHttpClientError(error)) return undefined
  // The request itself is at fault. Its body fails when a proxy's caller leaves in mid-upload.
  const { reason } = partsOf(error)
  if (reason === "Encode" || reason === "InvalidUrl") return "ignore"
  return isTruncation(error) ? "transient" : undefined
}
