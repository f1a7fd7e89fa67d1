/**
 * One request on its way through a server's policy, in any transport: the rate limits that it met, whether its handler
 * has started, and whether its end is the server's fault.
 */
import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import type * as Exit from "effect/Exit"
import type { Session } from "../compat/httpConnection.js"
import { thrownBy } from "../compat/promise.js"
import type { Call, CallContext, Quota, TransportHooks } from "../kernel/call.js"
import { afterwards } from "../kernel/chain.js"
import { contextOf, type RemoteCaller } from "../kernel/context.js"
import { failureRules } from "../kernel/failureRules.js"
import { isLocalRefusal, originOf } from "../kernel/errors.js"
import { causeChain, errorOf, isInterruption, type Verdict } from "../kernel/verdict.js"
import { DEFAULT_ANSWERS, type AnswerSettings } from "./requestOptions.js"
import type { Request, Requests } from "./requests.js"

type AnyExit = Exit.Exit<unknown, unknown>

/** A transport's side of one request. */
export interface Incoming extends Pick<TransportHooks, "isShielded" | "runWork"> {
  /** The HTTP/2 session that the request came on. */
  readonly session?: Session | undefined
  /** What the handler's result says of the server, as far as the transport can tell. */
  verdictOf(exit: AnyExit): Verdict | undefined
  /** Whether the client decides how long the handler takes, as in an upload or a stream. */
  isPacedByCaller(): boolean
  /** Stops the handler or its stream at a drain's time limit, so that the client sees a failure. */
  abort(): void
  onStart?(view: Call): void
  onAnswer?(exit: AnyExit, view: Call): void
  /** Told of the error of each call that the handler makes. `isNested` if Effect code or a policy has yet to judge it. */
  onHandlerError?(error: unknown, isNested: boolean): void
}

/** A result's error or defect, and the errors that it wraps. */
export const errorsOf = (exit: AnyExit): ReadonlyArray<Readonly<Record<string, unknown>>> =>
  exit._tag === "Success" ? [] : causeChain(Cause.squash(exit.cause))

/** A refusal in this process, or a timeout that its own policy did not blame on its dependency. */
const isBlameless = (error: unknown): boolean => isLocalRefusal(error) || originOf(error)?.counts === false

/** The request whose handler is running under this context, however many policies lie in between. */
export const serverCallOf = ({ call }: CallContext): ServerCall | undefined => {
  const transport = call?.facts.transport
  return transport instanceof ServerCall ? transport : call && serverCallOf(call.state.outside)
}

export const noteHandlerError = (context: CallContext, error: unknown): void => {
  const call = serverCallOf(context)
  call?.incoming.onHandlerError?.(error, context.call?.facts.transport !== call)
}

export class ServerCall implements TransportHooks, Request {
  readonly failureRules = failureRules
  readonly enforceDeadline = true
  ahead: Request | undefined
  behind: Request | undefined
  /** The call of the same request in the middleware directly around this one. */
  readonly outer: ServerCall | undefined
  /** One entry for each rate limit that this policy consulted. */
  readonly quotas: Array<Quota> = []
  /** The entries of the middlewares inside this one, once they have answered. */
  innerQuotas: ReadonlyArray<Quota> | undefined
  settings: AnswerSettings = DEFAULT_ANSWERS
  requests: Requests | undefined
  caller: RemoteCaller | undefined
  /** Whether the functions in the options are still running. A failure then is not the policy's. */
  isLookingUp = true
  /** Set when the handler starts. */
  view: Call | undefined
  #gaveUpAtAnswer: boolean | undefined
  #wasRefusedInside = false
  #isOpen = false

  constructor(
    readonly incoming: Incoming,
    outside?: CallContext
  ) {
    const enclosing = outside?.call?.facts.transport
    this.outer = enclosing instanceof ServerCall ? enclosing : undefined
  }

