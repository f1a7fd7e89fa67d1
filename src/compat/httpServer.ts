/**
 * What the server middleware needs of a request that `@effect/platform` keeps private: when its connection ends, and
 * how long its body took to arrive. `test/compat/httpServer.test.ts` names each assumption.
 */
import type { HttpServerRequest } from "@effect/platform/HttpServerRequest"
import type { HttpServerResponse } from "@effect/platform/HttpServerResponse"
import * as Effect from "effect/Effect"
import * as Option from "effect/Option"
import * as Predicate from "effect/Predicate"
import type { IncomingMessage, ServerResponse } from "node:http"
import { isUpgrade, watchHandshake } from "./httpHandler.js"
import { type CloseListener, type NodeSource, Upload, watchResponse } from "./httpConnection.js"

interface NodeRequest {
  readonly source: NodeSource
  /** Made on first use for a request to upgrade, and ended from the start if the upgrade has succeeded by then. */
  readonly resolvedResponse: ServerResponse
}

const asNode = (request: HttpServerRequest): NodeRequest | undefined =>
  Predicate.hasProperty(request.source, "httpVersionMajor") ? (request as unknown as NodeRequest) : undefined

const asWeb = ({ source }: HttpServerRequest): Request | undefined =>
  Predicate.hasProperty(source, "bodyUsed") ? (source as Request) : undefined

/** The socket is asked first, because `HttpMiddleware.xForwardedHeaders` lets the client write `remoteAddress`. */
export const peerAddress = (request: HttpServerRequest): string | undefined => {
  const { socket } = request.source as Partial<IncomingMessage>
  return socket === undefined ? Option.getOrUndefined(request.remoteAddress) : socket.remoteAddress
}

/** The path as the client sent it, whatever prefix a router has taken off. A Node request's comes with its query. */
export const pathOf = (request: HttpServerRequest): string => {
  const web = asWeb(request)
  return web === undefined ? (asNode(request)?.source.url ?? request.url) : new URL(web.url).pathname
}

/** `HttpServerResponse.setHeaders` copies the headers four times, which is too much to pay on every success. */
export const addHeaders = (response: HttpServerResponse, added: Record<string, string>): HttpServerResponse => {
  const copy = Object.assign(Object.create(Object.getPrototypeOf(response)), response)
  copy.headers = Object.assign(Object.create(Object.getPrototypeOf(response.headers)), response.headers, added)
  return copy
}

/** Whether the response goes to a web handler's host, which has no event for a body that it drops. */
export const isWebRequest = (request: HttpServerRequest): boolean => asWeb(request) !== undefined

/** Whether `watchConnection` will tell when the response has been sent. */
export const isNodeRequest = (request: HttpServerRequest): boolean => asNode(request) !== undefined

export interface ConnectionListener extends CloseListener {
  /** The handler has begun a WebSocket handshake. */
  onWebSocket(): void
}

/** How long a handler may go on after its WebSocket has closed. */
const WEBSOCKET_GRACE_MILLIS = 1000

/**
 * Reports the end of a request's connection. The platform misses it for a pipelined request, a reset HTTP/2 stream and
 * an upgrade that was refused or half closed.
 */
export const watchConnection = (request: HttpServerRequest, listener: ConnectionListener): void => {
  const node = asNode(request)
  if (node === undefined) {
    const signal = asWeb(request)?.signal
    if (signal?.aborted === true) listener.onClose(true)
    else signal?.addEventListener("abort", () => listener.onClose(true), { once: true })
  } else if (!isUpgrade(node) || node.source.socket.destroyed) {
    watchResponse(node.source, () => node.resolvedResponse, listener)
  } else watchUpgrade(node, listener)
}

/** `undefined` for a request without a body. */
export const watchUpload = (request: HttpServerRequest, now: () => number): Upload | undefined => {
  const node = asNode(request)
  if (node !== undefined) return Upload.ofNode(node.source, now)
  const web = asWeb(request)
  return web && Upload.ofWeb(web, now)
}

const watchUpgrade = (node: NodeRequest, listener: ConnectionListener): void => {
  const { socket } = node.source
  const refused = Effect.unsafeMakeLatch()
  // Node has taken its own listeners off the socket: a reset would crash the process, and a FIN would close nothing.
  socket.on("error", () => {})
  socket.once("end", () => node.resolvedResponse.writableEnded || socket.destroy())
  socket.once("close", () => {
    const response = node.resolvedResponse
    if (response.socket === null) setTimeout(() => listener.onClose(true), WEBSOCKET_GRACE_MILLIS).unref()
    else {
      refused.unsafeOpen()
      listener.onClose(!response.writableEnded)
    }
  })

  watchHandshake(node, () => listener.onWebSocket(), refused.await)
}

/**
 * Lets a request's fiber end once its connection has closed. The platform waits, uninterruptibly, for Node to say that
 * a response has been written, and Node never says so then. The fiber and the request's scope would stay for good.
 */
export const abandonResponse = (request: HttpServerRequest): void => {
  const node = asNode(request)
  if (node?.source.socket.destroyed !== true) return
  // Later, because the platform interrupts a request only if its own listener finds the response not ended.
  queueMicrotask(() => {
    const response = node.resolvedResponse
    // The platform skips a response that has been ended.
    if (!response.headersSent) return void response.end()
    // The callback of `end` is the last listener, and is gone if it has been called.
    const last = (node.source.stream ?? response).rawListeners("finish").at(-1)
    if (last !== undefined && "listener" in last) last()
  })
}

/** Cuts a response's connection, or its HTTP/2 stream, so that the client sees that the body is not whole. */
export const breakResponse = (request: HttpServerRequest): void =>
  void asNode(request)?.resolvedResponse.destroy(new Error("the server is shutting down"))
