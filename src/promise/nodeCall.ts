/**
 * One request of a `node:http` server on its way through a policy. A handler there returns nothing, so the call is
 * answered when the response's headers are written, and released when the response ends.
 */
import * as Exit from "effect/Exit"
import * as Predicate from "effect/Predicate"
import type { IncomingMessage, OutgoingHttpHeaders, ServerResponse } from "node:http"
import { type CloseListener, sessionOf, Upload, watchResponse } from "../compat/httpConnection.js"
import { within } from "../kernel/ambient.js"
import type { Call } from "../kernel/call.js"
import { liftDeadline } from "../kernel/context.js"
import type { OpenResult } from "../kernel/openResult.js"
import type { ProblemResponse } from "../transport/http/refusalResponse.js"
import { addedHeaders } from "../transport/http/retryHeaders.js"
import { isProblem } from "../transport/problem.js"
import type { AttemptContext } from "./ambient.js"
import { rejectionOf } from "./bridge.js"
import { type Answer, type Guard, HandlerCall, handlerCallOf, UNHANDLED_HEADER } from "./handlerCall.js"
import { closeToHandler, headerAtHead, lateWriteError, withHeaders } from "./nodeResponse.js"
import { type Reply, watchExpressErrors, watchFastifyErrors } from "./frameworkErrors.js"

type Method = (...args: Array<unknown>) => unknown
type Methods = Record<"writeHead" | "write" | "end" | "destroy", Method>

export type Next = (error?: Error) => unknown

const SERVER_ERROR: ProblemResponse = {
  status: 500,
  headers: { "content-type": "text/plain" },
  body: new Uint8Array(),
  detail: ""
}

/** Hands a failure of the middleware's own to the framework. A falsy error, or `"route"`, would run the handler. */
export const passOn = (error: unknown, response: ServerResponse, next: Next): void => {
  // A `next` that takes no error is the handler itself.
  if (next.length > 0) return void next(Predicate.isObject(error) ? (error as Error) : new Error(String(error)))
  console.error(error)
  if (!response.headersSent) response.writeHead(SERVER_ERROR.status, SERVER_ERROR.headers).end()
}

const callBack = (args: ReadonlyArray<unknown>, error?: Error): void => {
  const callback = args.at(-1)
  if (typeof callback === "function") queueMicrotask(() => callback(error))
}

export class NodeCall<Request extends object> extends HandlerCall<Request, Answer> implements CloseListener {
  /** The response as the middleware found it. */
  readonly #original: Methods
  readonly #earlierHeaders: OutgoingHttpHeaders
  #answered: Answer | Promise<never> | undefined
  /** Set while the call waits for the answer. */
  #resolve: ((answer: Answer | Promise<never>) => void) | undefined
  #context: AttemptContext | undefined
  #open: OpenResult | undefined
  /** Set once the response is over, to a failure if the handler destroyed it. */
  #ended: Exit.Exit<void, unknown> | undefined
  #isReplaced = false
  /** Whether the call ended before its handler had answered. */
  #wasCut = false

  constructor(
    guard: Guard<Request>,
    request: Request,
    private readonly raw: IncomingMessage,
    private readonly response: ServerResponse,
    private readonly next: Next,
    /** Fastify's, which keeps the headers until they are sent. */
    private readonly reply: Reply | undefined
  ) {
    super(guard, request, sessionOf(raw))
    const { destroy, end, write, writeHead } = response as unknown as Methods
    this.#original = { destroy, end, write, writeHead }
    this.#earlierHeaders = (reply ?? response).getHeaders() as OutgoingHttpHeaders
  }

