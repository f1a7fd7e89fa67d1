/**
 * The path of every client, be it HTTP, `fetch`, RPC or gRPC. A client sends the attempts, and says of each result what
 * its protocol shows. This module runs the call through the policy and passes that advice to the stages.
 */
import * as Cause from "effect/Cause"
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import type * as Scope from "effect/Scope"
import * as Stream from "effect/Stream"
import { fromPull, type Pull } from "../compat/stream.js"
import type { Call, CallOptions, TransportHooks } from "../kernel/call.js"
import { CallState } from "../kernel/callState.js"
import { perform } from "../kernel/work.js"
import { CallView } from "../kernel/callView.js"
import { contextOf } from "../kernel/context.js"
import { millisLeft } from "../kernel/deadline.js"
import { localError, TimedOut } from "../kernel/errors.js"
import { checkOf } from "../kernel/options.js"
import { isPolicy, NO_SETTINGS, type Policy } from "../kernel/policy.js"
import { PolicyState } from "../kernel/policyState.js"
import { historyForTimeout, reportTimeout } from "../kernel/timedOut.js"
import { failureRules } from "../kernel/failureRules.js"
import { errorOf, type Verdict } from "../kernel/verdict.js"
import {
  ATTEMPT_HEADER,
  DEFAULT_RESERVE,
  formatTimeout,
  type GetHeader,
  PRIORITY_HEADER,
  readTimeoutMillis,
  TIMEOUT_HEADER,
  type TimeoutHeader
} from "../lib/headers.js"

type AnyExit = Exit.Exit<unknown, unknown>

/** What a client knows about the result of an attempt, beyond its value or error. */
export interface Advice {
  readonly verdict?: Verdict | "cut" | undefined
  /** `Infinity` forbids a retry. */
  readonly retryAfterMillis?: number | undefined
  /** Whether the result proves that the server did not act. */
  readonly didNotAct?: boolean | undefined
}

/** What a client knows about one call. */
export interface Remote extends Pick<
  TransportHooks,
  "enforceDeadline" | "hold" | "isIdempotent" | "isOrdered" | "isRead" | "origin"
> {
  /** Default: what `failWithAdvice` was given. */
  readonly adviceOf?: (exit: AnyExit) => Advice | undefined
}

/** Keyed by cause, since an error may be a string or a number. */
const advices = new WeakMap<object, Advice>()

const givenAdvice = (exit: AnyExit) => (exit._tag === "Failure" ? advices.get(exit.cause) : undefined)

const hooksOf = (remote: Remote, adviceOf = remote.adviceOf ?? givenAdvice): TransportHooks => ({
  failureRules,
  enforceDeadline: remote.enforceDeadline ?? true,
  hold: remote.hold,
  isIdempotent: remote.isIdempotent,
  isOrdered: remote.isOrdered,
  isRead: remote.isRead,
  origin: remote.origin,
  classify: (exit) => adviceOf(exit)?.verdict,
  retryAfterMillis: (exit) => adviceOf(exit)?.retryAfterMillis,
  didNotAct: (exit) => adviceOf(exit)?.didNotAct === true
})

export const checkPolicy = (owner: string, policy: unknown): void => {
  if (!isPolicy(policy))
    checkOf(owner).refuse("policy", policy, "a policy; yield a stage or a service's tag to get one")
}

export const checkReserve = (owner: string, reserve: number | undefined): number =>
  checkOf(owner).number("reserve", reserve ?? DEFAULT_RESERVE, { min: 0, below: 1 })

/** Runs a call through a policy. `attempt` is given each attempt's own view of it. */
export const runRemote = <A, E, R, X>(
  policy: Policy<X>,
  facts: CallOptions<never, never> | undefined,
  attempt: (call: Call) => Effect.Effect<A, E, R>,
  remote: Remote = {}
): Effect.Effect<A, E | X | TimedOut, R> =>
  policy.run(
    Effect.withFiberRuntime<A, E, R>((fiber) => attempt(contextOf(fiber).call!)),
    { transport: hooksOf(remote), ...(facts as CallOptions | undefined) }
  )

