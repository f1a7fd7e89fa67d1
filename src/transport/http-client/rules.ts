/**
 * HTTP's rules for a client: what a result says about the server, and whether the request may be sent again. A request
 * that is sent again by mistake can charge a card twice, so in doubt it is not. No client's types appear here.
 */
import { isAboutAnotherHost } from "../../kernel/diagnosis/proof.js"
import { causeChain, provesNotDone } from "../../kernel/verdict.js"
import type { GetHeader } from "../../lib/headers.js"

export const getterOf =
  ({ headers }: { readonly headers: Readonly<Record<string, string>> }): GetHeader =>
  (name) =>
    headers[name]

export const parseUrl = (url: string): URL | undefined => (URL.canParse(url) ? new URL(url) : undefined)

/** The host of a request's URL, with its port unless that is the scheme's own. */
export const hostOf = ({ url }: { readonly url: string }): string | undefined => parseUrl(url)?.host

/** Moves a URL to a balancer's endpoint. The path stays a path, whatever it holds, so it cannot leave that origin. */
export const rebase = (target: string, baseUrl: string | URL): string => {
  const url = /^https?:\/\//i.test(target) ? parseUrl(target) : undefined
  const path = url === undefined ? target : url.pathname + url.search
  const base = String(baseUrl).replace(/\/$/, "")
  return /^($|[/?])/.test(path) ? base + path : `${base}/${path}`
}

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

export const readMethods: ReadonlySet<string> = new Set(["GET", "HEAD", "OPTIONS", "TRACE"])

export const idempotentMethods: ReadonlySet<string> = new Set([...readMethods, "PUT", "DELETE"])

/** The name of a value's class. Unlike `instanceof`, it also knows the classes of undici, node-fetch and other realms. */
export const classOf = (value: unknown): string => Object.prototype.toString.call(value).slice("[object ".length, -1)

const replayableClasses: ReadonlySet<string> = new Set(["ArrayBuffer", "Blob", "File", "FormData", "URLSearchParams"])

/** Whether a body that `fetch` takes can be sent twice. A stream cannot: once it is spent, it sends 0 bytes. */
export const isReplayable = (body: unknown): boolean =>
  typeof body !== "object" ||
  body === null ||
  ArrayBuffer.isView(body) ||
  // The `FormData` of the form-data package is a stream.
  (replayableClasses.has(classOf(body)) && !("pipe" in body))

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

/**
 * Whether an error shows that `target` took no request: it could not be reached, or it refused the stream. That is proof
 * only if no redirect came first: see `RedirectWatch`.
 */
export const wasUndelivered = (error: unknown, target: string): boolean => {
  const url = parseUrl(target)
  return provesNotDone(error) && !(url !== undefined && causeChain(error).some((link) => isAboutAnotherHost(link, url)))
}
