/**
 * One web `Request` on its way through a policy. Every `Response` shows its body as a stream, so the body is read
 * ahead: one that has not ended by the event loop's next turn keeps its permits until it does.
 */
import * as Exit from "effect/Exit"
import { Upload } from "../compat/httpConnection.js"
import { ABANDONED, BodyBuffer } from "../transport/http-client/bodyBuffer.js"
import { pumpWeb, toWebStream } from "../transport/http-client/webBody.js"
import type { ProblemResponse } from "../transport/http/refusalResponse.js"
import { type AttemptContext, PromiseWork } from "./ambient.js"
import { type Admission, HandlerCall } from "./handlerCall.js"
import { onAbort } from "./signals.js"

type Handler = () => Response | PromiseLike<Response>

/** A host has no event for a body that it drops, so permits return after a whole period of this length without a read. */
const UNREAD_MILLIS = 30_000

/** What proxies log for a request whose client left. Nobody receives it. */
const CLIENT_LEFT = 499

/** Stands for the nothing that a handler on Bun returns once it has upgraded its connection. */
const UPGRADED = { status: 101 } as Response

const toResponse = ({ body, contentType, headers, status }: ProblemResponse, added?: object): Response =>
  new Response(body as BodyInit, { status, headers: { ...headers, ...added, "content-type": contentType } })

export class WebCall extends HandlerCall<Request> {
  #body: BodyBuffer | undefined
  #reads = 0

  constructor(
    admission: Admission<Request>,
    private readonly request: Request
  ) {
    super(admission)
  }

  async serve(handler: Handler): Promise<Response> {
    const { request } = this
    const work = new PromiseWork<Response>(request.signal)
    const admitted = this.admitted(
      request,
      work.attempt((context) => this.#handle(handler, context))
    )
    try {
      const response = await this.admission.bridge.run(admitted, request.signal, (exit) => work.end(exit))
      return response === UPGRADED ? (undefined as never) : this.#withHeaders(response)
    } catch (error) {
      this.#body?.fail(ABANDONED)
      const problem = this.responseTo(error)
      if (problem !== undefined) return toResponse(problem, this.headersFor(problem.status, problem.headers))
      if (request.signal.aborted) return new Response(null, { status: CLIENT_LEFT })
      throw error
    }
  }

  async #handle(handler: Handler, context: AttemptContext): Promise<Response> {
    const { request, view } = this
    if (view !== undefined) this.upload = Upload.ofWeb(request, () => view.now())
    const response = await handler()
    if (response?.body == null) return response ?? UPGRADED
    const body = (this.#body = new BodyBuffer())
    pumpWeb(response.body, body)
    if (context.isAborted) body.fail(ABANDONED)
    await new Promise<void>((resolve) => {
      const timer = setTimeout(resolve)
      body.onSettled(() => resolve(clearTimeout(timer)))
    })
    if (request.method === "HEAD") body.fail(ABANDONED)
    const leave = () => {
      body.fail(ABANDONED)
      context.abort()
    }
    if (body.isOpen) body.onSettled(onAbort(request.signal, leave))
    return response
  }

  /** Hono's default error handler sends this. */
  protected override membersFor(problem: ProblemResponse): object {
    return { status: problem.status, getResponse: () => toResponse(problem) }
  }

  protected override onAnswer(exit: Exit.Exit<unknown, unknown>): void {
    const { view } = this
    const body = this.#body
    if (!Exit.isSuccess(exit) || view === undefined || body === undefined || body.isWhole) return
    const open = view.keepOpen(exit.value)
    view.liftDeadline()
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

  override abort(): void {
    if (this.#body === undefined) super.abort()
    else this.#body.fail(ABANDONED)
  }

  #withHeaders(response: Response): Response {
    const body = this.#body
    const { headers, status, statusText } = response
    const added = this.headersFor(status, Object.fromEntries(headers))
    if (status < 200 || (added === undefined && body === undefined)) return response
    const all = new Headers(headers)
    for (const [name, value] of Object.entries(added ?? {})) all.set(name, value)
    return new Response(body === undefined ? null : this.#contentOf(body), { status, statusText, headers: all })
  }

  /** Bytes where it can be, so that the host can send their length. */
  #contentOf(body: BodyBuffer): BodyInit | null {
    if (body.isWhole) return body.bytes()
    return this.request.method === "HEAD" ? null : toWebStream(body, () => this.#reads++)
  }
}
