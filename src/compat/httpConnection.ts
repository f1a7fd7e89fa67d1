/**
 * What any server middleware needs of a Node or web request: when its connection ends, and how long its body took to
 * arrive. `test/compat/httpServer.test.ts` names each assumption.
 */
import type { EventEmitter } from "node:events"
import type { IncomingMessage, ServerResponse } from "node:http"
import type { ServerHttp2Stream } from "node:http2"

export type NodeSource = IncomingMessage & { readonly stream?: ServerHttp2Stream }

/** An HTTP/2 session. `close` sends GOAWAY, and lets the open streams finish. */
export interface Session {
  close(): void
  once(event: "close", listener: () => void): unknown
}

/** The HTTP/2 session of a Node request. Any other value has none. */
export const sessionOf = (request: unknown): Session | undefined => (request as NodeSource | undefined)?.stream?.session

interface GrpcCall {
  readonly nextCall?: GrpcCall
  readonly stream?: ServerHttp2Stream
}

/** The session of a grpc-js server's request, behind any interceptors. `test/Drain.test.ts` fails if it moves. */
export const grpcSessionOf = (request: object): Session | undefined => {
  let { call } = request as { readonly call?: GrpcCall }
  while (call?.nextCall !== undefined) call = call.nextCall
  return call?.stream?.session
}

export interface CloseListener {
  /** The response is over, or can no longer be sent. `isEarly` says that the client left before its end. */
  onClose(isEarly: boolean): void
}

/** Reports the end of a response, a pipelined one and a reset HTTP/2 stream included. */
export const watchResponse = (request: NodeSource, responseOf: () => ServerResponse, listener: CloseListener): void => {
  const { socket, stream } = request
  if (socket.destroyed) listener.onClose(true)
  else if (stream !== undefined) stream.on("close", () => listener.onClose(stream.aborted || !stream.headersSent))
  else {
    const response = responseOf()
    // A response can stay in memory long after its end, so it lets go of the listener. `once` does that at more cost.
    let waiting: CloseListener | undefined = listener
    response.on("close", () => {
      const taken = waiting
      waiting = undefined
      taken?.onClose(!response.writableEnded)
    })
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

/** A shorter wait is the time that any body takes. */
const PROMPT_UPLOAD_MILLIS = 50

/** How much a handler has waited for its request's body. */
export class Upload {
  readonly #startedAt: number
  #waitedMillis = 0
  #waitingSince: number | undefined
  #isCancelled = false
  #nodeBody: IncomingMessage | undefined

  private constructor(private readonly now: () => number) {
    this.#startedAt = now()
  }

  /** `undefined` for a request without a body. */
  static ofNode(request: NodeSource, now: () => number): Upload | undefined {
    const { headers, stream } = request
    if (stream?.endAfterHeaders !== false && !("content-length" in headers || "transfer-encoding" in headers)) {
      return undefined
    }
    const upload = new Upload(now)
    upload.#watchNode(request)
    return upload
  }

  /** `undefined` for a request without a body. */
  static ofWeb(request: Request, now: () => number): Upload | undefined {
    // Asking for the body makes Hono's server build a whole `Request`.
    if (request.method === "GET" || request.method === "HEAD" || request.body == null) return undefined
    const upload = new Upload(now)
    upload.#watchWeb(request)
    return upload
  }

  /** Whether the handler has read all that has come, and has asked for more. */
  get isStalled(): boolean {
    return this.#waitingSince !== undefined && !this.#nodeBody?.readableLength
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
    this.#nodeBody = body
    body.on("end", () => this.#stop())
    body.on("newListener", (name) => {
      if ((name === "data" || name === "readable") && !body.readableEnded) this.#start()
    })
  }

  /** A read that fails or is cancelled stays a wait. */
  async #timed<A>(read: Promise<A>): Promise<A> {
    this.#start()
    const result = await read
    if (!this.#isCancelled) this.#stop()
    return result
  }

  /** The request keeps its own body, so that it locks, clones and can be sent on as it would unwatched. */
  #watchWeb(request: Request): void {
    for (const name of WHOLE_READS) around(request, name, (read: Promise<unknown>) => this.#timed(read))
    this.#watchStream(request.body!)
    around(request, "clone", (clone: Request) => {
      // Cloning gives the original a new stream too.
      this.#watchStream(request.body!)
      this.#watchWeb(clone)
      return clone
    })
  }

  #watchStream(stream: ReadableStream): ReadableStream {
    const timed = (read: Promise<unknown>) => this.#timed(read)
    const cancelled = (result: unknown) => ((this.#isCancelled = true), result)
    around(stream, "getReader", (reader: object) => around(around(reader, "read", timed), "cancel", cancelled))
    for (const name of ["values", Symbol.asyncIterator])
      around(stream, name, (each: object) => around(each, "next", timed))
    around(stream, "tee", (branches: Array<ReadableStream>) => branches.map((each) => this.#watchStream(each)))
    around(stream, "pipeTo", timed)
    return around(stream, "pipeThrough", (piped: ReadableStream) => this.#watchStream(piped))
  }
}

const WHOLE_READS = ["arrayBuffer", "blob", "bytes", "formData", "json", "text"]

/** Passes what one object's method returns through `change`, if it has that method. */
const around = <Target extends object, A>(
  target: Target,
  name: PropertyKey,
  change: (result: A) => unknown
): Target => {
  const method: unknown = Reflect.get(target, name)
  if (typeof method !== "function") return target
  const value = (...args: Array<unknown>) => change(method.apply(target, args))
  return Object.defineProperty(target, name, { value, configurable: true, writable: true })
}
