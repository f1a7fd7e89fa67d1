/**
 * What the promise middlewares share: a handler that is not an Effect goes through the servers' admission path.
 */
import type * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Predicate from "effect/Predicate"
import type { Session, Upload } from "../compat/httpConnection.js"
import { unwrapRejection } from "../compat/promise.js"
import { ambient } from "../kernel/ambient.js"
import type { Call, CallContext } from "../kernel/call.js"
import { isRefusal } from "../kernel/errors.js"
import type { Verdict } from "../kernel/verdict.js"
import { statusOfResponse, type UsualResponse, withParts } from "../transport/http/customResponse.js"
import { isSlowUpload, unlessHeldUp, verdictOfOwnStatus } from "../transport/http/ownVerdict.js"
import { type ProblemResponse, problemResponse } from "../transport/http/refusalResponse.js"
import { withFound } from "../transport/lookUp.js"
import { forClient, hasStatus, type Problem, problemBehind } from "../transport/problem.js"
import { type AnyOptions, checkOptions, type Protocol } from "../transport/requestOptions.js"
import { Server } from "../transport/server.js"
import { type Incoming, ServerCall } from "../transport/serverCall.js"
import { type AttemptContext, PromiseWork } from "./ambient.js"
import { type Bridge, bridgeOf } from "./bridge.js"
import type { Root } from "./root.js"

type AnyExit = Exit.Exit<unknown, unknown>
type Respond<Request> = (problem: Problem, request: Request, usual: UsualResponse) => unknown

/** What the requests of one middleware share. */
export class Guard<Request> {
  readonly bridge: Bridge
  /** Set once `skips` has answered for the first request, since the policy is built on first use. */
  server: Server<Request, unknown> | undefined

  constructor(
    private readonly protocol: Protocol<Request>,
    policy: object,
    readonly options: AnyOptions<Request> & { readonly respond?: Respond<Request> | undefined }
  ) {
    checkOptions(protocol, options)
    this.bridge = bridgeOf(protocol.owner, policy)
  }

  /** Whether a request goes straight to its handler. Every request is asked about before its call starts. */
  skips(request: Request): boolean | Promise<boolean> {
    const skips = this.server?.skips(request)
    if (typeof skips === "boolean") return skips
    return this.bridge.run((built) => {
      this.server ??= new Server(this.protocol, built, this.options)
      return withFound(skips ?? this.server.skips(request), (found) => Exit.succeed(found === true))
    })
  }
}

export interface Answer {
  readonly status: number
}

/** A default error handler copies an error's headers. This one shows that it did, and is never sent. */
export const UNHANDLED_HEADER = "x-unhandled-problem"

const HANDLER_CALL: unique symbol = Symbol("effect-resilience/HandlerCall")

interface Marked {
  [HANDLER_CALL]?: unknown
}

/** The call of the innermost middleware that has taken this request. */
export const handlerCallOf = (request: object): HandlerCall<object, Answer> | undefined =>
  (request as Marked)[HANDLER_CALL] as HandlerCall<object, Answer> | undefined

