/**
 * A balancer's options.
 */
import type * as Duration from "effect/Duration"
import type * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import * as Stream from "effect/Stream"
import { checkOf } from "../../kernel/options.js"
import { readNow } from "../../kernel/readOptions.js"
import { nameOption } from "../../kernel/standalone.js"
import * as Stage from "../../Stage.js"
import type { PoolSettings } from "./endpointPool.js"
import { PLAIN, type Placement } from "./member.js"
import type { Change } from "./membership.js"
import { hashOf } from "./sticky.js"

export interface EjectionOptions {
  // npm run docs comments these from ejectionOptions
  /** Failures in a row that eject an endpoint. A whole number from 1. Default: 5. */
  readonly consecutiveFailures?: number | undefined
  /** An ejection lasts this long, times the number of recent ones. A duration above 0. Default: 10 seconds. */
  readonly base?: Duration.DurationInput | undefined
  /**
   * The longest ejection. Staying in for this long clears the count. A duration from `base`. Default: 2 minutes, or
   * `base` if that is longer.
   */
  readonly max?: Duration.DurationInput | undefined
  /**
   * The greatest share of the last tier that is ejected at once, rounded down, so a lone endpoint stays in. A number
   * from 0 up to 1. Default: 0.5.
   */
  readonly maxShare?: number | undefined
}

export interface Options<Address, Endpoint = Address, R = never> {
  // npm run docs comments these from balancerOptions
  /**
   * A list, or a stream of `insert` and `remove` changes. If the stream ends or fails, the endpoints stay as they are.
   */
  readonly endpoints: ReadonlyArray<Address> | Stream.Stream<Change<Address>, unknown, R>
  /** The `policy` label of its metrics and logs. Default: `"unnamed"`. */
  readonly name?: string | undefined
  /** Tells endpoints apart, and names them in logs and snapshots. Default: `Equal.equals`. */
  readonly key?: ((address: Address) => string) | undefined
  /** An endpoint's share of its tier's calls, from 0. It is asked once. Default: 1 for all. */
  readonly weight?: ((address: Address) => number) | undefined
  /**
   * An endpoint's tier, from 0. A higher tier gets calls only as the lower ones fail or fill. It is asked once.
   * Default: 0 for all.
   */
  readonly tier?: ((address: Address) => number) | undefined
  /** Whether calls with one `key` go to one endpoint, while it is well and not overfull. Default: `false`. */
  readonly sticky?: boolean | undefined
  /**
   * What load is: recent latency times (calls under way + 1), or those calls alone. One of `"peak-ewma"`, `"pending"`.
   * Default: `"peak-ewma"`.
   */
  readonly load?: "peak-ewma" | "pending" | undefined
  /** The time constant with which a latency peak is forgotten. A duration above 0. Default: 10 seconds. */
  readonly decay?: Duration.DurationInput | undefined
  /**
   * The most calls under way on one endpoint. When all are full, calls are refused. A whole number from 1, or infinite.
   * Default: infinite.
   */
  readonly concurrency?: number | undefined
  /**
   * An endpoint is skipped while this returns `false`. It is asked as calls arrive, so keep it cheap. Default: none.
   */
  readonly isReady?: ((endpoint: Endpoint) => boolean) | undefined
  /** When to eject an endpoint, or `false` for never. Default: on. */
  readonly ejection?: EjectionOptions | false | undefined
  /**
   * How long after the start, or after an insert, calls may wait for a first endpoint. A duration from 0. Default: 5
   * seconds.
   */
  readonly maxWait?: Duration.DurationInput | undefined
}

export interface AcquireOptions<Address, Endpoint, R = never, R2 = never> extends Options<Address, Endpoint, R> {
  // npm run docs comments these from balancerOptions
  /**
   * Opens what `use` and `isReady` get, such as a connection, in a scope of its own. A failure is logged and tried
   * again. Default: none.
   */
  readonly acquire: (address: Address) => Effect.Effect<Endpoint, unknown, R2>
}

export const isStream = <A, R>(
  endpoints: ReadonlyArray<unknown> | Stream.Stream<A, unknown, R>
): endpoints is Stream.Stream<A, unknown, R> => Predicate.hasProperty(endpoints, Stream.StreamTypeId)