  serve(): void {
    watchResponse(this.raw, () => this.response, this)
    if (this.hasClientLeft) return
    this.start((exit) => {
      if (Exit.isSuccess(exit) || this.hasClientLeft) return
      this.#wasCut = this.call.hasStarted
      const error = rejectionOf(exit)
      const response = this.responseTo(error)
      if (response !== undefined) this.#replace(response)
      else if (this.#wasCut) this.#fail(error)
      else passOn(error, this.response, this.next)
    })
  }

  protected handle(context: AttemptContext, view: Call): Answer | Promise<Answer> {
    const { raw, reply } = this
    this.#context = context
    this.upload = Upload.ofNode(raw, () => view.now())
    this.#intercept()
    if (reply === undefined) watchExpressErrors(raw, explainToItsCall)
    else watchFastifyErrors(reply, (error) => this.explain(error))
    // Only a bare handler throws, or returns a promise.
    try {
      const result = this.next()
      if (Predicate.isPromiseLike(result)) result.then(undefined, (error) => this.#onThrow(error))
    } catch (error) {
      this.#onThrow(error)
    }
    return this.#answered ?? new Promise((resolve) => (this.#resolve = resolve))
  }

  /** Once the handler has answered, there is no call left to fail. */
  #onThrow(error: unknown): void {
    if (this.response.headersSent) this.#fail(error)
    else if (this.#answered === undefined) this.#answer(Promise.reject(error))
  }

  /** Only the first counts. Node reports a promise that is resolved again, at some cost. */
  #answer(answer: Answer | Promise<never>): void {
    if (this.#answered !== undefined) return
    this.#answered = answer
    this.#resolve?.(answer)
  }

  /** V8 puts a function that is written into an assignment in its old generation, from where it would hold the call. */
  #intercept(): void {
    const request = this.raw as unknown as Record<"emit", Method>
    request.emit = this.#emit.bind(this, request.emit)
    const methods = this.response as unknown as Methods
    methods.writeHead = this.#writeHead.bind(this)
    methods.write = this.#write.bind(this)
    methods.end = this.#endResponse.bind(this)
    methods.destroy = this.#destroy.bind(this)
  }

  /** A request's events otherwise come in the async context of its socket. */
  #emit(emit: Method, ...args: Array<unknown>): unknown {
    const request = this.raw
    const name = args[0] as string
    // Node itself listens for the end of a request once its response is over.
    const isNodes = name === "end" && this.#ended !== undefined && this.upload === undefined
    if (isNodes || request.listenerCount(name) === 0) return emit.apply(request, args)
    return within(this.#context!, () => emit.apply(request, args))
  }

  #writeHead(...args: Array<unknown>): unknown {
    const response = this.response
    const status = args[0] as number
    const at = typeof args[1] === "string" || args[2] != null ? 2 : 1
    const given = args[at] ?? undefined
    if (this.#dropsWrite(given)) return response
    const added = addedHeaders(this.call, status, (name) => headerAtHead(response, given, name))
    if (added !== undefined) args[at] = withHeaders(given, added)
    const result = this.#original.writeHead.apply(response, args)
    this.#answer({ status })
    return result
  }

  #write(...args: Array<unknown>): unknown {
    if (!this.#dropsWrite()) return this.#original.write.apply(this.response, args)
    callBack(args, lateWriteError())
    return false
  }

  #endResponse(...args: Array<unknown>): unknown {
    const response = this.response
    const result = this.#dropsWrite() ? (callBack(args), response) : this.#original.end.apply(response, args)
    this.#answer({ status: response.statusCode })
    this.#end(Exit.void)
    return result
  }

  #destroy(error: unknown): unknown {
    if (this.#isReplaced) return this.response
    if (!this.raw.socket.destroyed) {
      this.#answer(SERVER_ERROR)
      this.#end(Exit.fail(error))
    }
    return this.#original.destroy.call(this.response, error)
  }

  /** Whether a problem goes out in place of what the handler, or a default error handler, writes. */
  #dropsWrite(given?: unknown): boolean {
    const { met } = this
    if (!this.#isReplaced && met !== undefined && headerAtHead(this.response, given, UNHANDLED_HEADER) !== undefined) {
      this.#replace(this.responseTo(met)!)
    }
    return this.#isReplaced
  }

  protected membersFor({ headers, status }: ProblemResponse): object {
    const { "content-type": _, ...advice } = headers
    return { status, headers: advice }
  }

  onAnswer(exit: Exit.Exit<unknown, unknown>, view: Call): void {
    if (!Exit.isSuccess(exit) || this.#ended === Exit.void) return
    this.#open = view.keepOpen(exit.value)
    liftDeadline(view)
    if (this.#ended !== undefined) this.#open.release(this.#ended)
  }

  abort(): void {
    this.#original.destroy.call(this.response)
  }

  onClose(isEarly: boolean): void {
    this.#end(Exit.void)
    if (!isEarly) return
    this.hasClientLeft = true
    this.stop()
    this.#context?.abort()
  }

  #end(exit: Exit.Exit<void, unknown>): void {
    this.#ended ??= exit
    this.#open?.release(this.#ended)
  }

  /** A bare handler has failed, and there is no framework to hand the error to. */
  #fail(error: unknown): void {
    const isExpected = isProblem(error) || (Predicate.isRecord(error) && error.code === "ERR_STREAM_DESTROYED")
    if (!this.#isReplaced || !isExpected) console.error(error)
    if (!this.response.headersSent) this.#replace(SERVER_ERROR)
    else if (!this.response.writableEnded) this.response.destroy()
    this.#answer(SERVER_ERROR)
  }

  /** Sends a response in place of the handler's, whose writes do nothing from now on. */
  #replace(replacement: ProblemResponse | Promise<ProblemResponse>): void {
    if (this.#isReplaced || this.response.headersSent) return
    this.#isReplaced = true
    if (Predicate.isPromise(replacement)) void replacement.then((made) => this.#send(made as ProblemResponse))
    else this.#send(replacement)
  }

  #send({ body, cookies = [], headers, status }: ProblemResponse): void {
    const response = this.response
    const { call } = this
    if (response.headersSent) return
    for (const name of response.getHeaderNames()) response.removeHeader(name)
    const added = addedHeaders(call, status, (name) => headers[name])
    const allCookies = [this.#earlierHeaders["set-cookie"] ?? [], headers["set-cookie"] ?? [], cookies].flat()
    const all = {
      ...this.#earlierHeaders,
      ...headers,
      ...added,
      "set-cookie": allCookies,
      "content-length": body.length
    }
    const isHttp1 = this.raw.httpVersionMajor === 1
    if (isHttp1) response.statusMessage = ""
    // Express closes the socket if a handler fails after a response has been sent, so no other request may be on it.
    const mayFailLater = this.#wasCut && isHttp1
    this.#original.writeHead.call(response, status, mayFailLater ? { ...all, connection: "close" } : all)
    this.#original.end.call(response, body)
    closeToHandler(response)
  }
}

const explainToItsCall = (error: unknown, request: object): void => void handlerCallOf(request)?.explain(error)
