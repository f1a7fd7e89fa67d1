/**
 * The options of a client that runs through a policy, whatever its requests and responses are.
 */
import type * as Duration from "effect/Duration"
import type * as Effect from "effect/Effect"
import type { Costs } from "../../kernel/call.js"
import { followBlock } from "../../kernel/fileBlocks.js"
import { type Check, checkOf } from "../../kernel/options.js"
import type { Policy } from "../../kernel/policy.js"
import { warnOfUnknownNow } from "../../kernel/readOptions.js"
import type { Classify, Verdict } from "../../kernel/verdict.js"
import { TIMEOUT_HEADER, type TimeoutHeader, timeoutHeaders } from "../../lib/headers.js"
import type { Balancer } from "../../stages/balancer/Balancer.js"
import { type CatchUp, makeCatchUp } from "../catchUp.js"
import { checkReserve, type HeaderSettings } from "../client.js"
import { Pauses } from "./pause.js"
import { hostOf } from "./rules.js"

export type HeaderValues = Readonly<Record<string, string>>

type Found<A, Async> = A | (PromiseLike<A> & Async)

/** With `never` as `Async`, no function may return a promise. */
export interface ClientOptions<Request, Response, Async = unknown> {
  /** Whose call it is, for the stages that count keys apart; see `HttpClientPolicy.host`. Default: none. */
  readonly key?: ((request: Request) => Found<string | number | null | undefined, Async>) | undefined
  /** What a request takes from a rate limit. Default: 1. */
  readonly cost?: ((request: Request) => Found<number | undefined, Async>) | undefined
  /** What a request takes from the rate limits that name a unit. Default: nothing. */
  readonly costs?: ((request: Request) => Found<Costs | undefined, Async>) | undefined
  /** What a request takes from a concurrency limit. Default: 1. */
  readonly permits?: ((request: Request) => Found<number | undefined, Async>) | undefined
  /** Asked for a verdict before the policy's own `classify`. A response of any status is a success. Default: none. */
  readonly classify?: Classify<Response> | undefined
  /**
   * Whether the server may get a request twice; `undefined` leaves it to the default. Default: for GET, HEAD, OPTIONS,
   * TRACE, PUT and DELETE, and as `idempotencyKey` says.
   */
  readonly idempotent?: ((request: Request) => boolean | undefined) | undefined
  /**
   * Says that the server honours `Idempotency-Key`. `"given"`: a request that has one may be repeated. `"generate"`:
   * also, one that needs a key and has none gets a random one, the same on each attempt. Default: the key is ignored.
   */
  readonly idempotencyKey?: "given" | "generate" | undefined
  /**
   * Whether a request's body can be sent again, as a stream that reopens its file can; `undefined` leaves it to the
   * default. Default: any body but a stream.
   */
  readonly replayable?: ((request: Request) => boolean | undefined) | undefined
  /**
   * Headers to set on each attempt. It is asked just before the attempt is sent, so a retry can carry a new token,
   * where the client's own `mapRequest` runs only once for a call. Default: none.
   */
  readonly headers?: ((request: Request) => Found<HeaderValues, Async> | Effect.Effect<HeaderValues>) | undefined
  /** The header that carries an attempt's time left, or `false` for none. Default: `"x-request-timeout-ms"`. */
  readonly timeoutHeader?: TimeoutHeader | false | undefined
  /** The share of the time left that the server is not told of. At least 0 and below 1. Default: 0.1. */
  readonly reserve?: number | undefined
  /** Whether to send `x-request-attempt`. Default: `true`. */
  readonly attemptHeader?: boolean | undefined
  /** Whether to send `x-request-priority`. Default: `true`. */
  readonly priorityHeader?: boolean | undefined
  /**
   * Reads the body inside the attempt, so that a cut in mid-body is retried. A body above `maxBytes` (0 or more,
   * 10 MiB by default) fails the call. Default: `false`.
   */
  readonly bufferBody?: boolean | { readonly maxBytes?: number | undefined } | undefined
  /**
   * `"body"`: permits are held until the body ends, a failure in it counts against the server, and the policy's
   * timeouts end at the answer. A body that nobody begins to read in 30 seconds is abandoned. Default: `"headers"`.
   */
  readonly releaseAt?: "headers" | "body" | undefined
  /** The longest wait for more of a body that has room for it. Above 0, and may be infinite. Default: none. */
  readonly idleTimeout?: Duration.DurationInput | undefined
  /**
   * Waits inside the attempt for the first bytes of a 2xx response, or for the first event of an event stream, so that
   * a stall or cut before them is retried. A function also gives their text a verdict. It stops waiting for a whole
   * event after 64 KiB. Default: `false`.
   */
  readonly firstChunk?: boolean | ((text: string) => Verdict | undefined) | undefined
  /**
   * Pauses this client's calls to a server that says that its rate limit is spent, for the `key` that was told so. A
   * call that would wait past `maxWait` (0 or more, 1 minute by default) or its deadline fails with `RateLimited`.
   * Default: `false`.
   */
  readonly followRateLimits?: boolean | { readonly maxWait?: Duration.DurationInput | undefined } | undefined
  /** Chooses each attempt's base URL, which replaces any origin that the request has. Default: none. */
  readonly balancer?: Balancer<string | URL> | undefined
}

