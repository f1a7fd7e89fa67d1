/**
 * Round robin sends a slow or broken replica its full share, and every such call pays for it. A balancer draws two
 * endpoints at random and uses the one with less load, as Finagle and tower do, and ejects those that keep failing.
 */
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import type * as Scope from "effect/Scope"
import * as Stream from "effect/Stream"
import { Dispatcher } from "./dispatcher.js"
import { EndpointPool, type PoolSettings } from "./endpointPool.js"
import type { NoEndpoint } from "../../kernel/errors.js"
import type { Event } from "../../kernel/events.js"
import { type Change, Membership, type Opened } from "./membership.js"
import { type Check, checkOptions } from "../../kernel/options.js"
import { makeStandalone } from "../../kernel/standalone.js"
import { type Time, timeOf, withNow } from "../../kernel/time.js"

export type { Change } from "./membership.js"

/** Adds an endpoint. It does nothing if the balancer has that endpoint. */
export const insert = <Address>(endpoint: Address): Change<Address> => ({ _tag: "Insert", endpoint })

/** Takes an endpoint out. Its calls finish, and then its resources are released. */
export const remove = <Address>(endpoint: Address): Change<Address> => ({ _tag: "Remove", endpoint })

export interface EjectionOptions {
  /** Failures in a row that eject an endpoint. A whole number, at least 1. Default: 5. */
  readonly consecutiveFailures?: number | undefined
  /** An ejection lasts this long, times the number of recent ones. Above 0. Default: 10 seconds. */
  readonly base?: Duration.DurationInput | undefined
  /** The longest ejection. At least `base`. Default: 2 minutes, or `base` if that is longer. */
  readonly max?: Duration.DurationInput | undefined
  /** The greatest share of the endpoints that is ejected at once. From 0 to 1. Default: 0.5. */
  readonly maxShare?: number | undefined
}

export interface Options<Address, Endpoint = Address, R = never> {
  /** A list, or a stream of changes. If the stream ends or fails, the endpoints stay as they are. */
  readonly endpoints: ReadonlyArray<Address> | Stream.Stream<Change<Address>, unknown, R>
  /** Its name in metrics and logs. Default: `"unnamed"`. */
  readonly name?: string | undefined
  /** Tells endpoints apart, and names them in logs and snapshots. Default: they are compared with `Equal.equals`. */
  readonly key?: ((address: Address) => string) | undefined
  /** What load is: recent latency times calls under way, or those calls alone. Default: `"peak-ewma"`. */
  readonly load?: "peak-ewma" | "pending" | undefined
  /** The time constant with which a latency peak is forgotten. Above 0. Default: 10 seconds. */
  readonly decay?: Duration.DurationInput | undefined
  /** The most calls under way on one endpoint. A whole number, at least 1. Default: no limit. */
  readonly concurrency?: number | undefined
  /** An endpoint is skipped while this returns `false`. It is asked as calls arrive, so keep it cheap. Default: none. */
  readonly isReady?: ((endpoint: Endpoint) => boolean) | undefined
  /** When to eject an endpoint, or `false` for never. Default: the defaults of `EjectionOptions`. */
  readonly ejection?: EjectionOptions | false | undefined
  /**
   * While there is no endpoint, calls wait for the stream's first one, or for one that is being acquired, until this
   * long after the balancer was built or the endpoint inserted. 0 or more. Default: 5 seconds.
   */
  readonly maxWait?: Duration.DurationInput | undefined
}

export interface AcquireOptions<Address, Endpoint, R = never, R2 = never> extends Options<Address, Endpoint, R> {
  /** Opens what calls use, such as a connection, in a scope of its own. A failure is logged and tried again. */
  readonly acquire: (address: Address) => Effect.Effect<Endpoint, unknown, R2>
}

/** One endpoint at one instant. */
export interface EndpointSnapshot {
  /** Its `key`, its text, or `#n` for the nth endpoint inserted. */
  readonly endpoint: string
  readonly status: "ready" | "ejected" | "full" | "not-ready" | "opening"
  readonly inFlight: number
  /** The peak EWMA, once there is one. */
  readonly latencyMillis: number | undefined
}

export interface Balancer<out Endpoint> {
  /** Runs one call on one endpoint. Inside a policy it shares that call's verdicts and avoids its earlier endpoints. */
  readonly use: <A, E, R>(
    f: (endpoint: Endpoint) => Effect.Effect<A, E, R>,
    /** @internal */
    avoid?: (endpoint: Endpoint) => boolean
  ) => Effect.Effect<A, E | NoEndpoint, R>
  /** The state of each endpoint, for a health endpoint. */
  readonly snapshot: Effect.Effect<ReadonlyArray<EndpointSnapshot>>
  /** Ejections and returns from now on. A reader that falls 1,024 events behind loses the oldest. */
  readonly events: Stream.Stream<Event>
}

