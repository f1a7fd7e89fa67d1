/**
 * What the result of an HTTP attempt says about the server, and about trying again.
 */
import { isHttpClientError } from "@effect/platform/HttpClientError"
import * as HttpClientResponse from "@effect/platform/HttpClientResponse"
import type * as Exit from "effect/Exit"
import * as Predicate from "effect/Predicate"
import { readShouldRetry } from "../../lib/headers.js"
import { causeChain, errorOf, type Verdict, verdictOfStatus } from "../../kernel/verdict.js"

type AnyExit = Exit.Exit<unknown, unknown>
type Response = HttpClientResponse.HttpClientResponse

/** The response that a result carries, as its value or inside its error. */
export const responseOf = (exit: AnyExit): Response | undefined => {
  if (exit._tag === "Success") {
    return Predicate.hasProperty(exit.value, HttpClientResponse.TypeId) ? (exit.value as Response) : undefined
  }
  const error = errorOf(exit)
  return isHttpClientError(error) && error._tag === "ResponseError" ? error.response : undefined
}

/** The response, if the result is about its status rather than its body. */
export const answerOf = (exit: AnyExit): Response | undefined => {
  const error = errorOf(exit)
  return isHttpClientError(error) && error.reason !== "StatusCode" ? undefined : responseOf(exit)
}

export const verdictOfAnswer = ({ headers, status }: Response): Verdict =>
  status >= 400 && readShouldRetry((name) => headers[name]) === true ? "transient" : verdictOfStatus(status)

/** How the clients report a connection that closed cleanly but too early. */
const cutCodes: ReadonlySet<unknown> = new Set([
  "ERR_STREAM_PREMATURE_CLOSE",
  "HPE_INVALID_EOF_STATE",
  "UND_ERR_RES_CONTENT_LENGTH_MISMATCH"
])

/** `undefined` leaves the error to the default, which knows the network's codes. */
export const verdictOfClientError = (error: unknown): Verdict | undefined => {
  if (!isHttpClientError(error)) return undefined
  // The request's own body failed, as it does when a proxy's caller leaves in mid-upload.
  if (error.reason === "Encode") return "ignore"
  return causeChain(error).some((link) => cutCodes.has(link.code)) ? "transient" : undefined
}
