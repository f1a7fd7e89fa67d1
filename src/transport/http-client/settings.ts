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

type Awaitable<A> = A | PromiseLike<A>

/** `HttpClientPolicy.Options` says what each means. */
export interface ClientOptions<Request, Response> {
  readonly key?: ((request: Request) => Awaitable<string | number | null | undefined>) | undefined
  readonly cost?: ((request: Request) => Awaitable<number | undefined>) | undefined
  readonly costs?: ((request: Request) => Awaitable<Costs | undefined>) | undefined
  readonly permits?: ((request: Request) => Awaitable<number | undefined>) | undefined
  readonly classify?: Classify<Response> | undefined
  readonly idempotent?: ((request: Request) => boolean | undefined) | undefined
  readonly idempotencyKey?: "given" | "generate" | undefined
  readonly replayable?: ((request: Request) => boolean | undefined) | undefined
  readonly headers?:
    ((request: Request) => HeaderValues | PromiseLike<HeaderValues> | Effect.Effect<HeaderValues>) | undefined
  readonly timeoutHeader?: TimeoutHeader | false | undefined
  readonly reserve?: number | undefined
  readonly attemptHeader?: boolean | undefined
  readonly priorityHeader?: boolean | undefined
  readonly bufferBody?: boolean | { readonly maxBytes?: number | undefined } | undefined
  readonly releaseAt?: "headers" | "body" | undefined
  readonly idleTimeout?: Duration.DurationInput | undefined
  readonly firstChunk?: boolean | ((text: string) => Verdict | undefined) | undefined
  readonly followRateLimits?: boolean | { readonly maxWait?: Duration.DurationInput | undefined } | undefined
  readonly balancer?: Balancer<string | URL> | undefined
}

/** What the exchanges of one client share. */
export interface Settings<Request, Response> extends HeaderSettings {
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
