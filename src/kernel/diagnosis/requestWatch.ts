/**
 * A refused connection or a 429 speaks for one request. A client may have sent another before it, followed a redirect
 * or made a retry of its own, and few say so in their error: Stripe's resends after a reset even with retries off.
 * Node publishes the requests of `fetch`, undici and `node:http` on diagnostics channels, so they are watched here.
 *
 * A write counts in the attempt whose async context it is made in. A client's queue can lose that context, so writes
 * are also numbered as they begin. If one may have acted, and a request that begins afterwards is declined by the same
 * origin, then an attempt that spans both has no proof. The two may be other calls', which is the safe side.
 */
import type { GetHeader } from "../../lib/headers.js"
import { RecentMap } from "../../lib/recentMap.js"
import { wasDeclined } from "../../lib/status.js"
import { ambient, linkFibers } from "../ambient.js"
import type { Call } from "../call.js"
import { beginRequest, type EndRequest, numbers, requestsBy } from "./attemptRequests.js"
import { causeChain } from "./chain.js"
import { provesNotDone } from "./diagnose.js"
import type { Http2Stream } from "./http2Watch.js"
import { httpSockets, noteSpawned, watchSockets } from "./socketWatch.js"

interface Request {
  readonly method: string
  /** undici's */
  readonly origin?: unknown
  readonly upgrade?: unknown
  readonly body?: unknown
  readonly contentLength?: number | null
  /** `node:http`'s */
  readonly protocol?: string
  readonly chunkedEncoding?: boolean
  readonly writableEnded?: boolean
  readonly listenerCount?: (event: string) => number
  readonly getHeader?: (name: string) => unknown
}

/** undici gives names and values in turn. */
type Headers = ReadonlyArray<unknown> | Readonly<Record<string, unknown>>

interface Response {
  readonly statusCode: number
  readonly headers: Headers
  /** `node:http`'s */
  readonly complete?: boolean
  readonly once?: (event: "close", listener: () => void) => void
}

interface Message {
  readonly request: Request
  readonly response: Response
  readonly error: unknown
  readonly socket: object
}

interface Begun {
  readonly origin: string
  /** The number of the last write at its origin that may have acted before it began, or 0. */
  readonly after: number
  /** Its own number if it is a write. A read hands on `after`, for a chain of redirects. */
  readonly write: number
  readonly isUpload: boolean
  readonly isRead: boolean
  /** For a write that may have waited for a connection: the number of the last end before it. Otherwise 0. */
  readonly waited: number
  /** For a request that an attempt made. */
  readonly endInAttempt: EndRequest | undefined
}

const MAX_ORIGINS = 1000
const READ = /^(GET|HEAD|OPTIONS)$/

let isWatching = false
let isLinked = false
let lastEnd = 0
/** The number of the last write that failed or was redirected, and may have acted. */
let lastWrite = 0
/** The same by origin, which for a redirect is that of its target. */
const lastWrites = /* @__PURE__ */ new RecentMap<string, number>(MAX_ORIGINS)
/** The last of those writes that was followed by a declined request, or was itself a declined upload. */
let lastFollowedWrite = 0
const begun = new WeakMap<Request, Begun>()
const watchedErrors = new WeakSet<object>()

const originOf = (url: unknown, base?: string): string =>
  URL.canParse(String(url), base) ? new URL(String(url), base).origin : ""

/** Whether its body is piped or of unknown length. A rerun could find that spent, and upload nothing in its place. */
const isStreamed = (request: Request): boolean => {
  if (request.listenerCount === undefined) {
    return request.contentLength === null && Symbol.asyncIterator in Object(request.body)
  }
  const isOpenEnded = request.writableEnded === false && request.getHeader?.("content-length") === undefined
  return isOpenEnded || request.chunkedEncoding === true || request.listenerCount("unpipe") > 0
}

const begin = (request: Request): Begun => {
  const origin = originOf(request.origin ?? `${request.protocol}//${String(request.getHeader?.("host"))}`)
  const after = lastWrites.get(origin) ?? 0
  const isRead = READ.test(request.method)
  const attempt = ambient().call
  const [write, isUpload] = isRead ? [after, false] : [++numbers.last, isStreamed(request)]
  // An attempt that has made no request has opened no connection, so its first request is its own.
  const isOwn = attempt !== undefined && requestsBy(attempt) === undefined
  const mayHaveWaited = !isRead && request.origin !== undefined && !isOwn
  const waited = mayHaveWaited ? lastEnd : 0
  const state = {
    origin,
    after,
    write,
    isUpload,
    isRead,
    waited,
    endInAttempt: attempt && beginRequest(attempt, !isRead)
  }
  begun.set(request, state)
  return state
}

