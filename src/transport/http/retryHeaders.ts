/**
 * The headers that tell a caller whether and when to try again, for any HTTP server.
 */
import { type GetHeader, RETRY_AFTER_HEADER, RETRY_AFTER_MS_HEADER, SHOULD_RETRY_HEADER } from "../../lib/headers.js"
import type { ServerCall } from "../serverCall.js"
import { quotaHeaders, wholeSeconds } from "./rateLimitHeaders.js"

type Headers = Readonly<Record<string, string>>

/** An infinite wait forbids a retry. */
export const retryHeaders = (waitMillis: number): Headers =>
  waitMillis === Infinity
    ? { [SHOULD_RETRY_HEADER]: "false" }
    : { [RETRY_AFTER_HEADER]: `${wholeSeconds(waitMillis)}`, [RETRY_AFTER_MS_HEADER]: `${Math.ceil(waitMillis)}` }

/**
 * The headers to add to a response that is about to be sent. `header` reads those that it has. A middleware around this
 * one is told of the rate limits that were met here, and advertises them beside its own.
 */
export const addedHeaders = (call: ServerCall, status: number, header: GetHeader): Headers | undefined => {
  const advice = adviceHeaders(call, status, header)
  // HTTP/2 forbids the header, and has GOAWAY instead.
  const closes = call.requests?.isDraining === true && call.incoming.session === undefined
  return closes ? { ...advice, connection: "close" } : advice
}

const adviceHeaders = (call: ServerCall, status: number, header: GetHeader): Headers | undefined => {
  const { form } = call.settings
  const invitesRetry = status >= 500 || status === 408 || status === 429
  const forbidsRetry = invitesRetry && call.gaveUp && header(SHOULD_RETRY_HEADER) === undefined
  const noRetry = forbidsRetry ? retryHeaders(Infinity) : undefined
  const quotas = call.innerQuotas === undefined ? call.quotas : [...call.quotas, ...call.innerQuotas]
  if (form === false || quotas.length === 0) return noRetry
  if (call.outer !== undefined) call.outer.innerQuotas = [...(call.outer.innerQuotas ?? []), ...quotas]
  if (!invitesRetry) return quotaHeaders(form, quotas)

  // Whatever the wait is for, a retry would be refused until each spent limit has more.
  const askedMillis = Number(header(RETRY_AFTER_MS_HEADER) ?? Number(header(RETRY_AFTER_HEADER)) * 1000)
  const spent = form === "draft-10" ? quotas.filter(({ remaining }) => remaining < 1) : []
  const waitMillis = Math.max(askedMillis, ...spent.map((quota) => quota.moreAfterMillis))
  return {
    ...noRetry,
    ...(waitMillis > askedMillis ? retryHeaders(waitMillis) : undefined),
    ...quotaHeaders(form, quotas, status === 429 && waitMillis >= 0 ? waitMillis : Infinity)
  }
}
