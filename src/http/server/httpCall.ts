/**
 * One HTTP request on its way through a server's policy. Its permits come back when the handler ends, or for a
 * streamed response when the body or the connection does.
 */
import * as HttpApp from "@effect/platform/HttpApp"
import * as HttpRouter from "@effect/platform/HttpRouter"
import type { HttpServerRequest } from "@effect/platform/HttpServerRequest"
import * as HttpServerResponse from "@effect/platform/HttpServerResponse"
import * as Socket from "@effect/platform/Socket"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Option from "effect/Option"
import * as Scope from "effect/Scope"
import { interruptForClient } from "../../compat/httpHandler.js"
import { type Session, sessionOf, type Upload } from "../../compat/httpConnection.js"
import { interrupt, servicesOf } from "../../compat/fiber.js"
import {
  abandonResponse,
  breakResponse,
  type ConnectionListener,
  isNodeRequest,
  isWebRequest,
  watchConnection,
  watchUpload
} from "../../compat/httpServer.js"
import type { Call } from "../../kernel/call.js"
import { type CallContext, contextOf, liftDeadline } from "../../kernel/context.js"
import type { AnyFiber } from "../../kernel/time.js"
import { isInterruption, type Verdict } from "../../kernel/verdict.js"
import { isSlowUpload, unlessHeldUp } from "../../transport/http/ownVerdict.js"
import { errorsOf, type Incoming, ServerCall } from "../../transport/serverCall.js"
import { destroyBody, isStreamed, whenUnread, withinCall } from "./body.js"
import { verdictOfHandler } from "./verdict.js"

type AnyExit = Exit.Exit<unknown, unknown>
type Response = HttpServerResponse.HttpServerResponse

interface Streamed {
  readonly response: Response
  readonly context: CallContext
  readonly release: (exit?: AnyExit) => void
}

/** A socket's buffer takes this much at once. */
const SMALL_BODY_BYTES = 16_384

const isLarge = (exit: AnyExit): boolean =>
  exit._tag === "Success" &&
  HttpServerResponse.isServerResponse(exit.value) &&
  exit.value.body._tag !== "Empty" &&
  (exit.value.body.contentLength ?? 0) > SMALL_BODY_BYTES

const isInUninterruptibleRoute = (fiber: AnyFiber): boolean =>
  Option.exists(Context.getOption(servicesOf(fiber), HttpRouter.RouteContext), ({ route }) => route.uninterruptible)

export class HttpCall implements Incoming, ConnectionListener {
  readonly call: ServerCall
  readonly session: Session | undefined
  upload: Upload | undefined
  /** Set unless the handler is known to be interruptible. Outside a router, that shows only once a route has matched. */
  readonly isShielded: (() => boolean) | undefined

  readonly #request: HttpServerRequest
  /** The call of the same request in the middleware inside this one. */
  #inner: HttpCall | undefined
  /** What to interrupt when the client leaves: the middleware's fiber, and later the one that writes the body. */
  #fiber: AnyFiber
  #streamed: Streamed | undefined
  /** The call's result, while its response is being written. */
  #unsent: AnyExit | undefined
  #isWebSocket = false
  #hasFinished = false
  #hasClosed = false

  constructor(request: HttpServerRequest, fiber: AnyFiber, isInterruptible: boolean) {
    this.call = new ServerCall(this, contextOf(fiber))
    this.session = sessionOf(request.source)
    this.#request = request
    this.#fiber = fiber
    const around = this.call.outer?.incoming
    const outer = around instanceof HttpCall ? around : undefined
    if (outer !== undefined) outer.#inner = this
    this.isShielded = isInterruptible && outer?.isShielded === undefined ? undefined : () => this.#mustFinish()
    watchConnection(request, this)
  }

  onStart(view: Call): void {
    this.upload = watchUpload(this.#request, () => view.now())
  }

  onAnswer(exit: AnyExit, view: Call): void {
    const response = exit._tag === "Success" ? exit.value : undefined
    if (!HttpServerResponse.isServerResponse(response) || !isStreamed(response)) return
    if (this.#hasClosed || this.#request.method === "HEAD") return destroyBody(response)
    const open = view.keepOpen(response)
    const context = { ...contextOf(view.fiber!), deadline: undefined }
    this.#streamed = { response, context, release: (ended) => open.release(ended) }
    liftDeadline(view)
  }

  /** The middleware's last step, which gives the response to the platform. */
  finish<E>(exit: AnyExit, answer: Effect.Effect<Response, E>): Effect.Effect<Response, E> {
    // A drain waits until a slow client has been sent all of the body.
    const isSlowToSend = isLarge(exit) && this.#streamed === undefined && isNodeRequest(this.#request)
    if (isSlowToSend && !this.#hasClosed) this.#unsent = exit
    else this.call.end(exit)
    this.#hasFinished = true
    if (this.#hasClosed) abandonResponse(this.#request)
    if (this.#streamed === undefined) return answer

    const { context, release } = this.#streamed
    const ended = (end: AnyExit) => release(Exit.isSuccess(end) || isInterruption(end) ? undefined : end)
    const scope = Context.getOption(servicesOf(this.#fiber), Scope.Scope)
    if (Option.isNone(scope)) {
      release()
      return answer
    }
    const watchWriter = HttpApp.appendPreResponseHandler((request, response) =>
      Effect.withFiberRuntime<Response>((writer) => {
        this.#fiber = writer
        // A web handler that fails to make its `Response` never closes the scope.
        writer.addObserver((end) => Exit.isFailure(end) && ended(end))
        const within = withinCall(response, context)
        return Effect.succeed(isWebRequest(request) ? whenUnread(within, release) : within)
      })
    )
    const watchScope = Scope.addFinalizerExit(scope.value, (end) => Effect.sync(() => ended(end)))
    return Effect.zipRight(Effect.zipRight(watchScope, watchWriter), answer)
  }

  abort(): void {
    if (this.#streamed === undefined && this.#unsent === undefined) return interrupt(this.#fiber)
    // The platform ends an interrupted body as if it were whole.
    breakResponse(this.#request)
    this.onClose(true)
  }

  onWebSocket(): void {
    this.#isWebSocket = true
  }

  onClose(isEarly: boolean): void {
    this.#hasClosed = true
    if (this.#unsent !== undefined) this.call.end(this.#unsent)
    this.#unsent = undefined
    this.#streamed?.release()
    if (isEarly) interruptForClient(this.#fiber)
    if (isEarly && this.#streamed !== undefined) destroyBody(this.#streamed.response)
    if (this.#hasFinished) abandonResponse(this.#request)
  }

  verdictOf(exit: AnyExit): Verdict | undefined {
    if (this.#isWebSocket && errorsOf(exit).some(Socket.isSocketError)) return "ignore"
    return unlessHeldUp(verdictOfHandler(exit, servicesOf(this.#fiber)), exit, this)
  }

  isPacedByCaller(): boolean {
    return this.#isWebSocket || isSlowUpload(this.upload)
  }

  #mustFinish(): boolean {
    if (this.#inner !== undefined && this.#inner.#mustFinish()) return true
    const handler = this.call.view?.fiber
    return handler !== undefined && isInUninterruptibleRoute(handler)
  }
}
