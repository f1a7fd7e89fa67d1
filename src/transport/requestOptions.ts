/**
 * The options that all server middlewares share, from code and from the `server` block of a configuration file.
 */
import type * as Duration from "effect/Duration"
import type * as Effect from "effect/Effect"
import type { Costs } from "../kernel/call.js"
import { checkOf } from "../kernel/options.js"
import type { Level } from "../kernel/priority.js"
import { warnOfUnknownNow } from "../kernel/readOptions.js"
import { type GetHeader, readPriority } from "../lib/headers.js"
import { rateLimitForms, type RateLimitHeaders } from "./http/rateLimitHeaders.js"

/** The facts of a call, as functions of its request. */
export interface RequestOptions<Request> {
  /** `true` hands the request to its handler as if the middleware were not there, also in a drain. Default: never. */
  readonly skip?: ((request: Request) => boolean) | undefined
  /** Whose request it is, for the stages that count keys apart. Default: none. */
  readonly key?: ((request: Request) => string | number | null | undefined) | undefined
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
  readonly key?: ((request: Request) => Found<string | number | null, E, R>) | undefined
  readonly costs?: ((request: Request) => Found<Costs, E2, R2>) | undefined
}

/** The options that only HTTP servers have. */
export interface HeaderOptions {
  /** The form of the headers that say how much of a rate limit is left, or `false` for none. Default: `"draft-10"`. */
  readonly rateLimitHeaders?: RateLimitHeaders | false | undefined
  /** The `Retry-After` of a 503 whose stage cannot tell when there will be room. 0 or more. Default: 1 second. */
  readonly retryAfter?: Duration.DurationInput | undefined
}

const LOOKUPS = ["skip", "key", "cost", "costs", "permits", "priority"] as const

/** Any middleware's options. Each function may give its result as it is, as an Effect or as a promise. */
export type AnyOptions<Request> = HeaderOptions &
  Pick<RequestOptions<Request>, "keyOverloadStatus"> & {
    readonly [Name in (typeof LOOKUPS)[number]]?: ((request: Request) => unknown) | undefined
  } & { readonly respond?: ((...refused: never) => unknown) | undefined }

/** The options of `clientAddress`. */
interface AddressOptions {
  readonly trustedHops?: number | undefined
  readonly ipv6Prefix?: number | undefined
}

export interface Addresses<Request> {
  /** Makes the `key` function that gives a request's client. */
  readonly keyOf: (options: AddressOptions) => (request: Request) => string
  /** Makes the test of whether such a key lies in one of the ranges. */
  readonly inRanges: (ranges: ReadonlyArray<string>) => (key: string) => boolean
}

/** How one kind of middleware reads its requests. */
export interface Protocol<Request> {
  /** The middleware's name, for messages. */
  readonly owner: string
  readonly isHttp: boolean
  /** For simulated requests, which bring their own key and priority, and have nothing that a `server` block reads. */
  readonly ignoresFile?: boolean
  readonly headerOf: (request: Request) => GetHeader
  /** Default: the shortest of the timeout headers. */
  readonly timeoutMillisOf?: (request: Request) => number | undefined
  /** The request's path, with or without its query, or the name of its procedure. */
  readonly pathOf: (request: Request) => string
  /** Default: none, as the requests do not show their client's address. */
  readonly addresses?: Addresses<Request>
}

/** The wait after a refusal whose stage cannot tell when there will be room. */
export const DEFAULT_WAIT_MILLIS = 1000

export interface AnswerSettings {
  readonly form: RateLimitHeaders | false
  readonly retryAfterMillis: number
}

export const DEFAULT_ANSWERS: AnswerSettings = { form: "draft-10", retryAfterMillis: DEFAULT_WAIT_MILLIS }

export type Settings<Request> = AnyOptions<Request> & AnswerSettings

