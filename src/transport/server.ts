/**
 * The server's half of a remote procedure call, which Effect RPC and gRPC share: it runs a handler once, under its
 * caller's deadline, and works out what a failure should tell that caller.
 */
import type * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import { calledBy, changeContext, type Level, levels, readContext, type RemoteCaller } from "../kernel/context.js"
import type { TransportHooks } from "../kernel/call.js"
import { isRefusal, originOf, type TimedOut } from "../kernel/errors.js"
import { checkOf } from "../kernel/options.js"
import { errorOf, unwrap } from "../kernel/verdict.js"
import type { Policy } from "../kernel/policy.js"
import { checkPolicy } from "./client.js"

/** The facts of a call, as functions of its request. */
export interface RequestOptions<Request> {
  /** Whose request it is, for the stages that count keys apart. Default: none. */
  readonly key?: ((request: Request) => string | undefined) | undefined
  /** What the request takes from a rate limit. Default: 1. */
  readonly cost?: ((request: Request) => number | undefined) | undefined
  /** What the request takes from a concurrency limit. Default: 1. */
  readonly permits?: ((request: Request) => number | undefined) | undefined
  /** Its level in queues and in the handler's calls. See `callerPriority`. Default: `"normal"`, whatever it asks for. */
  readonly priority?: ((request: Request) => Level | undefined) | undefined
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
  /** Whether retries beneath the handler have given up, so that the caller's would only multiply them. */
  readonly gaveUp: boolean
}

export const checkServer = <Request>(owner: string, policy: unknown, options: RequestOptions<Request>): void => {
  checkPolicy(owner, policy)
  for (const name of ["key", "cost", "permits", "priority"] as const) {
    const value: unknown = options[name]
    if (value !== undefined && typeof value !== "function")
      checkOf(owner).refuse(name, value, "a function of the request")
  }
}

const transport: TransportHooks = { enforceDeadline: true }

/** Gives the effect, to be run once, that handles a request. `onFailure` makes the transport's answer out of a failure. */
export type Serve<Request, X> = <A, E, R, E2>(
  request: Request,
  handler: Effect.Effect<A, E, R>,
  onFailure: (failed: Failed<E | X | TimedOut>) => Effect.Effect<never, E2>
) => Effect.Effect<A, E2, R>

export const makeServe = <Request, X>(
  owner: string,
  policy: Policy<X>,
  options: RequestOptions<Request>,
  timeoutMillisOf: (request: Request) => number | undefined
): Serve<Request, X> => {
  const check = checkOf(owner)
  checkServer(owner, policy, options)
  const { cost, key, permits, priority } = options

  return (request, handler, onFailure) => {
    let caller: RemoteCaller | undefined
    let hasStarted = false
    let gaveUp = false
    const work = Effect.flatMap(
      readContext(({ call }) => call!.state),
      (run) => {
        hasStarted = true
        // Read here, because a `Retry` in the server's own policy gives up on every handler that fails.
        return Effect.onError(handler, () => Effect.sync(() => (gaveUp = run.gaveUp)))
      }
    )
    const guarded = Effect.suspend(() => {
      const level = priority?.(request)
      const sent = (caller = {
        timeoutMillis: timeoutMillisOf(request),
        priority: level === undefined ? undefined : check.oneOf("the result of priority", level, levels)
      })
      const facts = {
        key: key?.(request),
        cost: cost?.(request),
        permits: permits?.(request),
        repeatable: false,
        transport
      }
      // An in-memory transport runs the handler with its caller's fiber refs, but the two are still separate calls.
      return changeContext(policy.run(work, facts), (context, now) => ({
        ...calledBy(sent, context, now),
        call: undefined
      }))
    })
    return Effect.catchAllCause(guarded, (cause) => {
      const error = unwrap(errorOf(Exit.failCause(cause)))
      const isCut = caller !== undefined && originOf(error)?.deadlineOwner === caller
      const kind = isCut ? "cut" : !hasStarted && isRefusal(error) ? "refused" : "failed"
      return onFailure({ cause, error, kind, gaveUp })
    })
  }
}
