/**
 * One request of a `node:http` server on its way through a policy. A handler there returns nothing, so the call is
 * answered when the response's headers are written, and released when the response ends.
 */
import * as Exit from "effect/Exit"
import type { IncomingMessage, OutgoingHttpHeaders, ServerResponse } from "node:http"
import { Upload, watchResponse } from "../compat/httpConnection.js"
import { isProblem, type ProblemResponse } from "../transport/http/refusalResponse.js"
import type { OpenResult } from "../kernel/openResult.js"
import { type AttemptContext, PromiseWork, within } from "./ambient.js"
import { rejectionOf } from "./bridge.js"
import { type Admission, type Answer, HandlerCall } from "./handlerCall.js"

type Method = (...args: Array<unknown>) => unknown
type Methods = Record<"writeHead" | "write" | "end" | "destroy", Method>

/** A default error handler copies an error's `headers`. This one shows that it did, and is never sent. */
const UNHANDLED_HEADER = "x-unhandled-problem"

const SERVER_ERROR: ProblemResponse = { status: 500, headers: {}, contentType: "text/plain", body: new Uint8Array() }

const setters = ["setHeader", "setHeaders", "appendHeader", "removeHeader", "flushHeaders"]

/** The headers among the arguments of `writeHead`, which may be an object, a list of pairs or a flat list. */
const pairsOf = (given: unknown): ReadonlyArray<readonly [string, string]> => {
  if (!Array.isArray(given)) return typeof given === "object" && given !== null ? Object.entries(given) : []
  return Array.isArray(given[0]) ? given : given.flatMap((name, at) => (at % 2 === 0 ? [[name, given[at + 1]]] : []))
}

export class NodeCall<Request> extends HandlerCall<Request> {
  readonly #left = new AbortController()
  /** The response as the middleware found it. */
  readonly #original: Methods
  readonly #earlierHeaders: OutgoingHttpHeaders
  #answer: ((answer: Answer) => void) | undefined
  #context: AttemptContext | undefined
  #problem: ProblemResponse | undefined
  #open: OpenResult | undefined
  /** Set once the response is over, to a failure if the handler destroyed it. */
  #ended: Exit.Exit<void, unknown> | undefined
  #isReplaced = false
  #hasCallEnded = false

  /** Fastify keeps headers in its `reply` until they are sent. */
  constructor(
    admission: Admission<Request>,
    private readonly request: IncomingMessage,
    private readonly response: ServerResponse,
    reply: { getHeaders(): object } = response
  ) {
    super(admission)
    const { destroy, end, write, writeHead } = response as unknown as Methods
    this.#original = { destroy, end, write, writeHead }
    this.#earlierHeaders = reply.getHeaders() as OutgoingHttpHeaders
  }

