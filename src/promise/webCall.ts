/**
 * One web `Request` on its way through a policy. A `Response` shows its body only as a stream, so the body is read
 * ahead: one that has not ended by the event loop's next turn keeps its permits until it does.
 */
import * as Exit from "effect/Exit"
import * as Predicate from "effect/Predicate"
import { type Content, contentOf, isBoundTo, plainHeadersOf } from "../compat/honoServer.js"
import { type CloseListener, sessionOf, Upload, watchResponse } from "../compat/httpConnection.js"
import { CUT } from "../compat/promise.js"
import type { Bindings } from "../compat/webHost.js"
import { within } from "../kernel/ambient.js"
import type { Call } from "../kernel/call.js"
import { liftDeadline } from "../kernel/context.js"
import { ABANDONED, BodyBuffer, type Fault } from "../transport/http-client/bodyBuffer.js"
import { pumpWeb, toWebStream } from "../transport/http-client/webBody.js"
import type { ProblemResponse } from "../transport/http/refusalResponse.js"
import { addedHeaders } from "../transport/http/retryHeaders.js"
import type { AttemptContext } from "./ambient.js"
import { rejectionOf } from "./bridge.js"
import { type Guard, HandlerCall, UNHANDLED_HEADER } from "./handlerCall.js"
import { withHeaders } from "./nodeResponse.js"
import { onAbort } from "./signals.js"
import { isHonoErrorPage, loggedByHono, watchHonoErrors } from "./frameworkErrors.js"

/** A host has no event for a body that it drops, so permits return after a whole period of this length without a read. */
const UNREAD_MILLIS = 30_000

/** What proxies log for a request whose client left. Nobody receives it. */
const CLIENT_LEFT = 499

/** Stands for the nothing that a handler on Bun returns once it has upgraded its connection. */
const UPGRADED = { status: 101 } as Response

/** The headers that describe a body, and so go when it is replaced. */
const BODY_HEADERS = ["content-encoding", "content-length", "etag", UNHANDLED_HEADER]

/** Taken once, so that a test's fake timers do not hold a response back. */
const { clearTimeout, setTimeout } = globalThis

const encoder = new TextEncoder()

/** A handler's body. Its stream's `pull` and `cancel` run as a part of the call, and so can settle its costs. */
class HandlerBody extends BodyBuffer {
  constructor(private readonly context: AttemptContext) {
    super()
  }

  /** Servers for Node and Bun also send a stream of strings. */
  override push(chunk: Uint8Array | string): void {
    super.push(typeof chunk === "string" ? encoder.encode(chunk) : chunk)
  }

  override onRoom(task: () => void): void {
    super.onRoom(() => within(this.context, task))
  }

  override fail(fault: Fault): void {
    within(this.context, () => super.fail(fault))
  }
}

export class WebCall extends HandlerCall<Request, Response> implements CloseListener {
  #context: AttemptContext | undefined
  /** The response's body, if it was in memory from the start. */
  #content: Content | undefined
  /** Any other body. */
  #body: BodyBuffer | undefined
  #reads = 0
  #isErrorPage = false
  /** Whether the call and the response's body have both ended. */
  #isOver = false

  constructor(
    guard: Guard<Request>,
    request: Request,
    private readonly run: () => Response | PromiseLike<Response>,
    private readonly bindings: Bindings | undefined
  ) {
    super(guard, request, sessionOf(bindings?.incoming))
  }

