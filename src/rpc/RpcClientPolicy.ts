/**
 * Runs `@effect/rpc` calls through a policy, and sends the server each attempt's deadline and priority. A client
 * middleware can only rewrite a request, so the policy wraps the call instead.
 */
import * as Headers from "@effect/platform/Headers"
import * as RpcClient from "@effect/rpc/RpcClient"
import * as RpcMiddleware from "@effect/rpc/RpcMiddleware"
import type * as Cause from "effect/Cause"
import type * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import type * as Layer from "effect/Layer"
import { ATTEMPT_HEADER, formatTimeout, PRIORITY_HEADER, TIMEOUT_HEADER } from "../lib/headers.js"
import { SendWatch } from "../http/client/sendWatch.js"
import type { TimedOut } from "../Errors.js"
import { type Level, millisLeft, readContext } from "../kernel/context.js"
import { errorOf } from "../kernel/verdict.js"
import { checkPolicy, checkReserve, failAsTimedOut, failWithAdvice, runRemote } from "../transport/client.js"
import type { Call, CallOptions, Policy } from "../Policy.js"
import { takeNote } from "./note.js"
import { adviceOnTransport } from "./transport.js"

export interface LayerOptions {
  /** The share of the remaining time that is not sent, for the answer to come back in. From 0, below 1. Default: 0.1. */
  readonly reserve?: number | undefined
}

/** The facts of the call, such as `repeatable`, and what it sends. */
export interface Options extends CallOptions, LayerOptions {}

const headersFor = (leftMillis: number, reserve: number, priority: Level): Record<string, string> => ({
  [PRIORITY_HEADER]: priority,
  ...(leftMillis !== Infinity && { [TIMEOUT_HEADER]: formatTimeout(TIMEOUT_HEADER, leftMillis * (1 - reserve)) })
})

const readFailure = <E>(
  call: Call,
  received: Cause.Cause<E>,
  watch: SendWatch | undefined
): Exit.Exit<never, E | TimedOut> => {
  const { cause, note } = takeNote(received)
  if (note === undefined) {
    const wallMillis = call.state.time.clock.unsafeCurrentTimeMillis()
    return failWithAdvice(cause, adviceOnTransport(errorOf(Exit.failCause(cause)), wallMillis, watch))
  }
  if (note.kind === "cut" && call.remainingMillis() !== Infinity) return failAsTimedOut(call)
  return failWithAdvice(cause, {
    neverStarted: note.kind === "refused" && watch?.sentSeveral !== true,
    retryAfterMillis: note.gaveUp ? Infinity : undefined
  })
}

/**
 * Runs one call through a policy. It fails with `TimedOut` at an inherited deadline, even if the policy has no
 * `Timeout`. The call is repeatable unless it says `repeatable: false`; it is then tried again only if its handler
 * provably did not start.
 *
 * @example
 * client.GetUser({ id }).pipe(RpcClientPolicy.wrap(policy))
 * client.Charge({ order }).pipe(RpcClientPolicy.wrap(policy, { repeatable: false }))
 */
export const wrap =
  <X>(policy: Policy<X>, options: Options = {}) =>
  <A, E, R>(rpc: Effect.Effect<A, E, R>): Effect.Effect<A, E | X | TimedOut, R> =>
    Effect.suspend(() => {
      checkPolicy("RpcClientPolicy.wrap", policy)
      const reserve = checkReserve("RpcClientPolicy.wrap", options.reserve)
      return runRemote(policy, options, (call) => {
        const watch = call.mayHedge ? undefined : new SendWatch()
        const sent = RpcClient.withHeaders(rpc, {
          ...headersFor(call.remainingMillis(), reserve, call.priority),
          [ATTEMPT_HEADER]: String(call.attempt)
        })
        return Effect.catchAllCause(watch?.around(sent) ?? sent, (cause) => readFailure(call, cause, watch))
      })
    })

/**
 * The client's side of a middleware that `RpcServerPolicy.Tag` declared. With it, calls that are not wrapped send their
 * deadline and priority too. That includes streams, which a policy cannot wrap.
 *
 * @example
 * RpcClient.make(Users).pipe(Effect.provide(RpcClientPolicy.layer(Guard)))
 */
export const layer = <Id, Service>(
  tag: Context.Tag<Id, Service>,
  options: LayerOptions = {}
): Layer.Layer<RpcMiddleware.ForClient<Id>> =>
  RpcMiddleware.layerClient(
    tag,
    Effect.sync((): RpcMiddleware.RpcMiddlewareClient => {
      const reserve = checkReserve("RpcClientPolicy.layer", options.reserve)
      return ({ request }) =>
        readContext(({ deadline, priority }, now) => {
          const ours = Headers.fromInput(headersFor(millisLeft(deadline, now), reserve, priority))
          // What `wrap` or the caller has written stays.
          return { ...request, headers: Headers.merge(ours, request.headers) }
        })
    })
  )