  serve(request: Request, next: (error?: Error) => unknown): void {
    watchResponse(this.request, () => this.response, this)
    const work = new PromiseWork<Answer>()
    const handler = work.attempt((context) => this.#handle(context, next))
    this.admission.bridge.start(this.admitted(request, handler), this.#left.signal, (exit) => {
      work.end(exit)
      this.#hasCallEnded = true
      if (Exit.isSuccess(exit) || this.#left.signal.aborted) return
      const error = rejectionOf(exit)
      const problem = this.responseTo(error)
      if (problem !== undefined) this.#replace(problem)
      // A `next` that takes no error would run the handler outside the policy.
      else if (this.hasStarted || next.length === 0) this.#fail(error)
      else work.inCaller(() => next(error as Error))
    })
  }

  #handle(context: AttemptContext, next: () => unknown): Promise<Answer> {
    const { request, view } = this
    this.#context = context
    if (view !== undefined) this.upload = Upload.ofNode(request, () => view.now())
    // A request's events otherwise come in the async context of its socket.
    const emit = request.emit.bind(request) as (...args: Array<unknown>) => boolean
    request.emit = (...args: Array<unknown>) => within(context, () => emit(...args))
    this.#intercept()
    return new Promise((resolve, reject) => {
      this.#answer = resolve
      // Only a bare handler throws, or returns a promise. If it has answered, there is no call left to fail.
      const fail = (error: unknown) => (this.response.headersSent ? this.#fail(error) : reject(error))
      new Promise((settle) => settle(next())).catch(fail)
    })
  }

  #intercept(): void {
    const { response } = this
    const methods = response as unknown as Methods
    const { destroy, end, write, writeHead } = this.#original
    methods.writeHead = (...args) => {
      const status = args[0] as number
      const given = pairsOf(args[2] ?? args[1]).map(([name, value]) => [name.toLowerCase(), value])
      const headers = { ...response.getHeaders(), ...Object.fromEntries(given) }
      if (this.#dropsWrite(UNHANDLED_HEADER in headers)) return response
      const added = Object.entries(this.#headersFor(status, headers) ?? {})
      for (const [name, value] of added) response.setHeader(name, value)
      writeHead.apply(response, args)
      this.#answer!({ status })
      return response
    }
    methods.write = (...args) => !this.#dropsWrite() && write.apply(response, args)
    methods.end = (...args) => {
      if (!this.#dropsWrite()) end.apply(response, args)
      else if (typeof args.at(-1) === "function") queueMicrotask(args.at(-1) as () => void)
      this.#answer!({ status: response.statusCode })
      this.#end(Exit.void)
      return response
    }
    methods.destroy = (error) => {
      if (this.#isReplaced) return response
      if (!this.request.socket.destroyed) {
        this.#answer!(SERVER_ERROR)
        this.#end(Exit.fail(error))
      }
      return destroy.call(response, error)
    }
  }

  /** The response is sent before the call hears of it. */
  #headersFor(status: number, headers: Readonly<Record<string, string>>) {
    this.gaveUp ||= !this.#hasCallEnded && this.view?.state.gaveUp === true
    return this.headersFor(status, headers)
  }

  protected override membersFor(problem: ProblemResponse): object {
    this.#problem = problem
    return { status: problem.status, headers: { ...problem.headers, [UNHANDLED_HEADER]: "true" } }
  }

  /** Whether a problem has been sent in place of what the handler writes. */
  #dropsWrite(isUnhandled = this.response.hasHeader(UNHANDLED_HEADER)): boolean {
    if (isUnhandled && this.#problem !== undefined) this.#replace(this.#problem)
    return this.#isReplaced
  }

  protected override onAnswer(exit: Exit.Exit<unknown, unknown>): void {
    if (!Exit.isSuccess(exit) || this.#ended === Exit.void) return
    this.#open = this.view?.keepOpen(exit.value)
    this.view?.liftDeadline()
    if (this.#ended !== undefined) this.#open?.release(this.#ended)
  }

  override abort(): void {
    this.#original.destroy.call(this.response)
  }

  onClose(isEarly: boolean): void {
    this.#end(Exit.void)
    if (!isEarly) return
    this.#left.abort()
    this.#context?.abort()
  }

  #end(exit: Exit.Exit<void, unknown>): void {
    this.#ended ??= exit
    this.#open?.release(this.#ended)
  }

  /** There is no framework to hand the error to. */
  #fail(error: unknown): void {
    if (!this.#isReplaced || !isProblem(error)) console.error(error)
    if (!this.response.headersSent) this.#replace(SERVER_ERROR)
    else if (!this.response.writableEnded) this.response.destroy()
    this.#answer?.(SERVER_ERROR)
  }

  /** Sends a problem in place of the handler's response, whose later writes do nothing. */
  #replace({ body, contentType, headers, status }: ProblemResponse): void {
    const { response } = this
    if (response.headersSent) return
    for (const name of response.getHeaderNames()) response.removeHeader(name)
    const all = {
      ...this.#earlierHeaders,
      ...headers,
      ...this.#headersFor(status, headers),
      "content-type": contentType,
      "content-length": body.length
    }
    // Express closes the socket if a handler fails after a response has been sent, so no other request may be on it.
    const mayFailLater = this.hasStarted && this.#hasCallEnded && this.request.httpVersionMajor === 1
    this.#original.writeHead.call(response, status, mayFailLater ? { ...all, connection: "close" } : all)
    this.#original.end.call(response, body)
    this.#isReplaced = true
    const ignore = () => response
    Object.assign(response, Object.fromEntries(setters.map((name) => [name, ignore])))
  }
}
