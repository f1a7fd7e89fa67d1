/**
 * What an HTTP response or a gRPC status says about the server that sent it.
 */
import { type GetHeader, readShouldRetry } from "./headers.js"
import { readQuotaWaitMillis, readRetryAfterMillis } from "./retryAfter.js"

type StatusVerdict = "success" | "transient" | "failure"

const transientStatuses: ReadonlySet<number> = new Set([
  408, // Request Timeout
  421, // Misdirected Request: another connection may reach the right server
  425, // Too Early: the same request passes once the TLS handshake is complete
  429, // Too Many Requests
  500,
  502,
  503,
  504,
  // A CDN could not get an answer from the origin: unreadable, refused, connect timed out, unreachable, timed out.
  520,
  521,
  522,
  523,
  524,
  529, // An API provider is overloaded
  // A proxy's read or connect timed out.
  598,
  599
])

export const verdictOfStatus = (status: number): StatusVerdict =>
  transientStatuses.has(status) ? "transient" : status >= 500 ? "failure" : "success"

/** Whether a response is a rate limit that names a wait. GitHub sends one as a 403. */
const isRateLimitWithWait = (status: number, get: GetHeader): boolean =>
  // Only the presence of a wait matters here, so any time will do.
  (status === 429 || status === 403) && (readRetryAfterMillis(get, 0) ?? readQuotaWaitMillis(get, 0)) !== undefined

export const verdictOfResponse = (status: number, get: GetHeader): StatusVerdict =>
  status >= 400 && (readShouldRetry(get) === true || isRateLimitWithWait(status, get))
    ? "transient"
    : verdictOfStatus(status)

/** By their definitions, a request that gets one of these has not been applied. */
const unappliedStatuses: ReadonlySet<number> = new Set([401, 421, 425])

/**
 * Whether the server says that it did not act on a request, which may then be sent again whatever its method. A 409 or
 * a replayed response says no such thing, whatever it advises: an earlier request with its idempotency key has acted.
 */
export const wasDeclined = (status: number, get: GetHeader): boolean =>
  status >= 400 &&
  status !== 409 &&
  get("idempotent-replayed") !== "true" &&
  (readShouldRetry(get) ?? (unappliedStatuses.has(status) || isRateLimitWithWait(status, get)))

const GRPC_RESOURCE_EXHAUSTED = 8

const transientGrpcCodes: ReadonlySet<number> = new Set([
  4, // DEADLINE_EXCEEDED
  GRPC_RESOURCE_EXHAUSTED,
  14 // UNAVAILABLE
])

const faultGrpcCodes: ReadonlySet<number> = new Set([
  1, // CANCELLED
  2, // UNKNOWN
  12, // UNIMPLEMENTED
  13, // INTERNAL
  15 // DATA_LOSS
])

export const MAX_GRPC_CODE = 16

/** How gRPC's implementations word a message, packed or unpacked, or metadata, that is over a size limit. */
const OVERSIZE =
  /larger than max|exceeds maximum size|(message|metadata).{0,40}(larger than|too large|size exceeds|exceeds.{0,40}size)/i

export const verdictOfGrpcCode = (code: number, details: string): StatusVerdict => {
  // The same code reports a message over the size limit, which no retry makes smaller.
  if (code === GRPC_RESOURCE_EXHAUSTED && OVERSIZE.test(details)) return "success"
  if (transientGrpcCodes.has(code)) return "transient"
  return faultGrpcCodes.has(code) || code < 0 || code > MAX_GRPC_CODE ? "failure" : "success"
}