const end = (request: Request, wasUnapplied: boolean, status?: number, location?: string): void => {
  const { after, endInAttempt, isUpload, origin, write } = begun.get(request) ?? begin(request)
  endInAttempt?.(wasUnapplied && !isUpload, status)
  if (wasUnapplied) {
    // A piped request begins in the async context of its source, so only its number ties it to its attempt.
    lastFollowedWrite = Math.max(lastFollowedWrite, isUpload ? write : after)
    if (!isUpload) return
  }
  const next = location === undefined ? origin : originOf(location, origin)
  const last = Math.max(write, lastWrites.get(next) ?? 0)
  lastWrite = Math.max(lastWrite, write)
  lastWrites.set(next, last)
}

const getterOf =
  (headers: Headers): GetHeader =>
  (name) => {
    const value = Array.isArray(headers)
      ? headers.find((_, index) => index % 2 === 1 && String(headers[index - 1]).toLowerCase() === name)
      : (headers as Readonly<Record<string, unknown>>)[name]
    return (value as string | Uint8Array | undefined)?.toString()
  }

const onResponse = ({ request, response }: Pick<Message, "request" | "response">): void => {
  const [status, get] = [response.statusCode, getterOf(response.headers)]
  const [wasUnapplied, state] = [wasDeclined(status, get), begun.get(request)]
  if (!wasUnapplied && state?.isRead === false) {
    numbers.answered = Math.max(numbers.answered, state.write)
    numbers.waited = Math.max(numbers.waited, state.waited)
  }
  if (status >= 300) return end(request, wasUnapplied, status, status < 400 ? get("location") : undefined)
  if (status >= 200) state?.endInAttempt?.(false, status)
  // Unlike undici, `node:http` publishes no error for a body that is cut off.
  if (!READ.test(request.method)) response.once?.("close", () => response.complete === true || end(request, false))
}

const onError = ({ error, request }: Pick<Message, "error" | "request">): void => {
  if (error instanceof Error) watchedErrors.add(error)
  end(request, provesNotDone(error))
}

const onHttp2Request = (stream: Http2Stream): void => {
  const { ":authority": host, ":method": method, ":scheme": scheme } = stream.sentHeaders
  const request = { method: String(method), protocol: `${String(scheme)}:`, getHeader: () => host }
  const state = begin(request)
  let isAnswered = false
  const noteUpload = () => begun.set(request, { ...state, isUpload: true })
  stream.once("pipe", noteUpload)
  queueMicrotask(() => stream.writableEnded || "content-length" in stream.sentHeaders || noteUpload())
  stream.once("response", (headers) => {
    isAnswered = true
    onResponse({ request, response: { statusCode: Number(headers[":status"]), headers } })
  })
  stream.once("close", () => (isAnswered && !stream.errored) || onError({ error: stream.errored, request }))
}

/** Only Node shows requests, from 20.16. */
export const canWatch = (): boolean =>
  Boolean(globalThis.process?.versions?.undici) && typeof process.getBuiltinModule === "function"

/** Subscribes once, for the life of the process. */
export const watchLaterRequests = (): void => {
  if (isWatching || !canWatch()) return
  isWatching = true
  const channels = process.getBuiltinModule("diagnostics_channel")
  const on = (names: ReadonlyArray<string>, listener: (message: Message) => unknown) => {
    for (const name of names) channels.subscribe(name, (message) => listener(message as Message))
  }
  on(["undici:request:create", "http.client.request.start"], ({ request }) => begun.has(request) || begin(request))
  on(["undici:client:sendHeaders"], ({ request, socket }) => httpSockets[request.upgrade ? "delete" : "add"](socket))
  on(["child_process", "worker_threads"], noteSpawned)
  on(["undici:request:headers", "http.client.response.finish"], onResponse)
  on(["undici:request:error", "http.client.request.error"], onError)
  on(["undici:request:trailers", "undici:request:error"], () => (lastEnd = ++numbers.last))
}

/**
 * Watches sockets, and has the promises of Effect code carry their attempt's context, from now on, if this call may come
 * to need a proof. That slows every promise on Node 20, so it waits for such a call. A transport sees its own requests, and
 * promise code has its context already. Call this before the attempt's fiber starts.
 */
export const followWritesOf = (call: Call): void => {
  if (isLinked || !isWatching || call.repeatable !== undefined || call.state.time.host === undefined) return
  const { transport } = call.facts
  if (transport?.didNotAct === undefined) watchSockets(onHttp2Request)
  if (transport !== undefined) return
  isLinked = true
  linkFibers()
}

/** Whether a request was declined after a write, numbered above `since`, that may have acted. */
export const followedWrite = (since: number): boolean => lastFollowedWrite > since

/** Whether the requests behind an error were watched, and no write above `since` has failed in a way that may have acted. */
export const wereAllDeclined = (error: unknown, since: number): boolean =>
  lastWrite <= since && causeChain(error).some((link) => watchedErrors.has(link))
