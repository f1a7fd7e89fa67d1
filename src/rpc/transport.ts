/**
 * `RpcClientError` stands for every way in which a transport can fail. What happened is in its cause.
 */
import { isHttpClientError } from "@effect/platform/HttpClientError"
import * as Predicate from "effect/Predicate"
import { partsOf } from "../compat/httpParts.js"
import { transportErrorOf } from "../compat/rpc.js"
import { readRetryWaitMillis } from "../lib/retryAfter.js"
import { verdictOfResponse } from "../lib/status.js"
import { verdictOfClientError } from "../http/client/results.js"
import { getterOf } from "../transport/http-client/rules.js"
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
      didNotAct: watch?.wasDeclined(response)
    }
  }
  return { verdict: verdictOfClientError(cause), didNotAct: watch?.wasNotDelivered(cause) }
}