type Any = AcquireOptions<unknown, unknown, unknown, unknown>

export const ejectionOptions = {
  consecutiveFailures: Stage.integer({ min: 1, default: 5 }, "Failures in a row that eject an endpoint."),
  base: Stage.duration(
    { above: 0, default: "10 seconds" },
    "An ejection lasts this long, times the number of recent ones."
  ),
  max: Stage.duration(
    {
      atLeast: "base",
      default: ({ baseMillis }: { baseMillis: number }) => Math.max(baseMillis, 120_000),
      defaultText: "2 minutes, or `base` if that is longer"
    },
    "The longest ejection. Staying in for this long clears the count."
  ),
  maxShare: Stage.number(
    { min: 0, max: 1, default: 0.5 },
    "The greatest share of the last tier that is ejected at once, rounded down, so a lone endpoint stays in."
  )
}

export const balancerOptions = {
  endpoints: Stage.custom(
    (value): value is Any["endpoints"] => Array.isArray(value) || isStream(value as Any["endpoints"]),
    { expected: "an array or a Stream of changes", required: true },
    "A list, or a stream of `insert` and `remove` changes. If the stream ends or fails, the endpoints stay as they are."
  ),
  name: nameOption,
  key: Stage.callback<Any["key"]>(
    { defaultText: "`Equal.equals`" },
    "Tells endpoints apart, and names them in logs and snapshots."
  ),
  weight: Stage.callback<Any["weight"]>(
    { defaultText: "1 for all" },
    "An endpoint's share of its tier's calls, from 0. It is asked once."
  ),
  tier: Stage.callback<Any["tier"]>(
    { defaultText: "0 for all" },
    "An endpoint's tier, from 0. A higher tier gets calls only as the lower ones fail or fill. It is asked once."
  ),
  sticky: Stage.boolean(
    { default: false },
    "Whether calls with one `key` go to one endpoint, while it is well and not overfull."
  ),
  load: Stage.choice(
    ["peak-ewma", "pending"],
    { default: "peak-ewma" },
    "What load is: recent latency times (calls under way + 1), or those calls alone."
  ),
  decay: Stage.duration(
    { above: 0, default: "10 seconds" },
    "The time constant with which a latency peak is forgotten."
  ),
  concurrency: Stage.integer(
    { min: 1, infinite: true, default: Infinity },
    "The most calls under way on one endpoint. When all are full, calls are refused."
  ),
  isReady: Stage.callback<Any["isReady"]>(
    {},
    "An endpoint is skipped while this returns `false`. It is asked as calls arrive, so keep it cheap."
  ),
  ejection: Stage.toggle(ejectionOptions, { default: {} }, "When to eject an endpoint, or `false` for never."),
  maxWait: Stage.duration(
    { default: "5 seconds" },
    "How long after the start, or after an insert, calls may wait for a first endpoint."
  ),
  acquire: Stage.callback<Any["acquire"]>(
    {},
    "Opens what `use` and `isReady` get, such as a connection, in a scope of its own. A failure is logged and tried again."
  )
}

export const placementWith =
  ({ sticky, tier = () => PLAIN.tier, weight = () => PLAIN.weight }: Stage.ValuesOf<typeof balancerOptions>) =>
  (address: unknown, label: string, name: string | undefined): Placement => {
    const { refuse } = checkOf("Balancer.make")
    const fromZero = (what: string, value: number): number =>
      Number.isFinite(value) && value >= 0 ? value : refuse(`the ${what} of ${label}`, value, "a finite number from 0")
    if (sticky && name === undefined) {
      refuse("key", undefined, "a function that names each endpoint, since sticky is on and the endpoints are not text")
    }
    const hash = sticky ? hashOf(name!) : undefined
    return { weight: fromZero("weight", weight(address)), tier: fromZero("tier", tier(address)), hash }
  }

export const poolSettingsOf = (values: Stage.ValuesOf<typeof balancerOptions>): PoolSettings => ({
  load: values.load,
  decayMillis: values.decayMillis,
  limit: values.concurrency,
  ejection: values.ejection || { ...readNow("Balancer.make", ejectionOptions, {}), maxShare: 0 }
})