/** A subclass has the part that differs between Node's responses and the web's. */
export abstract class HandlerCall<Request extends object, A extends Answer> implements Incoming {
  readonly #outside = ambient()
  readonly call: ServerCall = new ServerCall(this, this.#outside)
  /** The last error of this library that one of the handler's calls was rejected with. */
  protected met: Problem | undefined
  upload: Upload | undefined
  protected hasClientLeft = false
  readonly #work = new PromiseWork<A>()
  readonly #handle = (context: AttemptContext) => (this.#answer = this.handle(context, this.call.view!))
  #answer: A | Promise<A> | undefined
  #root: Root | undefined
  #isStopped = false

  constructor(
    readonly guard: Guard<Request>,
    protected readonly request: Request,
    readonly session: Session | undefined
  ) {
    ;(request as Marked)[HANDLER_CALL] = this
  }

  /** Runs the handler, and gives its answer. */
  protected abstract handle(context: AttemptContext, view: Call): A | Promise<A>
  abstract abort(): void
  /** The members by which the framework's default error handler makes this response out of an error. */
  protected abstract membersFor(response: ProblemResponse): object
  /** A call of the handler's was rejected with a problem, which may now be thrown to the framework. */
  protected onProblem(): void {}

  protected start(onExit: (exit: Exit.Exit<A, unknown>) => void): void {
    const { call, guard } = this
    const admitted = () => guard.server!.admit(this.request, call, this.#work.attempt(this.#handle))
    const end = (exit: Exit.Exit<A, unknown>) => {
      // Unlike an Effect, the handler cannot be interrupted, and may be in the middle of a write.
      if (this.hasClientLeft && Predicate.isPromise(this.#answer)) {
        call.requests!.waitFor(this.#answer, call.view!.remainingMillis())
      }
      call.end(exit)
      // A handler that is still streaming stays a part of the call, and so can settle its costs.
      const detach = () => this.#work.end(exit)
      if (call.view?.handOver(exit, detach) !== true) detach()
      onExit(exit)
    }
    this.#root = guard.bridge.start(admitted, undefined, end, this.#outside)
    if (this.#isStopped) this.#root?.stop()
  }

  /** Gives up the request's queue place or permits. */
  protected stop(): void {
    this.#isStopped = true
    this.#root?.stop()
  }

  runWork(view: Call, context: CallContext): Effect.Effect<A, unknown> | undefined {
    // A stage may have put other work in the handler's place.
    const isHandler = view.work === view.state.work
    return isHandler ? this.#work.attemptDirectly(this.#handle, view, context) : undefined
  }

  isPacedByCaller(): boolean {
    return isSlowUpload(this.upload)
  }

  verdictOf(exit: AnyExit): Verdict | undefined {
    if (!Exit.isSuccess(exit)) return unlessHeldUp(undefined, exit, this)
    const { status } = exit.value as Answer
    const isExcused = status >= 500 && this.met !== undefined && this.call.classify(Exit.fail(this.met)) === "ignore"
    return isExcused ? "ignore" : unlessHeldUp(verdictOfOwnStatus(status), exit, this)
  }

  onHandlerError(error: unknown, isNested: boolean): void {
    const problem = problemBehind(error, this.met)
    if (problem === undefined) return
    this.met = problem
    // With a status, the error would pass for the dependency's response.
    if (error === problem && !isNested) this.explain(error)
    this.onProblem()
  }

  /**
   * A framework catches what its handlers throw, so an error that stands for a problem has to say so itself. Any other
   * without a status is a bug, which an earlier problem does not excuse. The result is whether it stands for one.
   */
  explain(error: unknown): boolean {
    const problem = problemBehind(unwrapRejection(error), this.met)
    if (problem !== undefined || !hasStatus(error)) this.met = problem
    if (problem === undefined) return false
    const usual = problemResponse(problem, false, this.call.settings.retryAfterMillis)
    const members = this.membersFor({ ...usual, headers: { ...usual.headers, [UNHANDLED_HEADER]: "true" } })
    for (const [name, value] of Object.entries(members)) {
      Reflect.defineProperty(error as object, name, { value, configurable: true, writable: true })
    }
    return true
  }

  /** The response to an error that is or stands for one of this library, or `undefined` for any other. */
  protected responseTo(error: unknown): ProblemResponse | Promise<ProblemResponse> | undefined {
    const problem = problemBehind(error, this.met)
    if (problem === undefined) return undefined
    const { call } = this
    const isOwn = call.owns(problem)
    if (isOwn && isRefusal(problem)) call.noteRefusal()
    const usual = problemResponse(problem, isOwn, call.settings.retryAfterMillis)
    return this.guard.options.respond === undefined ? usual : this.#customised(problem, usual)
  }

  async #customised(problem: Problem, usual: ProblemResponse): Promise<ProblemResponse> {
    try {
      const { detail, status } = usual
      const given = await this.guard.options.respond!(forClient(problem), this.request, { status, detail })
      if (!isWebResponse(given)) return withParts(usual, given)
      return { ...withParts(usual, await partsOf(given, usual)), cookies: given.headers.getSetCookie() }
    } catch (error) {
      console.error("respond failed:", error)
      return usual
    }
  }
}

/** By shape, since Hono's server for Node replaces the global class. */
const isWebResponse = (value: unknown): value is Response => Predicate.hasProperty(value, "arrayBuffer")

const partsOf = async (response: Response, usual: UsualResponse) => ({
  status: statusOfResponse(response.status, usual),
  headers: Object.fromEntries([...response.headers].filter(([name]) => name !== "set-cookie")),
  body: new Uint8Array(await response.arrayBuffer())
})