/** What the exchanges of one client share. */
export interface Settings<Request, Response> extends HeaderSettings {
  readonly owner: string
  readonly check: Check
  readonly options: ClientOptions<Request, Response>
  readonly catchUp: CatchUp
  readonly balancer: Balancer<string | URL> | undefined
  readonly reserve: number
  readonly bufferBytes: number | undefined
  readonly releaseAt: "headers" | "body"
  readonly firstChunk: ((text: string) => Verdict | undefined) | undefined
  readonly pauses: Pauses | undefined
}

const KEYS: Record<keyof ClientOptions<never, never>, 0> = {
  key: 0,
  cost: 0,
  costs: 0,
  permits: 0,
  classify: 0,
  idempotent: 0,
  idempotencyKey: 0,
  replayable: 0,
  headers: 0,
  timeoutHeader: 0,
  reserve: 0,
  attemptHeader: 0,
  priorityHeader: 0,
  bufferBody: 0,
  releaseAt: 0,
  idleTimeout: 0,
  firstChunk: 0,
  followRateLimits: 0,
  balancer: 0
}
const FUNCTIONS = ["key", "cost", "costs", "permits", "idempotent", "replayable", "headers"] as const
const MAX_BUFFER_BYTES = 10 * 1024 * 1024
const MAX_WAIT_MILLIS = 60_000

const fieldsOf = <A extends object>(option: boolean | A | undefined): Partial<A> | undefined =>
  option === true ? {} : option || undefined

const settingsOf = <Request, Response>(
  owner: string,
  options: ClientOptions<Request, Response>
): Settings<Request, Response> => {
  const check = checkOf(owner)
  const { balancer, firstChunk = false, idempotencyKey } = options
  if (idempotencyKey !== undefined) check.oneOf("idempotencyKey", idempotencyKey, ["given", "generate"])
  if (typeof firstChunk !== "function" && typeof firstChunk !== "boolean") {
    check.refuse("firstChunk", firstChunk, "a boolean or a function")
  }
  for (const name of FUNCTIONS) {
    const value: unknown = options[name]
    if (value !== undefined && typeof value !== "function") check.refuse(name, value, "a function of the request")
  }
  check.millis("idleTimeout", options.idleTimeout ?? Infinity, { above: 0, infinite: true })
  const buffer = fieldsOf(options.bufferBody)
  const follow = fieldsOf(options.followRateLimits)
  const range = { min: 0, infinite: true }
  const maxWaitMillis = check.millis("followRateLimits.maxWait", follow?.maxWait ?? MAX_WAIT_MILLIS, range)
  return {
    owner,
    check,
    options,
    catchUp: makeCatchUp(),
    balancer,
    timeoutHeader: check.oneOf("timeoutHeader", options.timeoutHeader ?? TIMEOUT_HEADER, [...timeoutHeaders, false]),
    reserve: checkReserve(owner, options.reserve),
    attemptHeader: options.attemptHeader ?? true,
    priorityHeader: options.priorityHeader ?? true,
    bufferBytes: buffer && check.integer("bufferBody.maxBytes", buffer.maxBytes ?? MAX_BUFFER_BYTES, range),
    releaseAt: check.oneOf("releaseAt", options.releaseAt ?? "headers", ["headers", "body"]),
    firstChunk: firstChunk === true ? () => undefined : firstChunk || undefined,
    pauses: follow && new Pauses(maxWaitMillis)
  }
}

/**
 * Checks a client's options at once. Given the client's policy, the result gives the current settings: if the policy
 * is from a file, its `client` block goes before the options, also after a reload.
 */
export const followSettings = <Request extends { readonly url: string }, Response>(
  owner: string,
  options: ClientOptions<Request, Response>,
  otherKeys: ReadonlyArray<string> = []
): ((policy: Policy<unknown>) => () => Settings<Request, Response>) => {
  warnOfUnknownNow(owner, options, [...Object.keys(KEYS), ...otherKeys])
  let { pauses } = settingsOf(owner, options)
  return (policy) =>
    followBlock(policy, "client", ({ key, ...plain }) => {
      const settings = settingsOf(owner, { ...options, ...plain, ...(key === "host" && { key: hostOf }) })
      // The pauses that servers have asked for outlast a change of options.
      if (pauses !== undefined) settings.pauses?.takeOver(pauses)
      pauses = settings.pauses ?? pauses
      return settings
    })
}
