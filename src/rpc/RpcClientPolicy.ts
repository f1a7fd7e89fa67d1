/**
 * Runs `@effect/rpc` calls through a policy, and sends the server each attempt's deadline and priority. A client
 * middleware can only rewrite a request, so the policy wraps the call instead.
 */
import * as Headers from "@effect/platform/Headers"
import * as RpcClient from "@effect/rpc/RpcClient"
import type * as RpcMiddleware from "@effect/rpc/RpcMiddleware"
import * as RpcSchema from "@effect/rpc/RpcSchema"
import type * as Cause from "effect/Cause"
import type * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import type * as Layer from "effect/Layer"
import * as Stream from "effect/Stream"
import { headerLayer } from "../compat/rpc.js"
import { toPull } from "../compat/stream.js"
import { SendWatch } from "../http/client/sendWatch.js"
import type { TimedOut } from "../Errors.js"
import { millisLeft, readContext } from "../kernel/context.js"
import { errorOf } from "../kernel/verdict.js"
import {
  ALL_HEADERS,
  checkPolicy,
  checkReserve,
  failAsTimedOut,
  failWithAdvice,
  headersToSend,
  runRemote,
  streamRemote,
  wholeStreamMillis
} from "../transport/client.js"
import type { Call, CallOptions, Policy } from "../Policy.js"
import { takeNote } from "./note.js"
import { adviceOnTransport } from "./transport.js"

export interface LayerOptions {
  /** The share of the remaining time that is not sent, for the answer to come back in. From 0, below 1. Default: 0.1. */
  readonly reserve?: number | undefined
}

/** The facts of the call, such as `repeatable`, and what it sends. */
export interface Options extends CallOptions, LayerOptions {}

/** A call that is not wrapped has no attempts to count. */
const UNWRAPPED_HEADERS = { ...ALL_HEADERS, attemptHeader: false }

const readFailure = <E>(
  call: Call,
  received: Cause.Cause<E>,
  watch: SendWatch | undefined
): Exit.Exit<never, E | TimedOut> => {
  const { cause, note } = takeNote(received)
  if (note === undefined) {
    const wallMillis = call.state.time.wallMillis()
    return failWithAdvice(cause, adviceOnTransport(errorOf(Exit.failCause(cause)), wallMillis, watch))
  }
  if (note.kind === "cut" && call.remainingMillis() !== Infinity) return failAsTimedOut(call)
  return failWithAdvice(cause, {
    didNotAct: note.kind === "refused" && watch?.sentSeveral !== true,
    retryAfterMillis: note.gaveUp ? Infinity : undefined
  })
}

/** One attempt: `send` goes round what sends its request, and `fail` reads its failure. */
const attemptOf = (call: Call, leftMillis: number, reserve: number) => {
  const watch = call.repeatable === true ? undefined : new SendWatch()
  const headers = headersToSend(ALL_HEADERS, call, leftMillis * (1 - reserve))
  return {
    send: <A, E, R>(rpc: Effect.Effect<A, E, R>) => RpcClient.withHeaders(watch?.around(rpc) ?? rpc, headers),
    fail: <E>(cause: Cause.Cause<E>) => readFailure(call, cause, watch)
  }
}

const reserveOf = (owner: string, policy: unknown, options: Options): number => {
  checkPolicy(owner, policy)
  return checkReserve(owner, options.reserve)
}

/**
 * Runs one call through a policy. It fails with `TimedOut` at an inherited deadline, even if the policy has no
 * `Timeout`. A contract does not tell reads from writes, so say which it is with `repeatable`. `Auto` repeats a call
 * that does not say only if its handler provably did not start, or failed with `transient: true`.
 *
 * Attempts send `x-request-timeout-ms`, `x-request-priority` and `x-request-attempt`. Several calls inside one `wrap`
 * are retried together, and all send the time that was left before the first.
 *
 * @example
 * client.GetUser({ id }).pipe(RpcClientPolicy.wrap(policy, { repeatable: true }))
 * client.Charge({ order }).pipe(RpcClientPolicy.wrap(policy, { repeatable: false }))
 */
export const wrap =
  <X>(policy: Policy<X>, options: Options = {}) =>
  <A, E, R>(rpc: Effect.Effect<A, E, R>): Effect.Effect<A, E | X | TimedOut, R> =>
    Effect.suspend(() => {
      const reserve = reserveOf("RpcClientPolicy.wrap", policy, options)
      return runRemote(policy, options, (call) => {
        const { fail, send } = attemptOf(call, call.remainingMillis(), reserve)
        return Effect.catchAllCause(send(rpc), fail)
      })
    })

/**
 * Runs one streaming call through a policy, as `policy.stream` does and with the rules of `wrap`.
 *
 * @example
 * client.Watch({ id }).pipe(RpcClientPolicy.stream(policy, { idleTimeout: "30 seconds" }))
 */
export const stream =
  <X>(policy: Policy<X>, options: Options = {}) =>
  <A, E, R>(rpc: Stream.Stream<A, E, R>): Stream.Stream<A, E | X | TimedOut, R> =>
    Stream.suspend(() => {
      const reserve = reserveOf("RpcClientPolicy.stream", policy, options)
      // A pull keeps only the first failure of a cause, and the server's note is the second.
      const withWholeCause = Stream.catchAllCause(rpc, Stream.fail)
      return streamRemote(policy, options, (call) =>
        Effect.map(toPull(withWholeCause), (pull) => {
          const { fail, send } = attemptOf(call, wholeStreamMillis(call), reserve)
          let pulls = 0
          return Effect.catchAll(
            Effect.suspend(() => (pulls++ === 0 ? send(pull) : pull)),
            fail
          )
        })
      )
    })

/**
 * The client's side of a middleware that `RpcServerPolicy.Tag` declared. With it, calls that are not wrapped send their
 * deadline and priority too.
 *
 * @example
 * RpcClient.make(Users).pipe(Effect.provide(RpcClientPolicy.layer(Guard)))
 */
export const layer = <Id, Service>(
  tag: Context.Tag<Id, Service>,
  options: LayerOptions = {}
): Layer.Layer<RpcMiddleware.ForClient<Id>> =>
  headerLayer(
    tag,
    Effect.sync(() => {
      const reserve = checkReserve("RpcClientPolicy.layer", options.reserve)
      return (rpc, own) =>
        readContext(({ call, deadline, priority }, now) => {
          const isOpenEnded = call?.held !== undefined && RpcSchema.isStreamSchema(rpc.successSchema)
          const leftMillis = isOpenEnded ? wholeStreamMillis(call) : millisLeft(deadline, now)
          const ours = Headers.fromInput(
            headersToSend(UNWRAPPED_HEADERS, { attempt: 1, priority }, leftMillis * (1 - reserve))
          )
          // What `wrap` or the caller has written stays.
          return Headers.merge(ours, own)
        })
    })
  )
