/**
 * What the server middleware needs of a request that `@effect/platform` keeps private: when its connection ends, and
 * how long its body took to arrive. `test/compat/httpServer.test.ts` names each assumption.
 */
import type { HttpServerRequest } from "@effect/platform/HttpServerRequest"
import type { HttpServerResponse } from "@effect/platform/HttpServerResponse"
import * as Socket from "@effect/platform/Socket"
import * as Effect from "effect/Effect"
import * as Option from "effect/Option"
import * as Predicate from "effect/Predicate"
import type { EventEmitter } from "node:events"
import type { IncomingMessage, ServerResponse } from "node:http"
import type { ServerHttp2Stream } from "node:http2"

interface NodeRequest {
  readonly source: IncomingMessage & { readonly stream?: ServerHttp2Stream }
  /** Made on first use for a request to upgrade, and ended from the start if the upgrade has succeeded by then. */
  readonly resolvedResponse: ServerResponse
  upgradeEffect: HttpServerRequest["upgrade"] | undefined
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

/** `HttpServerResponse.setHeaders` copies the headers four times, which is too much to pay on every success. */
export const addHeaders = (response: HttpServerResponse, added: Record<string, string>): HttpServerResponse => {
  const copy = Object.assign(Object.create(Object.getPrototypeOf(response)), response)
  copy.headers = Object.assign(Object.create(Object.getPrototypeOf(response.headers)), response.headers, added)
  return copy
}

/** Whether the response goes to a web handler's host, which has no event for a body that it drops. */
export const isWebRequest = (request: HttpServerRequest): boolean => asWeb(request) !== undefined

const formFaults: ReadonlySet<unknown> = new Set([
  "InvalidBoundary",
  "BadHeaders",
  "InvalidDisposition",
  "ReachedLimit",
  "EndNotReached"
])

/**
 * Whether an error is the multipart parser's. The platform calls it internal if it comes inside a file, and lets Node
 * throw it as the `context` of an unhandled error if the boundary is missing.
 */
export const isBadForm = (error: Readonly<Record<string, unknown>>): boolean =>
  formFaults.has(error._tag) || (Predicate.isRecord(error.context) && formFaults.has(error.context._tag))

export interface ConnectionListener {
  /** The response is over, or can no longer be sent. `isEarly` says that the client left before its end. */
  onClose(isEarly: boolean): void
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
    return
  }
  const { socket, stream } = node.source
  if (socket.destroyed) listener.onClose(true)
  else if (node.upgradeEffect !== undefined) watchUpgrade(node, node.upgradeEffect, listener)
  else if (stream !== undefined) stream.on("close", () => listener.onClose(stream.aborted || !stream.headersSent))
  else {
    const response = node.resolvedResponse
    response.on("close", () => listener.onClose(!response.writableEnded))
    if (response.socket === null) closeWithSocket(response, socket)
  }
}

/** The responses that wait for an earlier one on the same socket. One listener serves them all. */
const pipelined = new WeakMap<EventEmitter, Set<ServerResponse>>()

/** Node closes only the response that is being written when a socket closes. */
const closeWithSocket = (response: ServerResponse, socket: EventEmitter): void => {
  const waiting = pipelined.get(socket) ?? new Set()
  if (!pipelined.has(socket)) socket.once("close", () => waiting.forEach((each) => each.emit("close")))
  pipelined.set(socket, waiting.add(response))
  response.once("socket", () => waiting.delete(response))
  setImmediate(() => waiting.size <= MAX_PIPELINED && keepReading(socket as ParsedSocket))
}

/** With more responses waiting than this, Node's guard against a flood of requests is left to work. */
const MAX_PIPELINED = 32

interface ParsedSocket extends EventEmitter {
  _paused?: boolean
  readonly parser?: { resume(): void } | null
  resume(): void
}

/** Node stops reading a socket when a request arrives behind unsent responses, and then cannot see it close. */
const keepReading = (socket: ParsedSocket): void => {
  if (socket["_paused"] !== true) return
  socket["_paused"] = false
  socket.parser?.resume()
  socket.resume()
}

