/**
 * A policy reads a response's body as it arrives, to see it stall or end. The caller gets a second response over that
 * body, of the same class and with the same fields.
 */
import * as Predicate from "effect/Predicate"
import { BodyBuffer } from "../transport/http-client/bodyBuffer.js"
import { pumpNode, type Readable } from "../transport/http-client/nodeBody.js"
import type { Received } from "../transport/http-client/receive.js"
import { classOf } from "../transport/http-client/rules.js"
import { pumpWeb, toWebStream, webErrorFor } from "../transport/http-client/webBody.js"
import { onAbort } from "./signals.js"

export interface FetchResponse extends Received {
  /** How the body came. A body of no known kind, such as a test double's, stays where it is. */
  readonly kind: "bytes" | "web" | "node" | undefined
}

const isByteStream = (stream: ReadableStream): boolean => {
  try {
    stream.getReader({ mode: "byob" }).releaseLock()
    return true
  } catch {
    return false
  }
}

const nodeStreams = () => globalThis.process?.getBuiltinModule?.("node:stream")

const kindOf = (source: Response): FetchResponse["kind"] => {
  const { body, bodyUsed } = source
  if (bodyUsed || classOf(source) !== "Response") return undefined
  if (Predicate.hasProperty(body, "getReader")) return body.locked ? undefined : isByteStream(body) ? "bytes" : "web"
  // node-fetch
  return Predicate.hasProperty(body, "isPaused") && nodeStreams() !== undefined ? "node" : undefined
}

/** Starts to read a response's body. */
export const receive = (source: Response): FetchResponse => {
  const body = new BodyBuffer()
  const kind = kindOf(source)
  if (kind === undefined) body.end()
  else if (kind === "node") pumpNode(source.body as unknown as Readable, body)
  else pumpWeb(source.body!, body)
  const headers = Predicate.isIterable(source.headers) ? Object.fromEntries(source.headers) : {}
  return { status: source.status, headers, body, kind, errorFor: webErrorFor }
}

/** A constructor takes some of these fields in another form, and the others not at all. */
const withFieldsOf = (source: Response, response: Response): Response => {
  const clone = response.clone.bind(response)
  const { headers, ok, redirected, status, statusText, type, url } = source
  const fields = { headers, ok, redirected, status, statusText, type, url, clone: () => withFieldsOf(source, clone()) }
  for (const [name, value] of Object.entries(fields)) {
    Object.defineProperty(response, name, { value, configurable: true, writable: true })
  }
  // What a wrapper has added, and node-fetch's limit on the size. An added method would read the source's body.
  const added = Object.entries(source).filter(([, value]) => typeof value !== "function")
  return Object.assign(response, Object.fromEntries(added))
}

/** Nothing but the caller may hold the result: a body that is dropped unread is freed when it is collected. */
export const forCaller = (
  source: Response,
  { body, kind }: FetchResponse,
  signal: AbortSignal | undefined
): Response => {
  if (kind === undefined) return source
  if (signal !== undefined) body.onSettled(onAbort(signal, () => body.fail({ cause: signal.reason, isOwn: true })))
  // An abort also fails the read of a body that has already arrived.
  const onRead = () => {
    if (signal?.aborted === true) throw signal.reason
  }
  const stream = toWebStream(body, onRead, kind === "bytes")
  const given = kind === "node" ? nodeStreams()!.Readable.fromWeb(stream as never) : stream
  // The constructor refuses some statuses that a server can send.
  const init = { status: Math.min(source.status, 599), headers: source.headers }
  return withFieldsOf(source, new (source.constructor as typeof Response)(given as ReadableStream, init))
}