/** Throws for a bad option, and warns of an unknown one. */
export const checkOptions = <Request>({ isHttp, owner }: Protocol<Request>, options: AnyOptions<Request>): void => {
  const check = checkOf(owner)
  const functions = [...LOOKUPS, "respond"] as const
  const others = isHttp ? ["keyOverloadStatus", "rateLimitHeaders", "retryAfter"] : ["keyOverloadStatus"]
  warnOfUnknownNow(owner, options, [...functions, ...others])
  for (const name of functions) {
    const value: unknown = options[name]
    if (value !== undefined && typeof value !== "function") check.refuse(name, value, "a function of the request")
  }
  const status: unknown = options.keyOverloadStatus ?? 503
  if (status !== 429 && status !== 503) check.refuse("keyOverloadStatus", status, "429 or 503")
  answerSettingsOf(owner, options)
}

const answerSettingsOf = (owner: string, { rateLimitHeaders, retryAfter }: HeaderOptions): AnswerSettings => ({
  form: checkOf(owner).oneOf("rateLimitHeaders", rateLimitHeaders ?? DEFAULT_ANSWERS.form, [...rateLimitForms, false]),
  retryAfterMillis: checkOf(owner).millis("retryAfter", retryAfter ?? DEFAULT_WAIT_MILLIS)
})

/** A file's `server` block, as `config/sections.ts` declares it. */
export interface ServerBlock extends HeaderOptions, AddressOptions, Pick<RequestOptions<never>, "keyOverloadStatus"> {
  readonly key?: "address" | false | { readonly header: string } | undefined
  readonly callerPriority?: boolean | undefined
  readonly skip?: { readonly paths?: ReadonlyArray<string>; readonly addresses?: ReadonlyArray<string> } | undefined
}

const addressesOf = <Request>({ addresses, owner }: Protocol<Request>, option: string, given: unknown) =>
  addresses ?? checkOf(owner).refuse(option, given, "no address, since this middleware's requests do not show one")

/** Paths are matched as they were sent, so no other spelling of a limited path can pass for a listed one. */
const skipOf = <Request>(protocol: Protocol<Request>, { skip, trustedHops }: ServerBlock) => {
  const tests: Array<(request: Request) => boolean> = []
  const paths = new Set(skip?.paths)
  if (paths.size > 0) tests.push((request) => paths.has(protocol.pathOf(request).split("?", 1)[0]!))
  if (skip?.addresses !== undefined && skip.addresses.length > 0) {
    const addresses = addressesOf(protocol, "server.skip.addresses", skip.addresses)
    const [addressOf, isListed] = [
      addresses.keyOf({ ipv6Prefix: 128, trustedHops }),
      addresses.inRanges(skip.addresses)
    ]
    tests.push((request) => isListed(addressOf(request)))
  }
  return (request: Request) => tests.some((test) => test(request))
}

const keyOf = <Request>(protocol: Protocol<Request>, { ipv6Prefix, key, trustedHops }: ServerBlock) => {
  if (key === "address") return addressesOf(protocol, "server.key", key).keyOf({ ipv6Prefix, trustedHops })
  if (typeof key !== "object") return undefined
  const name = key.header.toLowerCase()
  return (request: Request) => {
    const value = protocol.headerOf(request)(name)
    // A name such as `constructor` finds a member of every object.
    return typeof value === "string" ? value : undefined
  }
}

/** What the file gives goes before the same option in code, but its `skip` adds to that one. */
export const settingsOf = <Request>(
  protocol: Protocol<Request>,
  options: AnyOptions<Request>,
  block: ServerBlock
): Settings<Request> => {
  const callerPriority = (request: Request) => readPriority(protocol.headerOf(request))
  const isListed = skipOf(protocol, block)
  return {
    ...options,
    ...(block.skip !== undefined && { skip: (request: Request) => isListed(request) || options.skip?.(request) }),
    ...answerSettingsOf(protocol.owner, { ...options, ...block }),
    keyOverloadStatus: block.keyOverloadStatus ?? options.keyOverloadStatus,
    ...(block.key !== undefined && { key: keyOf(protocol, block) }),
    ...(block.callerPriority !== undefined && { priority: block.callerPriority ? callerPriority : undefined })
  }
}