/**
 * Spreads calls over endpoints. Only a stream or `acquire` needs a `Scope`.
 *
 * @example
 * const balancer = yield* Balancer.make({ endpoints: ["http://10.0.0.1", "http://10.0.0.2"] })
 * const user = yield* policy(balancer.use((url) => fetchUser(url, id)))
 */
export const make: {
  <Address, Endpoint, R = never, R2 = never>(
    options: AcquireOptions<Address, Endpoint, R, R2>
  ): Effect.Effect<Balancer<Endpoint>, never, R | R2 | Scope.Scope>
  <Endpoint>(
    options: Options<Endpoint> & { readonly endpoints: ReadonlyArray<Endpoint> }
  ): Effect.Effect<Balancer<Endpoint>>
  <Endpoint, R = never>(
    options: Options<Endpoint, Endpoint, R>
  ): Effect.Effect<Balancer<Endpoint>, never, R | Scope.Scope>
} = <Address, Endpoint, R>(options: Options<Address, Endpoint, R> & Partial<AcquireOptions<Address, Endpoint, R, R>>) =>
  Effect.gen(function* () {
    const check = checkOptions("Balancer.make", options)
    const { acquire, endpoints, isReady, key, maxWait = "5 seconds", name } = options
    if (!isStream(endpoints) && !Array.isArray(endpoints))
      check.refuse("endpoints", endpoints, "an array or a Stream of changes")
    for (const [option, value] of Object.entries({ acquire, isReady, key })) {
      if (value !== undefined && typeof value !== "function") check.refuse(option, value, "a function")
    }
    const source = { acquire, key, maxWaitMillis: check.millis("maxWait", maxWait) }
    const pool = new EndpointPool<Opened<Endpoint>>(
      settingsOf(check, options),
      isReady === undefined ? () => true : ({ endpoint }) => isReady(endpoint)
    )

    const stage = yield* makeStandalone("balancer", name)
    const time = yield* Effect.withFiberRuntime<Time>((fiber) => Effect.succeed(timeOf(fiber)))

    const membership = new Membership(pool, source, stage.reporter, time)
    yield* isStream(endpoints) ? membership.follow(endpoints) : membership.apply(endpoints.map(insert<Address>))

    const dispatcher = new Dispatcher(pool, membership, stage)
    const balancer: Balancer<Endpoint> = {
      use: (f, avoid) => dispatcher.use(f, avoid),
      snapshot: withNow((now) => Effect.succeed(snapshotOf(pool, membership.opening, now))),
      events: stage.events
    }
    return balancer
  }) as Effect.Effect<Balancer<Endpoint>>

const isStream = <A, R>(
  endpoints: ReadonlyArray<unknown> | Stream.Stream<A, unknown, R>
): endpoints is Stream.Stream<A, unknown, R> => Predicate.hasProperty(endpoints, Stream.StreamTypeId)

const settingsOf = (check: Check, options: Omit<Options<never>, "endpoints">): PoolSettings => {
  const { concurrency = Infinity, decay = "10 seconds", ejection = {}, load = "peak-ewma" } = options
  const given: EjectionOptions = ejection === false ? { maxShare: 0 } : ejection
  const { base = "10 seconds", consecutiveFailures = 5, max, maxShare = 0.5 } = given
  const baseMillis = check.millis("ejection.base", base, { above: 0 })
  return {
    load: check.oneOf("load", load, ["peak-ewma", "pending"]),
    decayMillis: check.millis("decay", decay, { above: 0 }),
    limit: check.integer("concurrency", concurrency, { min: 1, infinite: true }),
    ejection: {
      consecutiveFailures: check.integer("ejection.consecutiveFailures", consecutiveFailures, { min: 1 }),
      baseMillis,
      maxMillis: check.millis("ejection.max", max ?? Math.max(baseMillis, 120_000), { min: baseMillis }),
      maxShare: check.number("ejection.maxShare", maxShare, { min: 0, max: 1 })
    }
  }
}

const snapshotOf = <Endpoint>(
  pool: EndpointPool<Opened<Endpoint>>,
  opening: ReadonlyArray<string>,
  now: number
): ReadonlyArray<EndpointSnapshot> => [
  ...pool.members.map((member) => ({
    endpoint: member.value.label,
    status: pool.statusOf(member, now),
    inFlight: member.pending,
    latencyMillis: pool.latencyOf(member, now)
  })),
  ...opening.map((endpoint) => ({ endpoint, status: "opening" as const, inFlight: 0, latencyMillis: undefined }))
]
