/**
 * A grpc-js call has no deadline unless each call site sets one, and goes on after its caller has left. This module
 * turns a client's methods into Effects and Streams that run through a policy, send the time left and cancel when left.
 */
import type * as Grpc from "@grpc/grpc-js"
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import { dual } from "effect/Function"
import * as Predicate from "effect/Predicate"
import * as Stream from "effect/Stream"
import type { TimedOut } from "../Errors.js"
import { checkOf } from "../kernel/options.js"
import { checkAnswer } from "../kernel/predicates.js"
import { makeCatchUp } from "../transport/catchUp.js"
import { checkPolicy, checkReserve, runRemote, streamRemote } from "../transport/client.js"
import type { CallOptions, Policy } from "../Policy.js"
import { callUnary, openStream, type Stub } from "./attempt.js"
import type { GrpcError } from "./GrpcError.js"

export interface Options {
  /** The longest wait for an answer or a first message, if the attempt has no deadline. Above 0. Default: none. */
  readonly defaultTimeout?: Duration.DurationInput | undefined
  /** The share of the remaining time that is not sent, for the answer to come back in. From 0, below 1. Default: 0.1. */
  readonly reserve?: number | undefined
  /** Whose call it is, for the stages that count keys apart. `method` is a path: `"/bank.Bank/Charge"`. Default: none. */
  readonly key?: ((method: string, request: unknown) => string | undefined) | undefined
  /** What a call takes from a rate limit. Default: 1. */
  readonly cost?: ((method: string, request: unknown) => number | undefined) | undefined
  /**
   * Whether the server may get a call twice, for all calls or for each. If not, it is tried again only when its handler
   * provably did not start. Default: `true` for a method with an `idempotency_level` in its `.proto` file, and
   * otherwise not said.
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
type Method<Request, Response, X> = (
  request: Request,
  options?: MethodOptions<Response>
) => Effect.Effect<Response, GrpcError | TimedOut | X>

/** A server-streaming method under a policy that adds the errors `X`. */
type StreamMethod<Request, Response, X> = (
  request: Request,
  options?: MethodOptions<Response>
) => Stream.Stream<Response, GrpcError | TimedOut | X>

type MethodOf<F, X> = F extends (...args: never) => Grpc.ClientWritableStream<never> | AsyncIterable<unknown>
  ? never
  : F extends (request: infer Request, ...rest: infer Rest) => Grpc.ClientUnaryCall
    ? Rest extends readonly [...ReadonlyArray<unknown>, (error: never, response: infer Response) => unknown]
      ? Method<Request, Exclude<Response, undefined>, X>
      : never
    : never

type StreamMethodOf<F, X> = F extends (...args: never) => Grpc.ClientWritableStream<never>
  ? never
  : F extends (request: infer Request, ...rest: never) => Grpc.ClientReadableStream<infer Response>
    ? StreamMethod<Request, Response, X>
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

/** The same for its server-streaming methods. */
export type StreamClient<C, X> = string extends keyof C
  ? Readonly<Record<string, StreamMethod<unknown, unknown, X>>>
  : {
      readonly [
        K in Exclude<keyof C, keyof Grpc.Client> as [StreamMethodOf<C[K], X>] extends [never] ? never : K
      ]: StreamMethodOf<C[K], X>
    }

const idempotentLevels: ReadonlySet<unknown> = new Set(["NO_SIDE_EFFECTS", "IDEMPOTENT"])

const isStub = (member: unknown): member is Stub =>
  Predicate.hasProperty(member, "requestStream") && member.requestStream === false

/** Every member's name, through the prototypes, since a client may be of a subclass of the generated one. */
const namesOf = (object: object | null): ReadonlyArray<string> =>
  object === null ? [] : [...Object.keys(object), ...namesOf(Object.getPrototypeOf(object))]

const hasClient = (args: IArguments): boolean => Predicate.hasProperty(args[0], "makeUnaryRequest")

const methodsOf =
  (owner: string, isStreaming: boolean) =>
  (client: Grpc.Client, policy: Policy<unknown>, { cost, defaultTimeout, key, repeatable, reserve }: Options = {}) => {
    checkPolicy(owner, policy)
    const isRepeatable = typeof repeatable === "function" ? repeatable : () => repeatable
    const settings = {
      client,
      defaultMillis: checkOf(owner).millis("defaultTimeout", defaultTimeout ?? Infinity, { above: 0, infinite: true }),
      reserve: checkReserve(owner, reserve)
    }
    const catchUp = makeCatchUp()
    const methodOf =
      (stub: Stub) =>
      (request: unknown, options: MethodOptions = {}) => {
        const plan = { ...settings, stub, request, metadata: options.metadata, callOptions: options.callOptions }
        const start = () => {
          const declared = checkAnswer(owner, "repeatable", isRepeatable(stub.path, request))
          const facts = {
            ...options,
            key: options.key ?? key?.(stub.path, request),
            cost: options.cost ?? cost?.(stub.path, request),
            repeatable: options.repeatable ?? (declared === false ? false : undefined)
          }
          const level = stub.options?.idempotency_level
          const isOrdered = level === "IDEMPOTENT" && (declared ?? options.repeatable) === undefined
          return { facts, remote: { isIdempotent: declared ?? idempotentLevels.has(level), isOrdered } }
        }
        return isStreaming
          ? Stream.suspend(() => {
              const { facts, remote } = start()
              return streamRemote(policy, facts, (call) => catchUp(() => openStream(plan, call)), remote)
            })
          : Effect.suspend(() => {
              const { facts, remote } = start()
              return runRemote(policy, facts, (call) => catchUp(() => callUnary(plan, call)), remote)
            })
      }
    return Object.fromEntries(
      namesOf(client).flatMap((name) => {
        const member: unknown = Reflect.get(client, name)
        return isStub(member) && member.responseStream === isStreaming ? [[name, methodOf(member)]] : []
      })
    )
  }

/**
 * Gives the unary methods of a grpc-js client as Effects that run through a policy. They fail with `TimedOut` at an
 * inherited deadline, even without a `Timeout`. The client stays yours to close.
 *
 * Attempts send `x-request-priority` and, after the first, `grpc-previous-rpc-attempts`. A write is retried only if no
 * connection could be made, the server refused the HTTP/2 stream or the credentials, or `GrpcServerPolicy` refused the
 * call. When the time sent runs out, the call is not retried within the reserve, and counts against the server only if
 * the limit was this policy's or the call had hung. A request that cannot be serialized or is too large to send, and a
 * cancellation by a parent call, count for nothing.
 *
 * @example
 * const bank = GrpcClientPolicy.wrap(new BankClient(address, credentials), policy, { defaultTimeout: "5 seconds" })
 * const receipt = yield* bank.charge({ order }, { repeatable: false })
 */
export const wrap: {
  <X>(policy: Policy<X>, options?: Options): <C extends Grpc.Client>(client: C) => Client<C, X>
  <C extends Grpc.Client, X>(client: C, policy: Policy<X>, options?: Options): Client<C, X>
} = dual(hasClient, methodsOf("GrpcClientPolicy.wrap", false))

/**
 * Gives its server-streaming methods as Streams that run as `policy.stream` does.
 *
 * The timeout travels as `x-request-timeout-ms`. `grpc-timeout` would cut the whole stream, so it carries only an
 * inherited deadline, and not one from an enclosing stream or server.
 *
 * @example
 * const quotes = GrpcClientPolicy.streams(client, policy).watch({ symbol }, { idleTimeout: "10 seconds" })
 */
export const streams: {
  <X>(policy: Policy<X>, options?: Options): <C extends Grpc.Client>(client: C) => StreamClient<C, X>
  <C extends Grpc.Client, X>(client: C, policy: Policy<X>, options?: Options): StreamClient<C, X>
} = dual(hasClient, methodsOf("GrpcClientPolicy.streams", true))