const watchUpgrade = (node: NodeRequest, upgrade: HttpServerRequest["upgrade"], listener: ConnectionListener): void => {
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

  // The platform waits for a handshake uninterruptibly, and is never told of one that fails. That wait is left behind.
  const failure = Effect.flatMap(refused.await, () =>
    Effect.fail(new Socket.SocketGenericError({ reason: "Open", cause: "the WebSocket handshake failed" }))
  )
  const unlessRefused = <E, R>(run: Effect.Effect<void, E, R>) =>
    Effect.suspend(() => {
      listener.onWebSocket()
      return Effect.raceFirst(Effect.interruptible(Effect.disconnect(run)), Effect.interruptible(failure))
    })
  node.upgradeEffect = Effect.map(upgrade, (webSocket): Socket.Socket => ({
    ...webSocket,
    run: (handler, options) => unlessRefused(webSocket.run(handler, options)),
    runRaw: (handler, options) => unlessRefused(webSocket.runRaw(handler, options))
  }))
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

/** A shorter wait is the time that any body takes. */
const PROMPT_UPLOAD_MILLIS = 50

/** How much a handler has waited for its request's body. */
export class Upload {
  readonly #startedAt: number
  #waitedMillis = 0
  #waitingSince: number | undefined
  #isBuffered = (): boolean => false

  private constructor(private readonly now: () => number) {
    this.#startedAt = now()
  }

  /** `undefined` for a request without a body. */
  static watch(request: HttpServerRequest, now: () => number): Upload | undefined {
    const node = asNode(request)?.source
    const web = asWeb(request)
    const hasBody =
      node === undefined
        ? web?.body != null
        : node.stream?.endAfterHeaders === false ||
          "content-length" in node.headers ||
          "transfer-encoding" in node.headers
    if (!hasBody) return undefined
    const upload = new Upload(now)
    if (node === undefined) upload.#watchWeb(web!)
    else upload.#watchNode(node)
    return upload
  }

  /** Whether the handler has read all that has come, and has asked for more. */
  get isStalled(): boolean {
    return this.#waitingSince !== undefined && !this.#isBuffered()
  }

  /** Whether the waits that have ended make up more than half of the handler's time so far. */
  get tookMostOfTheTime(): boolean {
    return this.#waitedMillis > Math.max(PROMPT_UPLOAD_MILLIS, (this.now() - this.#startedAt) / 2)
  }

  #start(): void {
    this.#waitingSince ??= this.now()
  }

  #stop(): void {
    if (this.#waitingSince !== undefined) this.#waitedMillis += this.now() - this.#waitingSince
    this.#waitingSince = undefined
  }

  #watchNode(body: IncomingMessage): void {
    this.#isBuffered = () => body.readableLength > 0
    body.on("end", () => this.#stop())
    body.on("newListener", (name) => {
      if ((name === "data" || name === "readable") && !body.readableEnded) this.#start()
    })
  }

  /** The platform reads a web request through these three members. A read that fails or is cancelled stays a wait. */
  #watchWeb(request: Request): void {
    const timed = async <A>(read: Promise<A>): Promise<A> => {
      this.#start()
      const result = await read
      if (!isCancelled) this.#stop()
      return result
    }
    const source = request.body!
    const [text, arrayBuffer] = [request.text.bind(request), request.arrayBuffer.bind(request)]
    let isCancelled = false
    let reader: ReadableStreamDefaultReader<Uint8Array> | undefined
    const body = new ReadableStream<Uint8Array>(
      {
        pull: async (controller) => {
          const { done, value } = await timed((reader ??= source.getReader()).read())
          if (done) controller.close()
          else controller.enqueue(value)
        },
        cancel: (reason) => {
          isCancelled = true
          return (reader ?? source).cancel(reason)
        }
      },
      { highWaterMark: 0 }
    )
    Object.defineProperties(request, {
      body: { value: body, configurable: true },
      text: { value: () => timed(text()), configurable: true },
      arrayBuffer: { value: () => timed(arrayBuffer()), configurable: true }
    })
  }
}