/** Runs a stream through a policy. `open` is given each attempt's own view of the call, and a scope. */
export const streamRemote = <A, E, R, X>(
  policy: Policy<X>,
  facts: CallOptions<never, never> | undefined,
  open: (call: Call) => Effect.Effect<Pull<A, E, R>, never, R | Scope.Scope>,
  remote: Remote = {}
): Stream.Stream<A, E | X | TimedOut, R> =>
  Stream.suspend(() => {
    // A stream passes an error on in a new cause.
    const byError = new Map<unknown, Advice | undefined>()
    const keyOf = (exit: AnyExit) => Cause.originalError(errorOf(exit))
    const remember = (cause: Cause.Cause<E>) =>
      Effect.sync(() => byError.set(keyOf(Exit.failCause(cause)), advices.get(cause)))
    const opened = Effect.withFiberRuntime<Pull<A, E, R>, never, R | Scope.Scope>((fiber) =>
      Effect.map(open(contextOf(fiber).call!), Effect.tapErrorCause(remember))
    )
    const hooks = hooksOf(remote, (exit) => (exit._tag === "Failure" ? byError.get(keyOf(exit)) : undefined))
    return policy.stream(fromPull(opened), { transport: hooks, ...(facts as CallOptions | undefined) })
  })

export interface HeaderSettings {
  readonly timeoutHeader: TimeoutHeader | false
  readonly attemptHeader: boolean
  readonly priorityHeader: boolean
}

export const ALL_HEADERS: HeaderSettings = { timeoutHeader: TIMEOUT_HEADER, attemptHeader: true, priorityHeader: true }

/** The headers that an attempt adds. A deadline header that the request already has can only shorten `sentMillis`. */
export const headersToSend = (
  { attemptHeader, priorityHeader, timeoutHeader }: HeaderSettings,
  { attempt, priority }: Pick<Call, "attempt" | "priority">,
  sentMillis: number,
  given?: GetHeader
): Record<string, string> => {
  const headers: Record<string, string> = {}
  if (attemptHeader) headers[ATTEMPT_HEADER] = String(attempt)
  if (priorityHeader) headers[PRIORITY_HEADER] = priority
  if (timeoutHeader !== false && sentMillis !== Infinity) {
    const givenMillis = readTimeoutMillis((name) => (name === timeoutHeader ? given?.(name) : undefined))
    headers[timeoutHeader] = formatTimeout(timeoutHeader, Math.min(sentMillis, givenMillis ?? Infinity))
  }
  return headers
}

/**
 * The time left for the whole of a streaming call, which is what a peer takes a deadline for. The call's own timeouts
 * end at its first element, and so may those of an enclosing stream or server.
 */
export const wholeStreamMillis = (call: Call): number => {
  const { outside } = call.state
  for (let outer = outside.call; outer !== undefined; outer = outer.state.outside.call) {
    if (outer.held !== undefined || outer.facts.transport !== undefined) return Infinity
  }
  return millisLeft(outside.deadline, call.now())
}

const silent = new PolicyState(NO_SETTINGS, false)

/** Keeps enclosing policies from repeating a call, while the call's own policy may still repeat its attempts. */
export const onceFromOutside = <A, E, R>(call: Effect.Effect<A, E, R>): Effect.Effect<A, E, R> =>
  Effect.uninterruptibleMask((restore) =>
    Effect.withFiberRuntime<unknown, unknown, unknown>((fiber) =>
      perform(
        CallView.open(new CallState(silent, call, fiber, undefined, failureRules), { repeatable: false }, restore)
      )
    )
  ) as Effect.Effect<A, E, R>

/** Ends an attempt with a failure, and leaves the advice where the stages find it. */
export const failWithAdvice = <E>(cause: Cause.Cause<E>, advice: Advice): Exit.Exit<never, E> => {
  advices.set(cause, advice)
  return Exit.failCause(cause)
}

/**
 * Ends an attempt whose peer ran out of the time that it was sent. That time was the caller's own limit less the
 * reserve, so the attempt fails and is judged as if the limit had run out here. `defaultMillis` is what was sent if the
 * call has no deadline.
 */
export const failAsTimedOut = (call: Call, defaultMillis = 0): Exit.Exit<never, TimedOut> => {
  const { deadline, policy, state } = call
  const deadlineOwner = deadline?.owner ?? state
  const limit = reportTimeout(call)
  const duration = Duration.millis(deadline?.durationMillis ?? defaultMillis)
  return failWithAdvice(
    Cause.fail(localError(TimedOut, { policy, limit, duration }, { ...historyForTimeout(call), deadlineOwner })),
    {
      verdict: deadline === undefined ? "transient" : "cut",
      // Otherwise a retry would be sent with only the reserve to run in.
      retryAfterMillis: limit === "attempt" ? 0 : call.remainingMillis() + 1
    }
  )
}
