/**
 * `RpcClientError` stands for every way in which a transport can fail. What happened is in its cause.
 */
import { isHttpClientError } from "@effect/platform/HttpClientError"
import * as Predicate from "effect/Predicate"
import { partsOf } from "../compat/httpParts.js"
import { transportErrorOf } from "../compat/rpc.js"
import { readRetryWaitMillis } from "../lib/retryAfter.js"
import { getterOf, verdictOfClientError } from "../http/client/results.js"
import { verdictOfResponse } from "../transport/http-client/rules.js"
import type { SendWatch } from "../http/client/sendWatch.js"
import type { Advice } from "../transport/client.js"

export const adviceOnTransport = (error: unknown, wallMillis: number, watch: SendWatch | undefined): Advice => {
  const cause = transportErrorOf(error)
  if (Predicate.isTagged(cause, "SocketError")) return { verdict: "transient" }
  if (!isHttpClientError(cause)) return {}
  // A proxy or an HTTP middleware answered in the server's place.
  const { response } = partsOf(cause)
  if (response !== undefined && response.status >= 400) {
    return {
      verdict: verdictOfResponse(response.status, getterOf(response)),
      retryAfterMillis: readRetryWaitMillis(getterOf(response), wallMillis),
      neverStarted: watch?.wasDeclined(response)
    }
  }
  return { verdict: verdictOfClientError(cause), neverStarted: watch?.neverConnected(cause) }
}
