/**
 * One request on a `node:http` socket, and the phase that it is in. Writing and reading can overlap, since a server may
 * answer before it has the whole request.
 */
import * as Cookies from "@effect/platform/Cookies"
import * as Headers from "@effect/platform/Headers"
import { RequestError } from "@effect/platform/HttpClientError"
import type { HttpClientRequest } from "@effect/platform/HttpClientRequest"
import * as Cause from "effect/Cause"
import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import * as FiberId from "effect/FiberId"
import * as Option from "effect/Option"
import type * as Stream from "effect/Stream"
import type * as Http from "node:http"
import type { Socket } from "node:net"
import { TLSSocket } from "node:tls"
import { interrupt } from "../../compat/fiber.js"
import { ABANDONED, BodyBuffer, type Fault, fieldsOf, truncation } from "../../transport/http-client/bodyBuffer.js"
import { pumpNode } from "../../transport/http-client/nodeBody.js"
import { BufferedResponse } from "../../http/client/response.js"
import type { Restore } from "../../kernel/call.js"
import type { TimedOut } from "../../kernel/errors.js"
import { type AnyFiber, timeOf } from "../../kernel/time.js"
import type { Payload } from "./payload.js"
import { Upload } from "./upload.js"
import { PhaseTimer } from "./phaseTimer.js"

export type Phase = "connect" | "write" | "read" | "overall"

export interface Plan {
  readonly request: HttpClientRequest
  readonly payload: Payload
  readonly signal: AbortSignal
  readonly limitsMillis: Readonly<Record<Phase, number>>
  /** Counts a timeout, and makes its error. */
  readonly timedOut: (phase: Phase, limitMillis: number) => TimedOut
}

class Transfer {
  readonly #body = new BodyBuffer()
  readonly #timers: Readonly<Record<Phase, PhaseTimer>>
  readonly #upload: Upload
  /** A body's stream is left untouched until there is a connection to send it on. */
  readonly #connected = Effect.unsafeMakeLatch(false)
  /** Dropped once it is taken, so that the socket does not keep a forgotten response alive. */
  #answered: Deferred.Deferred<BufferedResponse, RequestError> | undefined = Deferred.unsafeMake(FiberId.none)
  #incoming: Http.IncomingMessage | undefined
  #socket: Socket | undefined
  #uploader: AnyFiber | undefined
  #writing: "open" | "finished" | "stopped" = "open"
  #isOver = false

