/**
 * A grpc-js call has no deadline unless each call site sets one, and goes on after its caller has left. This module
 * turns a client's unary methods into Effects that run through a policy, send the time left and cancel on interruption.
 */
import * as Grpc from "@grpc/grpc-js"
import * as Cause from "effect/Cause"
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import type * as Exit from "effect/Exit"
import { dual } from "effect/Function"
import * as Predicate from "effect/Predicate"
import { formatTimeout, PRIORITY_HEADER, readTimeoutMillis } from "../lib/headers.js"
import type { TimedOut } from "../Errors.js"
import { checkOf } from "../kernel/options.js"
import { makeCatchUp } from "../transport/catchUp.js"
import { checkPolicy, checkReserve, failAsTimedOut, failWithAdvice, runRemote } from "../transport/client.js"
import type { Call, CallOptions, Policy } from "../Policy.js"
import { GrpcError } from "./GrpcError.js"
import { getterOf, MAX_INT32, OUTCOME_TRAILER, PREVIOUS_ATTEMPTS_HEADER, readPushbackMillis } from "./status.js"

export interface Options {
  /** The limit of an attempt that has no deadline from its policy or its caller. Above 0. Default: none. */
  readonly defaultTimeout?: Duration.DurationInput | undefined
  /** The share of the remaining time that is not sent, for the answer to come back in. From 0, below 1. Default: 0.1. */
  readonly reserve?: number | undefined
  /** Whose call it is, for the stages that count keys apart. `method` is a path: `"/bank.Bank/Charge"`. Default: none. */
  readonly key?: ((method: string, request: unknown) => string | undefined) | undefined
  /** What a call takes from a rate limit. Default: 1. */
  readonly cost?: ((method: string, request: unknown) => number | undefined) | undefined
  /**
   * Whether the server may get a call twice, for all calls or for each. If not, it is tried again only when its handler
   * provably did not start. Default: it may, unless the call says `repeatable: false`.
   */
  readonly repeatable?: boolean | ((method: string, request: unknown) => boolean | undefined) | undefined
}

/** The facts of one call, and what grpc-js takes for it. */
export interface MethodOptions<Response = unknown> extends CallOptions<Response, GrpcError | TimedOut> {
  /** It is copied for each attempt, and never changed. Default: none. */
  readonly metadata?: Grpc.Metadata | undefined
  /** Credentials, interceptors and the like. The deadline comes from a `Timeout` instead. Default: none. */
  readonly callOptions?: Omit<Grpc.CallOptions, "deadline"> | undefined
}

/** A unary method under a policy that adds the errors `X`. */
export type Method<Request, Response, X> = (
  request: Request,
  options?: MethodOptions<Response>
) => Effect.Effect<Response, GrpcError | TimedOut | X>

type MethodOf<F, X> = F extends (...args: never) => Grpc.ClientWritableStream<never> | AsyncIterable<unknown>
  ? never
  : F extends (request: infer Request, ...rest: infer Rest) => Grpc.ClientUnaryCall
    ? Rest extends readonly [...ReadonlyArray<unknown>, (error: never, response: infer Response) => unknown]
      ? Method<Request, Exclude<Response, undefined>, X>
      : never
    : never

/** The unary methods of the client `C`. Those of a client without generated types take and give `unknown`. */
export type Client<C, X> = string extends keyof C
  ? Readonly<Record<string, Method<unknown, unknown, X>>>
  : {
      readonly [K in Exclude<keyof C, keyof Grpc.Client> as [MethodOf<C[K], X>] extends [never] ? never : K]: MethodOf<
        C[K],
        X
      >
    }

interface Unary {
  (
    request: unknown,
    metadata: Grpc.Metadata,
    options: Grpc.CallOptions,
    done: Grpc.requestCallback<unknown>
  ): Grpc.ClientUnaryCall
  readonly path: string
}

const DAY_MILLIS = 86_400_000
/** grpc-js runs its timers on the wall clock, in whole milliseconds, and they may fire that much early. */
const TIMER_SLACK_MILLIS = 3

/** The time to give grpc-js, which mishandles two ranges of very long ones. */
const sendableMillis = (millis: number): number => {
  // Just under 10^8 of a unit, it would round up to nine digits, so the rounding is done for it.
  const rounded = readTimeoutMillis((name) => (name === "grpc-timeout" ? formatTimeout(name, millis) : undefined))!
  // Its server wraps the time at 32 bits, which makes 30 days a spent deadline.
  return rounded > MAX_INT32 && (rounded | 0) < DAY_MILLIS ? MAX_INT32 - 1000 : rounded
}

const metadataFor = (call: Call, given: Grpc.Metadata | undefined): Grpc.Metadata => {
  const metadata = given?.clone() ?? new Grpc.Metadata()
  // A handler may pass its own request's metadata on, with its caller's values still in it.
  metadata.remove(PREVIOUS_ATTEMPTS_HEADER)
  if (call.attempt > 1) metadata.set(PREVIOUS_ATTEMPTS_HEADER, String(call.attempt - 1))
  metadata.set(PRIORITY_HEADER, call.priority)
  return metadata
}

