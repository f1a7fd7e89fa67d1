/**
 * How a server finds the facts of a call in its request.
 */
import * as Effect from "effect/Effect"
import type { Costs } from "../kernel/call.js"
import { checkOf } from "../kernel/options.js"
import type { Level } from "../kernel/priority.js"
import { warnOfUnknownNow } from "../kernel/readOptions.js"

/** The facts of a call, as functions of its request. */
export interface RequestOptions<Request> {
  /** Whose request it is, for the stages that count keys apart. Default: none. */
  readonly key?: ((request: Request) => string | undefined) | undefined
  /** What the request takes from a rate limit. Default: 1. */
  readonly cost?: ((request: Request) => number | undefined) | undefined
  /** What it takes from the rate limits that name a unit. Default: nothing. */
  readonly costs?: ((request: Request) => Costs | undefined) | undefined
  /** What the request takes from a concurrency limit. Default: 1. */
  readonly permits?: ((request: Request) => number | undefined) | undefined
  /** Its level in queues and in the handler's calls. See `callerPriority`. Default: `"normal"`, whatever it asks for. */
  readonly priority?: ((request: Request) => Level | undefined) | undefined
  /**
   * The answer when a `perKey` concurrency limit refuses a key. With 429 the refusal is a `RateLimited`, in RPC and
   * gRPC too. Default: 503.
   */
  readonly keyOverloadStatus?: 429 | 503 | undefined
}

type Found<A, E, R> = A | undefined | Effect.Effect<A | undefined, E, R>

/** The same, where the key and the costs may take an Effect to find. It runs before the policy, the key's first. */
export interface LookupOptions<Request, E = never, R = never, E2 = never, R2 = never> extends Omit<
  RequestOptions<Request>,
  "key" | "costs"
> {
  readonly key?: ((request: Request) => Found<string, E, R>) | undefined
  readonly costs?: ((request: Request) => Found<Costs, E2, R2>) | undefined
}

const FUNCTIONS = ["key", "cost", "costs", "permits", "priority"] as const

/** `otherKeys` are the transport's own options. */
export const checkRequestOptions = (
  owner: string,
  options: LookupOptions<never, unknown, unknown, unknown, unknown>,
  otherKeys: ReadonlyArray<string>
): void => {
  const check = checkOf(owner)
  warnOfUnknownNow(owner, options, [...FUNCTIONS, "keyOverloadStatus", ...otherKeys])
  for (const name of FUNCTIONS) {
    const value: unknown = options[name]
    if (value !== undefined && typeof value !== "function") check.refuse(name, value, "a function of the request")
  }
  const status: unknown = options.keyOverloadStatus ?? 503
  if (status !== 429 && status !== 503) check.refuse("keyOverloadStatus", status, "429 or 503")
}

/** Continues with what was found, and spends no step on a plain value. */
export const withFound = <A, B, E, R>(
  found: Found<A, E, R>,
  next: (value: A | undefined) => Effect.Effect<B, E, R>
): Effect.Effect<B, E, R> =>
  Effect.isEffect(found)
    ? Effect.flatMap(found as Effect.Effect<A | undefined, E, R>, next)
    : next(found as A | undefined)
