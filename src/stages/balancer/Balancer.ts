/**
 * Round robin sends a slow or broken replica its full share, and every such call pays for it. A balancer draws two
 * endpoints at random and uses the one with less load, as Finagle and tower do, and ejects those that keep failing.
 */
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import type * as Stream from "effect/Stream"
import { Dispatcher, type StickyCall } from "./dispatcher.js"
import { EndpointPool } from "./endpointPool.js"
import { NoEndpoint } from "../../kernel/errors.js"
import type { Event } from "../../kernel/events.js"
import { type Change, Membership, type Opened } from "./membership.js"
import { checkAnswer } from "../../kernel/predicates.js"
import { makeStandalone } from "../../kernel/standalone.js"
import { type Time, timeOf, withNow } from "../../kernel/time.js"
import {
  type AcquireOptions,
  balancerOptions,
  isStream,
  type Options,
  placementWith,
  poolSettingsOf
} from "./options.js"
import * as Stage from "../../Stage.js"

export type { Change } from "./membership.js"
export type { Options } from "./options.js"

/** Adds an endpoint. It does nothing if the balancer has that endpoint. */
export const insert = <Address>(endpoint: Address): Change<Address> => ({ _tag: "Insert", endpoint })

/** Takes an endpoint out. Its calls finish, and then its resources are released. */
export const remove = <Address>(endpoint: Address): Change<Address> => ({ _tag: "Remove", endpoint })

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
  /**
   * Runs one call on one endpoint. Inside a policy it shares that call's verdicts and avoids its earlier endpoints.
   * With `sticky`, the endpoint follows from `key`, which is by default that call's.
   */
  readonly use: <A, E, R>(
    f: (endpoint: Endpoint) => Effect.Effect<A, E, R>,
    call?: { readonly key?: string | undefined }
  ) => Effect.Effect<A, E | NoEndpoint, R>
  /** @internal Like `use`, but endpoints that `avoid` accepts are chosen last. */
  readonly useAvoiding: <A, E, R>(
    f: (endpoint: Endpoint) => Effect.Effect<A, E, R>,
    avoid: (endpoint: Endpoint) => boolean
  ) => Effect.Effect<A, E | NoEndpoint, R>
  /** @internal How many endpoints it has, ejected ones included. */
  readonly count: () => number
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
} = (options: unknown) => descriptor.make(options as never) as Effect.Effect<never>

const descriptor = Stage.define({
  name: "balancer",
  constructorName: "Balancer.make",
  options: balancerOptions,
  refusals: [NoEndpoint],
  events: {
    EndpointEjected: { counter: { name: "ejections_total", description: "Endpoints ejected" } },
    StickyCall: Stage.event<Omit<StickyCall, "_tag">>({
      counter: {
        name: "sticky_calls_total",
        description: "Sticky calls, by whether they went to their key's endpoint"
      },
      label: { name: "result", values: ["home", "away"] }
    })
  },
  create: ({ reporter, settings }) =>
    Effect.gen(function* () {
      const { endpoints, isReady = () => true } = settings
      const pool = new EndpointPool<Opened<unknown>>(poolSettingsOf(settings), ({ endpoint }) =>
        checkAnswer("Balancer.make", "isReady", isReady(endpoint))
      )
      const stage = makeStandalone(reporter, settings.name)
      const time = yield* Effect.withFiberRuntime<Time>((fiber) => Effect.succeed(timeOf(fiber)))

      const membership = new Membership(pool, { ...settings, placementOf: placementWith(settings) }, reporter, time)
      yield* isStream(endpoints) ? membership.follow(endpoints) : membership.apply(endpoints.map(insert))

      const dispatcher = new Dispatcher(pool, membership, { ...stage, reporter }, settings.sticky)
      const balancer: Balancer<unknown> = {
        use: (f, call) => dispatcher.use(f, undefined, call?.key),
        useAvoiding: (f, avoid) => dispatcher.use(f, avoid),
        count: () => pool.members.length,
        snapshot: withNow((now) => Effect.succeed(snapshotOf(pool, membership.opening, now))),
        events: stage.events
      }
      return balancer
    })
})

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
