/**
 * What the HTTP, Effect RPC and gRPC servers share: a handler runs once, through a policy and under its caller's
 * deadline, and only the server's own failures count against it.
 */
import * as Cause from "effect/Cause"
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import { interrupt } from "../compat/fiber.js"
import type { TransportHooks } from "../kernel/call.js"
import type { CallView } from "../kernel/callView.js"
import { afterwards } from "../kernel/chain.js"
import { changeContext, contextOf, levels, type RemoteCaller, withRemoteCaller } from "../kernel/context.js"
import { isLocalRefusal, isRefusal, localError, originOf } from "../kernel/errors.js"
import { Overloaded, RateLimited, type Refusal, type TimedOut } from "../kernel/errors.js"
import { keyOverloads } from "../kernel/keyLimit.js"
import { checkOf } from "../kernel/options.js"
import { type Policy, policyStateOf } from "../kernel/policy.js"
import { RequestFacts } from "../kernel/records.js"
import type { AnyFiber } from "../kernel/time.js"
import { causeChain, errorOf, isInterruption, unwrap, type Verdict } from "../kernel/verdict.js"
import { checkPolicy } from "./client.js"
import { checkRequestOptions, type LookupOptions, withFound } from "./requestOptions.js"
import { drainRefusals, type Requests, requestsOf } from "./requests.js"

type AnyExit = Exit.Exit<unknown, unknown>

export type { LookupOptions, RequestOptions } from "./requestOptions.js"

/** The wait after a refusal whose stage cannot tell when there will be room. */
export const DEFAULT_WAIT_MILLIS = 1000

export const isLate = (problem: Refusal | TimedOut): boolean =>
  problem._tag === "TimedOut" || (problem._tag === "Overloaded" && problem.reason === "deadline")

/** How long a server tells its caller to wait. `Infinity` forbids a retry. */
export const refusalWaitMillis = (problem: Refusal | TimedOut, defaultMillis: number = DEFAULT_WAIT_MILLIS): number => {
  if (problem._tag === "Overloaded" && problem.reason === "permits") return Infinity
  if ("retryAfter" in problem && problem.retryAfter !== undefined) return Duration.toMillis(problem.retryAfter)
  // A caller that timed out has waited already, and a pause would keep it from using the rest of its own time.
  return isLate(problem) ? 0 : defaultMillis
}

/** A result's error or defect, and the errors that it wraps. */
export const errorsOf = (exit: AnyExit): ReadonlyArray<Readonly<Record<string, unknown>>> =>
  exit._tag === "Success" ? [] : causeChain(Cause.squash(exit.cause))

/** A refusal in this process, or a timeout that its own policy did not blame on its dependency. */
const isBlameless = (error: unknown): boolean => isLocalRefusal(error) || originOf(error)?.counts === false

/** What a transport knows of a request beforehand. */
export interface RequestTraits {
  /** Whether the handler lasts as long as its client reads. */
  readonly isStream?: boolean
  /** Whether an error of the handler's turns down a bad request. */
  readonly isBadRequest?: (error: unknown) => boolean
}

/** One request on its way through a server's policy. */
export class ServerCall implements TransportHooks {
  readonly enforceDeadline = true
  caller: RemoteCaller | undefined
  /** Whether retries beneath the handler have given up, so that the caller's would only multiply them. */
  gaveUp = false
  /** Whether the key or the costs are still being looked up. A failure then is not the policy's. */
  isLookingUp = false
  defaultWaitMillis: number = DEFAULT_WAIT_MILLIS
  requests: Requests | undefined
  #fiber: AnyFiber | undefined
  /** Set when the handler starts. */
  protected view: CallView | undefined

  constructor(private readonly traits: RequestTraits = {}) {}

  /** Whether the handler's time is its client's doing, and so says nothing of the server's speed. */
  isPacedByCaller(): boolean {
    return this.traits.isStream === true
  }