  constructor(
    private readonly outgoing: Http.ClientRequest,
    private readonly plan: Plan,
    fiber: AnyFiber
  ) {
    const timer = (phase: Phase) =>
      new PhaseTimer(plan.limitsMillis[phase], timeOf(fiber), fiber, () => this.#expire(phase))
    this.#timers = { connect: timer("connect"), write: timer("write"), read: timer("read"), overall: timer("overall") }
    this.#upload = new Upload(outgoing, this.#timers.write)
    this.#timers.overall.restart()
    outgoing.on("socket", (socket) => this.#connect(socket))
    outgoing.on("finish", () => this.#stopWriting("finished"))
    outgoing.on("response", (incoming) => this.#receive(incoming))
    outgoing.on("error", (cause) => this.#lose({ cause }))
    outgoing.on("close", () => this.#isOver || this.#lose(truncation()))
    plan.signal.addEventListener("abort", this.#abandon)
    this.#body.onSettled((isWhole) => (isWhole ? this.#endIfDone() : this.#abandon()))
  }

  readonly #abandon = (): void => this.#fail(ABANDONED)

  /** Yields the response as soon as its headers are in. It is called at once, and its effect runs uninterruptibly. */
  start(restore: Restore): Effect.Effect<BufferedResponse, RequestError> {
    const { content, length } = this.plan.payload
    const response = Effect.onInterrupt(restore(Deferred.await(this.#answered!)), () => Effect.sync(this.#abandon))
    if (this.plan.signal.aborted) this.#abandon()
    return content instanceof Uint8Array ? response : Effect.zipRight(this.#forkUpload(content, length), response)
  }

  #forkUpload(content: Stream.Stream<Uint8Array, unknown>, length: number | undefined): Effect.Effect<void> {
    const upload = Effect.catchAllCause(this.#connected.whenOpen(this.#upload.stream(content, length)), (cause) =>
      Effect.sync(() => this.#writing === "open" && this.#fail({ cause: Cause.squash(cause) }, "Encode"))
    )
    return Effect.map(Effect.forkDaemon(Effect.interruptible(upload)), (uploader) => {
      this.#uploader = uploader
      if (this.#writing !== "open") interrupt(uploader)
    })
  }

  /** The wait for a place in the pool comes before this, and is no phase of the peer's. */
  #connect(socket: Socket): void {
    if (this.#isOver) return
    this.#socket = socket
    const begin = () => {
      if (this.#isOver) return
      this.#timers.connect.stop()
      socket.prependListener("data", this.#watchReading)
      const { content } = this.plan.payload
      if (content instanceof Uint8Array) this.#upload.end(content)
      else this.#connected.unsafeOpen()
    }
    const isSecure = socket instanceof TLSSocket
    if (!socket.connecting && !(isSecure && socket.getFinished() === undefined)) return begin()
    this.#timers.connect.restart()
    socket.once(isSecure ? "secureConnect" : "connect", begin)
  }

  /** The peer owes us bytes only once it has the request, and while we have room for them. */
  readonly #watchReading = (): void => {
    const isOwed = this.#writing !== "open" && this.#body.isOpen && !this.#body.isFull
    if (isOwed && !this.#isOver) this.#timers.read.restart()
    else this.#timers.read.stop()
  }

  #stopWriting(how: "finished" | "stopped"): void {
    if (this.#writing !== "open") return
    this.#writing = how
    this.#upload.stop()
    if (this.#uploader !== undefined) interrupt(this.#uploader)
    this.#watchReading()
    this.#endIfDone()
  }

  #receive(incoming: Http.IncomingMessage): void {
    const body = this.#body
    const status = incoming.statusCode!
    pumpNode(incoming, body, this.#watchReading)
    this.#incoming = incoming
    // The retry of a misdirected request needs another connection.
    if (status === 421) this.outgoing.shouldKeepAlive = false
    // A server that has refused the request may never read the rest of it.
    if (status >= 300 && !this.outgoing.writableEnded) this.#stopWriting("stopped")
    const head = {
      request: this.plan.request,
      status,
      headers: Headers.fromInput(incoming.headers),
      remoteAddress: Option.fromNullable(incoming.socket.remoteAddress),
      get cookies() {
        return Cookies.fromSetCookie(incoming.headers["set-cookie"] ?? [])
      }
    }
    this.#answer(Effect.succeed(new BufferedResponse(head, body)))
  }

  #answer(result: Effect.Effect<BufferedResponse, RequestError>): void {
    const answered = this.#answered
    this.#answered = undefined
    if (answered !== undefined) Deferred.unsafeDone(answered, result)
  }

  #expire(phase: Phase): void {
    const cause = this.plan.timedOut(phase, this.plan.limitsMillis[phase])
    this.#fail({ cause, description: cause.message })
  }

  /** The connection is gone, which does no harm to a response that has arrived in full. */
  #lose(fault: Fault): void {
    if (this.#incoming?.complete === true) this.#stopWriting("stopped")
    else this.#fail(fault)
  }

  #fail(fault: Fault, reason: "Transport" | "Encode" = "Transport"): void {
    if (this.#isOver) return
    this.#end()
    this.outgoing.destroy()
    this.#body.fail(fault)
    if (this.#answered === undefined) return
    this.#answer(Effect.fail(new RequestError({ request: this.plan.request, reason, ...fieldsOf(fault) })))
  }

  #endIfDone(): void {
    if (this.#isOver || this.#body.isOpen || this.#writing === "open") return
    this.#end()
    if (this.#writing === "stopped") this.outgoing.destroy()
  }

  #end(): void {
    this.#isOver = true
    this.#stopWriting("stopped")
    for (const timer of Object.values(this.#timers)) timer.stop()
    this.#socket?.off("data", this.#watchReading)
    this.plan.signal.removeEventListener("abort", this.#abandon)
  }
}

/** `open` starts the request, and may throw for a header or a URL that Node refuses. */
export const transfer = (open: () => Http.ClientRequest, plan: Plan): Effect.Effect<BufferedResponse, RequestError> =>
  Effect.uninterruptibleMask((restore) =>
    Effect.withFiberRuntime<BufferedResponse, RequestError>((fiber) => {
      try {
        return new Transfer(open(), plan, fiber).start(restore)
      } catch (cause) {
        return Effect.fail(new RequestError({ request: plan.request, reason: "Encode", cause }))
      }
    })
  )