  /** Enters the request among those that a drain waits for. */
  begin(settings: AnswerSettings, requests: Requests): void {
    this.settings = settings
    this.requests = requests
    this.#isOpen = true
    requests.open.append(this)
    const { session } = this.incoming
    if (session !== undefined) requests.addSession(session)
  }

  abort(): void {
    this.incoming.abort()
  }

  get isShielded(): TransportHooks["isShielded"] {
    return this.incoming.isShielded
  }

  runWork(view: Call, context: CallContext): Effect.Effect<unknown, unknown> | undefined {
    const direct = this.incoming.runWork?.(view, context)
    return direct && this.#watched(view, direct)
  }

  isPacedByCaller(): boolean {
    return this.incoming.isPacedByCaller()
  }

  onNestedFailure(cause: Cause.Cause<unknown>): void {
    this.incoming.onHandlerError?.(thrownBy(cause), true)
  }

  readonly onQuota = (quota: Quota): void => {
    this.quotas.push(quota)
  }

  get hasStarted(): boolean {
    return this.view !== undefined
  }

  /** Whether retries in the handler have given up, so that the client's retries would only multiply them. */
  get gaveUp(): boolean {
    return this.#gaveUpAtAnswer ?? this.view?.state.gaveUp === true
  }

  /** The handler, as the work of the policy's call. */
  watch<A, E, R>(handler: Effect.Effect<A, E, R>): Effect.Effect<A, E, R> {
    return Effect.withFiberRuntime<A, E, R>((fiber) => this.#watched(contextOf(fiber).call!, handler))
  }

  #watched<A, E, R>(view: Call, handler: Effect.Effect<A, E, R>): Effect.Effect<A, E, R> {
    this.view = view
    this.incoming.onStart?.(view)
    return afterwards(handler, (exit) => {
      // Read now, because a `Retry` in the server's own policy is about to give up without having tried.
      this.#gaveUpAtAnswer = view.state.gaveUp
      this.incoming.onAnswer?.(exit, view)
    })
  }

  /** Every transport calls this with the end of the policy's call. A drain waits for the request until its release. */
  end(exit: AnyExit): void {
    if (!this.#isOpen) return
    this.#isOpen = false
    if (this.caller !== undefined) this.caller.hasEnded = true
    const remove = () => this.requests!.remove(this)
    if (this.view?.handOver(exit, remove) !== true) remove()
  }

  /** Whether an error came from a stage of the server's policy, and not from the handler or a look-up. */
  owns(error: unknown): boolean {
    return this.view === undefined ? !this.isLookingUp : originOf(error)?.owner === this.view.state
  }

  /** Keeps the 503 that a refusal becomes from counting against the server in the middlewares around this one. */
  noteRefusal(): void {
    for (let { outer } = this as ServerCall; outer !== undefined; outer = outer.outer) outer.#wasRefusedInside = true
  }

  /** The kernel recognises a refusal or an inherited deadline only in a plain error, not in a defect or a wrapper. */
  classify(exit: AnyExit): Verdict | "cut" | undefined {
    if (this.#wasRefusedInside) return "ignore"
    const verdict = this.incoming.verdictOf(exit)
    if (verdict === "success" || verdict === "ignore") return verdict
    const wasStopped = exit._tag === "Failure" && (isInterruption(exit) || this.owns(errorOf(exit)))
    if (wasStopped) return this.isPacedByCaller() ? "ignore" : verdict
    if (errorsOf(exit).some(isBlameless)) return "ignore"
    const hasFailed = exit._tag === "Failure" || verdict !== undefined
    return hasFailed && this.#metCallersDeadline() ? "cut" : verdict
  }

  /** Whether the client's deadline ran out in the handler, whatever the handler then made of that. */
  #metCallersDeadline(): boolean {
    const { view } = this
    if (view === undefined || view.deadline?.owner === view.state) return false
    return view.state.metInheritedDeadline || view.remainingMillis() < 1
  }
}
