/**
 * HTTP's rules for a client: what an attempt sends, what its result says about the server, and whether the request may
 * be sent again. A wrong yes to that charges a card twice, so every doubt is a no. No client's types appear here.
 */
import type { Call } from "../../kernel/call.js"
import { causeChain, type Verdict } from "../../kernel/verdict.js"
import {
  ATTEMPT_HEADER,
  formatTimeout,
  type GetHeader,
  PRIORITY_HEADER,
  readShouldRetry,
  readTimeoutMillis,
  type TimeoutHeader
} from "../../lib/headers.js"
import { verdictOfStatus } from "../../lib/status.js"

export interface HeaderSettings {
  readonly timeoutHeader: TimeoutHeader | false
  readonly attemptHeader: boolean
  readonly priorityHeader: boolean
}

/** The headers that an attempt adds. A deadline header that the request already has can only shorten `sentMillis`. */
export const headersToSend = (
  { attemptHeader, priorityHeader, timeoutHeader }: HeaderSettings,
  call: Call,
  sentMillis: number,
  given: GetHeader
): Record<string, string> => {
  const headers: Record<string, string> = {}
  if (attemptHeader) headers[ATTEMPT_HEADER] = String(call.attempt)
  if (priorityHeader) headers[PRIORITY_HEADER] = call.priority
  if (timeoutHeader !== false && sentMillis !== Infinity) {
    const givenMillis = readTimeoutMillis((name) => (name === timeoutHeader ? given(name) : undefined))
    headers[timeoutHeader] = formatTimeout(timeoutHeader, Math.min(sentMillis, givenMillis ?? Infinity))
  }
  return headers
}

export const getterOf =
  ({ headers }: { readonly headers: Readonly<Record<string, string>> }): GetHeader =>
  (name) =>
    headers[name]

export const parseUrl = (url: string): URL | undefined => (URL.canParse(url) ? new URL(url) : undefined)

/** Moves a URL to a balancer's endpoint. The path stays a path, whatever it holds, so it cannot leave that origin. */
export const rebase = (target: string, baseUrl: string | URL): string => {
  const url = /^https?:\/\//i.test(target) ? parseUrl(target) : undefined
  const path = url === undefined ? target : url.pathname + url.search
  const base = String(baseUrl).replace(/\/$/, "")
  return /^($|[/?])/.test(path) ? base + path : `${base}/${path}`
}

export const verdictOfResponse = (status: number, get: GetHeader): Verdict =>
  status >= 400 && readShouldRetry(get) === true ? "transient" : verdictOfStatus(status)

/** Whether a status speaks of the one server that sent it, where a 429 speaks of the caller's quota. */
export const isOverload = (status: number): boolean => status === 503 || status === 529

/** Less than all of it, since each hop beyond the server keeps back a reserve. */
const SPENT_SHARE = 0.7

/** Whether a response only reports that the time which the attempt sent has run out. */
export const isOwnDeadline = (status: number, elapsedMillis: number, sentMillis: number): boolean =>
  status === 504 && elapsedMillis >= Math.floor(sentMillis) * SPENT_SHARE

/** How the clients report a connection that closed cleanly but too early. */
const truncationCodes: ReadonlySet<unknown> = new Set([
  "ERR_STREAM_PREMATURE_CLOSE",
  "HPE_INVALID_EOF_STATE",
  "UND_ERR_RES_CONTENT_LENGTH_MISMATCH"
])

export const isTruncation = (error: unknown): boolean =>
  causeChain(error).some((link) => truncationCodes.has(link.code))

export const idempotentMethods: ReadonlySet<string> = new Set(["GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"])

/** Takes a body as `fetch` does. Nothing tells a stream that starts afresh from a spent one, which sends 0 bytes. */
export const isReplayable = (body: unknown): boolean =>
  typeof body !== "object" ||
  body === null ||
  ArrayBuffer.isView(body) ||
  [ArrayBuffer, Blob, FormData, URLSearchParams].some((type) => body instanceof type)

/** Whether the server says that it did not act on a request, which may then be sent again whatever its method. */
export const wasDeclined = (status: number, get: GetHeader): boolean =>
  status >= 400 && (readShouldRetry(get) ?? (status === 421 || status === 425))

/** Whether a response to a request with an `Idempotency-Key` may mean that the key is in use, and is no stored answer. */
export const isKeyConflict = (status: number, get: GetHeader): boolean =>
  status === 409 && get("idempotent-replayed") !== "true"

/**
 * Tells a key in use from an ordinary conflict, by the start of the body, when no earlier attempt explains the 409. An
 * empty body may be about a key that the caller chose, but nobody else has one that was just generated.
 */
export const saysInProgress = (body: string, isGenerated: boolean): boolean =>
  body === "" ? !isGenerated : /in.?(progress|flight)|outstanding|(being|still) process|key.in.use/i.test(body)

/** Whether a body's start is worth judging. An event stream's comments and keep-alives are not, nor is half an event. */
export const hasFirstChunk = (text: string, get: GetHeader): boolean => {
  if (!/^text\/event-stream/i.test(get("content-type") ?? "")) return text !== ""
  const dataAt = text.search(/^data/m)
  return dataAt >= 0 && /\n\r?\n|\r\r/.test(text.slice(dataAt))
}

type ErrorLink = Readonly<Record<string, unknown>>

const unconnectedCodes: ReadonlySet<unknown> = new Set([
  "EAI_AGAIN",
  "ECONNREFUSED",
  "ENOTFOUND",
  "UND_ERR_CONNECT_TIMEOUT"
])

const isUnconnected = (link: ErrorLink): boolean =>
  link.syscall === "connect" ||
  unconnectedCodes.has(link.code) ||
  // Deno
  (typeof link.message === "string" && link.message.includes("client error (Connect)")) ||
  (link._tag === "TimedOut" && link.limit === "connect")

const isAboutAnotherHost = (link: ErrorLink, url: URL): boolean => {
  const port = Number(url.port === "" ? (url.protocol === "https:" ? 443 : 80) : url.port)
  const isAddress = /^[\d.]+$/.test(url.hostname)
  return (
    (link.port ?? port) !== port ||
    (link.hostname ?? url.hostname) !== url.hostname ||
    (isAddress && (link.address ?? url.hostname) !== url.hostname)
  )
}

/**
 * Whether an error shows that a connection to `target` could not be made. That proves a request unsent only if this was
 * its first connection: see `RedirectWatch`.
 */
export const failedToConnect = (error: unknown, target: string): boolean => {
  const chain = causeChain(error)
  const url = parseUrl(target)
  return chain.some(isUnconnected) && !(url !== undefined && chain.some((link) => isAboutAnotherHost(link, url)))
}