/** grpc-js's words for a call that found no connection. */
const UNCONNECTED = /^((\w+: )?No connection established|Name resolution failed)/
/** Its words for a call that failed through the caller's own doing, which says nothing about the server. */
const OWN_FAULT =
  /^(Request message serialization failure|Attempted to send message with a size|Cancelled by parent call)/

interface Settings {
  readonly client: Grpc.Client
  readonly defaultMillis: number
  readonly reserve: number
}

const timeToSend = (call: Call, { defaultMillis, reserve }: Settings): number => {
  const leftMillis = call.remainingMillis()
  if (leftMillis === Infinity) return defaultMillis === Infinity ? Infinity : sendableMillis(defaultMillis)
  // No peer sets a timer that far off, so there is no last-moment answer to leave room for.
  return sendableMillis(leftMillis > MAX_INT32 ? leftMillis : leftMillis * (1 - reserve))
}

const attempt = (
  unary: Unary,
  request: unknown,
  options: MethodOptions,
  settings: Settings,
  call: Call
): Effect.Effect<unknown, GrpcError | TimedOut> =>
  Effect.async((resume) => {
    const startedAt = call.now()
    const sentMillis = timeToSend(call, settings)
    let hasHeaders = false
    let isCancelled = false

    const readFailure = (error: Grpc.ServiceError): Exit.Exit<never, GrpcError | TimedOut> => {
      const { code, details, metadata } = error
      const outcome = getterOf(metadata)(OUTCOME_TRAILER)
      const ranOut = outcome === "cut" || call.now() - startedAt >= sentMillis - TIMER_SLACK_MILLIS
      if (code === Grpc.status.DEADLINE_EXCEEDED && sentMillis !== Infinity && ranOut) {
        return failAsTimedOut(call, settings.defaultMillis)
      }
      // A server can pass on grpc-js's words from a call of its own, but its answer always has headers or trailers.
      const isLocal = !hasHeaders && Object.keys(metadata.getMap()).length === 0
      return failWithAdvice(Cause.fail(new GrpcError({ code, details, metadata, method: unary.path })), {
        verdict: isLocal && OWN_FAULT.test(details) ? "ignore" : undefined,
        retryAfterMillis: readPushbackMillis(metadata),
        neverStarted:
          outcome === "refused" || (isLocal && code === Grpc.status.UNAVAILABLE && UNCONNECTED.test(details))
      })
    }

    const callOptions = { ...options.callOptions, deadline: Date.now() + sentMillis }
    const headers = metadataFor(call, options.metadata)
    const sent = unary.call(settings.client, request, headers, callOptions, (error, response) => {
      if (!isCancelled) resume(error === null ? Effect.succeed(response) : readFailure(error))
    })
    sent.once("metadata", () => (hasHeaders = true))
    return Effect.sync(() => {
      isCancelled = true
      sent.cancel()
    })
  })

const isUnary = (member: unknown): member is Unary =>
  Predicate.hasProperty(member, "requestStream") &&
  member.requestStream === false &&
  Predicate.hasProperty(member, "responseStream") &&
  member.responseStream === false

/** Every member's name, through the prototypes, since a client may be of a subclass of the generated one. */
const namesOf = (object: object | null): ReadonlyArray<string> =>
  object === null ? [] : [...Object.keys(object), ...namesOf(Object.getPrototypeOf(object))]

/**
 * Gives the unary methods of a grpc-js client as Effects that run through a policy. They fail with `TimedOut` at an
 * inherited deadline, even if the policy has no `Timeout`. The client stays yours to close.
 *
 * @example
 * const bank = GrpcClientPolicy.wrap(new BankClient(address, credentials), policy, { defaultTimeout: "5 seconds" })
 * const receipt = yield* bank.charge({ order }, { repeatable: false })
 */
export const wrap: {
  <X>(policy: Policy<X>, options?: Options): <C extends Grpc.Client>(client: C) => Client<C, X>
  <C extends Grpc.Client, X>(client: C, policy: Policy<X>, options?: Options): Client<C, X>
} = dual(
  (args) => Predicate.hasProperty(args[0], "makeUnaryRequest"),
  (client: Grpc.Client, policy: Policy<unknown>, { cost, defaultTimeout, key, repeatable, reserve }: Options = {}) => {
    const owner = "GrpcClientPolicy.wrap"
    checkPolicy(owner, policy)
    const isRepeatable = typeof repeatable === "function" ? repeatable : () => repeatable
    const settings = {
      client,
      defaultMillis: checkOf(owner).millis("defaultTimeout", defaultTimeout ?? Infinity, { above: 0, infinite: true }),
      reserve: checkReserve(owner, reserve)
    }
    const catchUp = makeCatchUp()
    const methodOf =
      (unary: Unary): Method<unknown, unknown, unknown> =>
      (request, options = {}) =>
        Effect.suspend(() => {
          const facts = {
            ...options,
            key: options.key ?? key?.(unary.path, request),
            cost: options.cost ?? cost?.(unary.path, request),
            repeatable: options.repeatable ?? (isRepeatable(unary.path, request) === false ? false : undefined)
          }
          return runRemote(policy, facts, (call) => catchUp(() => attempt(unary, request, options, settings, call)))
        })
    return Object.fromEntries(
      namesOf(client).flatMap((name) => {
        const member: unknown = Reflect.get(client, name)
        return isUnary(member) ? [[name, methodOf(member)]] : []
      })
    )
  }
)
