/**
 * The headers that tell a caller whether and when to try again, for any HTTP server.
 */
import type * as Duration from "effect/Duration"
import type { Quota } from "../../kernel/call.js"
import { checkOf } from "../../kernel/options.js"
import { RETRY_AFTER_HEADER, RETRY_AFTER_MS_HEADER, SHOULD_RETRY_HEADER } from "../../lib/headers.js"
import { DEFAULT_WAIT_MILLIS } from "../server.js"
import { quotaHeaders, rateLimitForms, type RateLimitHeaders, wholeSeconds } from "./rateLimitHeaders.js"

type Headers = Readonly<Record<string, string>>

export interface HeaderOptions {
  /** The form of the headers that say how much of a rate limit is left, or `false` for none. Default: `"draft-10"`. */
  readonly rateLimitHeaders?: RateLimitHeaders | false | undefined
  /** The `Retry-After` of a 503 whose stage cannot tell when there will be room. 0 or more. Default: 1 second. */
  readonly retryAfter?: Duration.DurationInput | undefined
}

export const HEADER_OPTIONS: ReadonlyArray<keyof HeaderOptions> = ["rateLimitHeaders", "retryAfter"]

export interface HeaderSettings {
  readonly form: RateLimitHeaders | false
  readonly retryAfterMillis: number
}

export const headerSettings = (owner: string, options: HeaderOptions): HeaderSettings => ({
  form: checkOf(owner).oneOf("rateLimitHeaders", options.rateLimitHeaders ?? "draft-10", [...rateLimitForms, false]),
  retryAfterMillis: checkOf(owner).millis("retryAfter", options.retryAfter ?? DEFAULT_WAIT_MILLIS)
})

/** An infinite wait forbids a retry. */
export const retryHeaders = (waitMillis: number): Headers =>
  waitMillis === Infinity
    ? { [SHOULD_RETRY_HEADER]: "false" }
    : { [RETRY_AFTER_HEADER]: `${wholeSeconds(waitMillis)}`, [RETRY_AFTER_MS_HEADER]: `${Math.ceil(waitMillis)}` }

interface Response {
  readonly status: number
  readonly headers: Headers
}

interface Request {
  /** Whether a `Retry` in it gave up. */
  readonly gaveUp: boolean
  /** The rate limits that it met. */
  readonly quotas: ReadonlyArray<Quota>
  readonly isDraining?: boolean
}

/** The headers to add to a response. A draining server ends each connection with its response. */
export const addedHeaders = (
  response: Response,
  request: Request,
  form: RateLimitHeaders | false
): Headers | undefined =>
  request.isDraining === true
    ? { ...adviceHeaders(response, request, form), connection: "close" }
    : adviceHeaders(response, request, form)

const adviceHeaders = (
  { headers, status }: Response,
  { gaveUp, quotas }: Request,
  form: RateLimitHeaders | false
): Headers | undefined => {
  const invitesRetry = status >= 500 || status === 408 || status === 429
  const noRetry = gaveUp && invitesRetry && !(SHOULD_RETRY_HEADER in headers) ? retryHeaders(Infinity) : undefined
  if (form === false || quotas.length === 0) return noRetry
  if (!invitesRetry) return quotaHeaders(form, quotas)

  // Whatever the wait is for, a retry would be refused until each spent limit has more.
  const askedMillis = Number(headers[RETRY_AFTER_MS_HEADER] ?? Number(headers[RETRY_AFTER_HEADER]) * 1000)
  const spent = form === "draft-10" ? quotas.filter(({ remaining }) => remaining < 1) : []
  const waitMillis = Math.max(askedMillis, ...spent.map((quota) => quota.moreAfterMillis))
  return {
    ...noRetry,
    ...(waitMillis > askedMillis ? retryHeaders(waitMillis) : undefined),
    ...quotaHeaders(form, quotas, status === 429 && waitMillis >= 0 ? waitMillis : Infinity)
  }
}