  serve(): Promise<Response> {
    const unlisten = this.#watchClient()
    const end = () => {
      this.#isOver = true
      unlisten?.()
    }
    return new Promise((resolve, reject) => {
      const respond = (exit: Exit.Exit<Response, unknown>) => {
        try {
          resolve(Exit.isSuccess(exit) && !this.#isErrorPage ? this.#withHeaders(exit.value) : this.#replace(exit))
        } catch (error) {
          reject(error)
        }
        if (this.#body === undefined) end()
        else this.#body.onSettled(end)
      }
      if (this.hasClientLeft) respond(CUT)
      else this.start(respond)
    })
  }

  #watchClient(): (() => void) | undefined {
    const { bindings, request } = this
    if (!isBoundTo(request, bindings)) return onAbort(request.signal, () => this.onClose(true))
    watchResponse(bindings.incoming, () => bindings.outgoing, this)
    return undefined
  }

  onClose(isEarly: boolean): void {
    if (!isEarly || this.#isOver) return
    this.hasClientLeft = true
    this.stop()
    this.#body?.fail(ABANDONED)
    this.#context?.abort(this.request.signal.reason)
  }

  protected handle(context: AttemptContext, view: Call): Response | Promise<Response> {
    this.#context = context
    this.upload = Upload.ofWeb(this.request, () => view.now())
    const result = this.run()
    const take = (response: Response | undefined) => (response == null ? UPGRADED : this.#take(response, context))
    return Predicate.isPromiseLike(result) ? Promise.resolve(result).then(take) : take(result)
  }

  #take(response: Response, context: AttemptContext): Response | Promise<Response> {
    const thrown = loggedByHono(this.call)
    const checked = () => {
      this.#isErrorPage =
        thrown !== undefined && isHonoErrorPage(response.status, this.#content ?? this.#body?.bytes())
          ? this.explain(thrown)
          : this.met !== undefined && response.headers.has(UNHANDLED_HEADER)
      return response
    }
    this.#content = contentOf(response)
    const stream = this.#content === undefined ? response.body : null
    return stream == null ? checked() : this.#readAhead(stream, context).then(checked)
  }

  async #readAhead(stream: ReadableStream<Uint8Array>, context: AttemptContext): Promise<void> {
    const body = (this.#body = new HandlerBody(context))
    pumpWeb(stream, body)
    if (context.isAborted) body.fail(ABANDONED)
    await new Promise<void>((resolve) => {
      const timer = setTimeout(resolve)
      body.onSettled(() => resolve(clearTimeout(timer)))
    })
    if (this.request.method === "HEAD") body.fail(ABANDONED)
  }

  /** The response to a call that failed, or whose handler gave Hono's error page. */
  async #replace(exit: Exit.Exit<Response, unknown>): Promise<Response> {
    this.#body?.fail(ABANDONED)
    const error = Exit.isSuccess(exit) ? this.met : rejectionOf(exit)
    const problem = await this.responseTo(error)
    if (problem !== undefined) return this.#toResponse(problem, Exit.isSuccess(exit) ? exit.value.headers : undefined)
    if (this.hasClientLeft) return new Response(null, { status: CLIENT_LEFT })
    throw error
  }

  /** Hono's default error handler sends this. */
  protected membersFor({ body, headers, status }: ProblemResponse): object {
    return { status, getResponse: () => new Response(body as BodyInit, { status, headers }) }
  }

  protected override onProblem(): void {
    watchHonoErrors()
  }

  onAnswer(exit: Exit.Exit<unknown, unknown>, view: Call): void {
    const body = this.#body
    if (!Exit.isSuccess(exit) || body === undefined || body.isWhole) return
    const open = view.keepOpen(exit.value)
    liftDeadline(view)
    body.onSettled(() => {
      const { fault } = body
      open.release(fault === undefined || fault.isOwn === true ? undefined : Exit.fail(fault.cause))
    })
    let readsBefore = 0
    const timer = setInterval(() => {
      if (body.hasUnread && this.#reads === readsBefore) open.release()
      readsBefore = this.#reads
    }, UNREAD_MILLIS)
    timer.unref?.()
    open.onRelease(() => clearInterval(timer))
  }

  abort(): void {
    if (this.#body === undefined) this.stop()
    else this.#body.fail(ABANDONED)
  }

  /** `earlier` are the headers of the error page that the problem replaces, such as those of CORS. */
  #toResponse({ body, cookies = [], headers, status }: ProblemResponse, earlier?: Headers): Response {
    const all = new Headers(earlier)
    for (const name of BODY_HEADERS) all.delete(name)
    const added = addedHeaders(this.call, status, (name) => headers[name])
    for (const [name, value] of Object.entries({ ...headers, ...added })) all.set(name, value)
    for (const cookie of cookies) all.append("set-cookie", cookie)
    return new Response(body.length === 0 ? null : (body as BodyInit), { status, headers: all })
  }

  #withHeaders(response: Response): Response {
    if (response === UPGRADED) return undefined as never
    const body = this.#body
    const { status } = response
    const added = addedHeaders(this.call, status, (name) => response.headers.get(name) ?? undefined)
    if (status < 200 || (added === undefined && body === undefined)) return response
    // The handler may give the same response to other requests, or one whose headers cannot be changed.
    const plain = this.#content !== undefined ? plainHeadersOf(response) : undefined
    if (plain !== undefined) {
      const headers = withHeaders(plain, added!) as HeadersInit
      return new Response(this.#content as BodyInit | null, { status, headers })
    }
    const copy =
      this.#content === undefined
        ? new Response(body && this.#contentOf(body), {
            status,
            statusText: response.statusText,
            headers: new Headers(response.headers)
          })
        : new Response(this.#content as BodyInit | null, response)
    for (const name in added) copy.headers.set(name, added[name]!)
    return copy
  }

  /** Bytes where it can be, so that the host can send their length. */
  #contentOf(body: BodyBuffer): BodyInit | null {
    if (body.isWhole) return body.bytes()
    return this.request.method === "HEAD" ? null : toWebStream(body, () => this.#reads++)
  }
}