  /** The handler, as the work of the policy's call. */
  watch<A, E, R>(handler: Effect.Effect<A, E, R>): Effect.Effect<A, E, R> {
    return Effect.withFiberRuntime<A, E, R>((fiber) => {
      const view = (this.view = contextOf(fiber).call as CallView | undefined)
      this.onStart(fiber)
      return afterwards(handler, (exit) => {
        // Read now, because a `Retry` in the server's own policy is about to give up without having tried.
        this.gaveUp = view?.state.gaveUp === true
        this.onAnswer(exit)
      })
    })
  }

  /** Keeps the request among those that a drain waits for, until it is released. */
  track<A, E, R>(requests: Requests, admitted: Effect.Effect<A, E, R>): Effect.Effect<A, E, R> {
    return Effect.uninterruptibleMask((restore) =>
      Effect.withFiberRuntime<A, E, R>((fiber) => {
        this.#fiber = fiber
        requests.open.add(this)
        return afterwards(restore(admitted), (exit) => this.untrack(exit))
      })
    )
  }

  protected untrack(exit: AnyExit): void {
    const remove = () => this.requests?.remove(this)
    if (this.view?.handOver(exit, remove) !== true) remove()
  }

  /** Ends the request at a drain's time limit. */
  abort(): void {
    if (this.#fiber !== undefined) interrupt(this.#fiber)
  }

  get isDraining(): boolean {
    return this.requests?.waitMillis !== undefined
  }

  get hasStarted(): boolean {
    return this.view !== undefined
  }

  protected onStart(_handler: AnyFiber): void {}
  protected onAnswer(_exit: AnyExit): void {}

  /** Whether an error came from a stage of the server's policy, and not out of the handler. */
  owns(error: unknown): boolean {
    return this.view === undefined ? !this.isLookingUp : originOf(error)?.owner === this.view.state
  }

  /** Whether the handler was stopped from outside, by the policy, the caller's deadline or the caller's leaving. */
  private wasCut(exit: AnyExit): boolean {
    return isInterruption(exit) || this.owns(errorOf(exit))
  }

  /** Whether the caller's deadline ran out in the handler, whatever the handler then made of that. */
  protected get metCallersDeadline(): boolean {
    const { view } = this
    if (view === undefined || view.deadline?.owner === view.state) return false
    return view.state.metInheritedDeadline || view.remainingMillis() < 1
  }

  /** The kernel knows a refusal and an inherited deadline only in a plain error, and not in a defect or a wrapper. */
  classify(exit: AnyExit): Verdict | "cut" | undefined {
    if (exit._tag === "Success") return undefined
    if (this.wasCut(exit)) return this.isPacedByCaller() ? "ignore" : undefined
    if (errorsOf(exit).some((error) => isBlameless(error) || this.traits.isBadRequest?.(error))) return "ignore"
    return this.metCallersDeadline ? "cut" : undefined
  }
}

/**
 * Runs a request's handler through the policy. It throws what the functions in the options throw. Its type leaves out
 * the errors and needs of look-ups, and the refusals that the options and a drain add.
 */
export type Admit<Request, X> = <A, E, R>(
  request: Request,
  call: ServerCall,
  handler: Effect.Effect<A, E, R>
) => Effect.Effect<A, E | X | TimedOut, R>

type AnyOptions<Request> = LookupOptions<Request, unknown, unknown, unknown, unknown>
type AnyEffect = Effect.Effect<unknown, unknown, unknown>

export const makeAdmit = <Request, X>(
  owner: string,
  policy: Policy<X>,
  options: AnyOptions<Request>,
  timeoutMillisOf: (request: Request) => number | undefined,
  otherKeys: ReadonlyArray<string> = []
): Admit<Request, X> => {
  const check = checkOf(owner)
  checkPolicy(owner, policy)
  checkRequestOptions(owner, options, otherKeys)
  const { cost, costs, key, keyOverloadStatus, permits, priority } = options
  const requests = requestsOf(policy)

  const run = (request: Request, call: ServerCall, handler: AnyEffect): AnyEffect =>
    withFound(key?.(request), (foundKey) =>
      withFound(costs?.(request), (foundCosts): AnyEffect => {
        const facts = new RequestFacts(call, foundKey, cost?.(request), permits?.(request), foundCosts)
        call.isLookingUp = false
        const ran = policy.run(call.watch(handler), facts)
        return keyOverloadStatus === 429 ? Effect.mapError(ran, (error) => blameKey(error, call)) : ran
      })
    )

  const admit = (request: Request, call: ServerCall, handler: AnyEffect): AnyEffect => {
    call.requests = requests
    if (requests.waitMillis !== undefined) return refuseInDrain(policy, requests.waitMillis())
    const level = priority?.(request)
    call.caller = {
      timeoutMillis: timeoutMillisOf(request),
      priority: level === undefined ? undefined : check.oneOf("the result of priority", level, levels)
    }
    call.isLookingUp = true
    return call.track(requests, withRemoteCaller(run(request, call, handler), call.caller))
  }
  return admit as Admit<Request, X>
}

const refuseInDrain = (policy: Policy<unknown>, waitMillis: number): Effect.Effect<never, Overloaded> => {
  const { name } = policyStateOf(policy)
  const error = localError(Overloaded, { policy: name, reason: "full", retryAfter: Duration.millis(waitMillis) })
  drainRefusals.add(error)
  return Effect.fail(error)
}

/** Makes a rate limit's refusal out of that of a key's own concurrency limit. */
const blameKey = (error: unknown, call: ServerCall): unknown => {
  if (call.hasStarted || !(error instanceof Overloaded)) return error
  if (!keyOverloads.has(Cause.originalError(error)) || isLate(error)) return error
  const retryAfter = Duration.millis(refusalWaitMillis(error, call.defaultWaitMillis))
  const limited = localError(RateLimited, { policy: error.policy, retryAfter })
  keyOverloads.add(limited)
  return limited
}

export interface Failed<E> {
  readonly cause: Cause.Cause<E>
  readonly error: unknown
  /**
   * - `refused`: the server's own policy turned the call away, and the handler did not start.
   * - `cut`: the time that the caller sent ran out.
   * - `failed`: anything else, a refusal that the handler met downstream included.
   */
  readonly kind: "refused" | "cut" | "failed"
  readonly gaveUp: boolean
}

/** Gives the effect, to be run once, that handles a request. `onFailure` makes the transport's answer out of a failure. */
export type Serve<Request, X> = <A, E, R, E2>(
  request: Request,
  handler: Effect.Effect<A, E, R>,
  onFailure: (failed: Failed<E | X | TimedOut>) => Effect.Effect<never, E2>
) => Effect.Effect<A, E2, R>

/** For the transports of remote procedure calls. */
export const makeServe = <Request, X>(
  owner: string,
  policy: Policy<X>,
  options: AnyOptions<Request>,
  timeoutMillisOf: (request: Request) => number | undefined,
  traitsOf: (request: Request) => RequestTraits = () => ({})
): Serve<Request, X> => {
  const admit = makeAdmit(owner, policy, options, timeoutMillisOf)
  return (request, handler, onFailure) => {
    const call = new ServerCall(traitsOf(request))
    // An in-memory transport runs the handler with its caller's fiber refs, but the two are still separate calls.
    const admitted = changeContext(
      Effect.suspend(() => admit(request, call, handler)),
      (context) => ({ ...context, call: undefined })
    )
    return Effect.catchAllCause(admitted, (cause) => {
      const error = unwrap(errorOf(Exit.failCause(cause)))
      const isCut = call.caller !== undefined && originOf(error)?.deadlineOwner === call.caller
      const kind = isCut ? "cut" : !call.hasStarted && !call.isLookingUp && isRefusal(error) ? "refused" : "failed"
      return onFailure({ cause, error, kind, gaveUp: call.gaveUp })
    })
  }
}
