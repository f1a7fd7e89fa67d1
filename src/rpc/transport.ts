/**
 * `RpcClientError` stands for every way in which a transport can fail. What happened is in its cause.
 */
import { isHttpClientError } from "@effect/platform/HttpClientError"
import * as Predicate from "effect/Predicate"
import { readRetryWaitMillis } from "../lib/retryAfter.js"
import { neverLeft } from "../http/client/repeat.js"
import { verdictOfAnswer, verdictOfClientError } from "../http/client/results.js"
import type { Advice } from "../transport/client.js"

export const adviceOnTransport = (error: unknown, wallMillis: number): Advice => {
  const cause = Predicate.isTagged(error, "RpcClientError") && "cause" in error ? error.cause : undefined
  if (Predicate.isTagged(cause, "SocketError")) return { verdict: "transient" }
  if (!isHttpClientError(cause)) return {}
  // A proxy or an HTTP middleware answered in the server's place.
  if (cause._tag === "ResponseError" && cause.response.status >= 400) {
    return {
      verdict: verdictOfAnswer(cause.response),
      retryAfterMillis: readRetryWaitMillis((name) => cause.response.headers[name], wallMillis)
    }
  }
  return { verdict: verdictOfClientError(cause), neverStarted: neverLeft(cause, cause.request.url) }
}
