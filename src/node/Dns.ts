/**
 * A name that is resolved once pins a client to replicas that are long gone, and one that is resolved for each call
 * makes every DNS hiccup an outage. Polling follows the name, and keeps the known addresses through a look-up that
 * fails or gives only a part of them.
 */
import { lookup } from "node:dns/promises"
import { isIPv6 } from "node:net"
import * as Cause from "effect/Cause"
import * as Chunk from "effect/Chunk"
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Stream from "effect/Stream"
import { type Change, insert, remove } from "../stages/balancer/Balancer.js"
import { checkOf } from "../kernel/options.js"
import { sleep } from "../kernel/time.js"

export interface Options<R = never> {
  /** The name to follow. */
  readonly hostname: string
  /** Makes each endpoint `address:port`, with an IPv6 address in brackets. From 1 to 65535. Default: bare addresses. */
  readonly port?: number | undefined
  /** Makes each endpoint a base URL, such as `http://address:port`, for an HTTP client. Default: none. */
  readonly scheme?: string | undefined
  /** The pause between look-ups. Above 0. Default: 10 seconds. */
  readonly every?: Duration.DurationInput | undefined
  /** A look-up that takes longer has failed. Above 0. Default: 5 seconds. */
  readonly timeout?: Duration.DurationInput | undefined
  /** The addresses that the default resolver asks for: 4 or 6. Default: both. */
  readonly family?: 4 | 6 | undefined
  /** Gives a name's addresses. Default: the system's resolver, which knows search domains and the hosts file. */
  readonly resolve?: ((hostname: string) => Effect.Effect<ReadonlyArray<string>, unknown, R>) | undefined
}

/** Until the first answer there is nothing to keep, so the next try comes sooner. */
const FIRST_RETRY_MILLIS = 1000
/** An address that nothing replaces is removed once it is missing from this many answers in a row. */
const MISSES = 3
/** IPv4 and IPv6 are separate queries, and the resolver hides the failure of one. A missing family gets longer. */
const FAMILY_MISSES = 12

/**
 * The changes to a name's addresses, for `Balancer.make`. The stream never fails or ends.
 *
 * @example
 * const balancer = yield* Balancer.make({ endpoints: Dns.endpoints({ hostname: "users.internal", port: 8080 }) })
 */
export const endpoints = <R = never>(options: Options<R>): Stream.Stream<Change<string>, never, R> =>
  Stream.suspend(() => {
    const { every = "10 seconds", family, hostname, port, scheme, timeout = "5 seconds" } = options
    const check = checkOf("Dns.endpoints")
    if (typeof hostname !== "string" || hostname === "") check.refuse("hostname", hostname, "a name")
    if (port !== undefined) check.integer("port", port, { min: 1, max: 65_535 })
    if (scheme !== undefined && !/^[a-z][a-z\d+.-]*$/i.test(scheme)) check.refuse("scheme", scheme, 'such as "http"')
    if (family !== undefined) check.oneOf("family", family, [4, 6])
    const everyMillis = check.millis("every", every, { above: 0 })
    const timeoutMillis = check.millis("timeout", timeout, { above: 0 })
    const resolve = options.resolve ?? systemResolver(family)
    const endpointOf = (address: string) => {
      if (port === undefined && scheme === undefined) return address
      const host = isIPv6(address) ? `[${address}]` : address
      return `${scheme === undefined ? "" : `${scheme}://`}${host}${port === undefined ? "" : `:${port}`}`
    }

    const lookUp = Effect.suspend(() => resolve(hostname)).pipe(
      Effect.timeoutFail({ duration: timeoutMillis, onTimeout: () => `no answer in ${timeoutMillis} ms` }),
      Effect.filterOrFail(
        (addresses) => addresses.length > 0,
        () => "the answer is empty"
      ),
      Effect.map((addresses) => new Set(addresses))
    )

    let known: Known = new Map()
    let isFailing = false
    let pauseMillis = 0
    const poll = Effect.gen(function* () {
      if (pauseMillis > 0) yield* sleep(pauseMillis)
      const answer = yield* Effect.exit(lookUp)
      if (Exit.isFailure(answer) && !isFailing) {
        const reason = String(Cause.squash(answer.cause))
        yield* Effect.logWarning(`${hostname}: a look-up failed, so its ${known.size} known addresses stay: ${reason}`)
      } else if (Exit.isSuccess(answer) && isFailing) yield* Effect.logInfo(`${hostname}: look-ups work again`)
      const before = known
      isFailing = Exit.isFailure(answer)
      if (Exit.isSuccess(answer)) known = update(before, answer.value)
      pauseMillis = known.size > 0 ? everyMillis : Math.min(everyMillis, FIRST_RETRY_MILLIS)
      // Inserts come first, so that a balancer is never empty while its addresses are replaced.
      return Chunk.fromIterable([
        ...without(known, before).map(endpointOf).map(insert),
        ...without(before, known).map(endpointOf).map(remove)
      ])
    })
    return Stream.repeatEffectChunk(poll)
  })

/** For each address in use, the number of answers in a row that have lacked it. */
type Known = ReadonlyMap<string, number>
type Addresses = Known | ReadonlySet<string>

const without = (these: Addresses, those: Addresses): ReadonlyArray<string> =>
  [...these.keys()].filter((each) => !those.has(each))

/** Each new address replaces a missing one of its family, the longest missing first. The others stay for a while. */
const update = (known: Known, answer: ReadonlySet<string>): Known => {
  const next = new Map([...answer].map((address) => [address, 0]))
  for (const isSix of [false, true]) {
    const ofFamily = (addresses: Iterable<string>) => [...addresses].filter((each) => isIPv6(each) === isSix)
    const limit = ofFamily(answer).length === 0 ? FAMILY_MISSES : MISSES
    const missing = ofFamily(without(known, answer)).toSorted((a, b) => known.get(b)! - known.get(a)!)
    for (const address of missing.slice(ofFamily(without(answer, known)).length)) {
      const misses = known.get(address)! + 1
      if (misses < limit) next.set(address, misses)
    }
  }
  return next
}

const systemResolver =
  (family: 4 | 6 | undefined) =>
  (hostname: string): Effect.Effect<ReadonlyArray<string>, unknown> =>
    Effect.tryPromise({
      try: async () => (await lookup(hostname, { all: true, family: family ?? 0 })).map(({ address }) => address),
      catch: (error) => error
    })
