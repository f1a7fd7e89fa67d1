/**
 * A dependency that slows down collects callers until both run out of memory, and every answer comes too late to use.
 * A concurrency limit bounds the calls in flight, lets a few wait, and refuses the rest while refusing is still cheap.
 */
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import { KeyTable } from "../../lib/keyTable.js"
import { Overloaded, type StoreUnavailable } from "../../Errors.js"
import { AdaptiveLimitSource } from "./adaptive/adaptiveLimit.js"
import { type AdaptiveOptions, adaptiveOptions, adaptiveSettingsOf, describeAdaptive } from "./adaptive/options.js"
import { Permits, type PermitSettings } from "./permits.js"
import { makeMember } from "../../store/member.js"
import { SharedPermits } from "./sharedPermits.js"
import { makeDependencyOf } from "../../kernel/dependencies.js"
import { gauges, keyAndStoreEvents } from "../../kernel/metrics.js"
import { describeQueue, type NewestFirst, queueOptions, queueSettingsOf } from "./queueOptions.js"
import type { Store } from "../../store/service.js"
import type * as Policy from "../../Policy.js"
import type { FailureOptions, OnStoreFailure, StoreOptions } from "../../store/options.js"
import { leaseFor, localShare, memberSettingsOf, storeOptions } from "../../store/options.js"
import * as Stage from "../../Stage.js"

export type { AdaptiveOptions } from "./adaptive/options.js"

export interface Options {
  // npm run docs comments these from fixedDescriptor
  /** The permits in total. A whole number from 1. */
  readonly limit: number
  /** Places for calls that wait. A whole number from 0, or infinite. Default: 0, or 1000 if `maxWait` is given. */
  readonly queue?: number | undefined
  /** The longest wait for a permit. A duration from 0, or infinite. Default: until the deadline. */
  readonly maxWait?: Duration.DurationInput | undefined
  /** Serves a queue that has stopped emptying newest first, with a short wait. Default: `false`. */
  readonly newestFirst?: boolean | NewestFirst | undefined
  /**
   * Admits waiting calls in turn by key, and lets a full queue drop from the key with most waiters. Default: `false`.
   */
  readonly fair?: boolean | undefined
  /** Gives each key its own limit and queue. Calls without a key share one. Default: `false`. */
  readonly perKey?: boolean | undefined
  /**
   * The most keys with calls running or waiting, and the most whose adaptive limits are remembered. A whole number from
   * 1. Default: 100,000.
   */
  readonly maxKeys?: number | undefined
}

/** `limit` is the fleet's. The queue and `maxKeys` are each instance's own. */
export interface SharedOptions<Mode extends OnStoreFailure = OnStoreFailure>
  extends Options, StoreOptions, FailureOptions<Mode> {
  // npm run docs comments these from sharedDescriptor
  /**
   * How long a permit, or a turn to probe, outlasts an instance that dies with it. A duration from 100 ms up to 1 day.
   * Default: 10 seconds.
   */
  readonly leaseFor?: Duration.DurationInput | undefined
}

export interface State {
  /** The permits in total. With `perKey`, those of one key; for an adaptive limit, of the key that changed last. */
  readonly limit: number
  /** The key, or the origin after the first, whose adaptive limit that is. */
  readonly key?: string
  /** Permits in use in this process, over all keys. */
  readonly inFlight: number
  /** Calls waiting, over all keys. */
  readonly queued: number
}

/** `E` is what it can fail with besides `Overloaded`. */
export interface ConcurrencyLimit<out E = never> extends Policy.Policy<Overloaded | E> {
  /** The present limit. */
  readonly limit: Effect.Effect<number>
  readonly state: Effect.Effect<State>
}

const NAME = "concurrency-limit"
const PLACES_FOR_MAX_WAIT = 1000

const withState = <E>(policy: Policy.Policy<Overloaded | E>, state: () => State): ConcurrencyLimit<E> =>
  Object.assign(policy, { limit: Effect.sync(() => state().limit), state: Effect.sync(state) })

const stateOf = ({ inFlight, queued }: Permits, limit: number) => ({ limit, inFlight, queued })

const fixedOptions = {
  limit: Stage.integer({ min: 1, required: true }, "The permits in total."),
  ...queueOptions({
    queue: `0, or ${PLACES_FOR_MAX_WAIT} if \`maxWait\` is given`,
    maxWait: "until the deadline",
    newestFirst: "`false`"
  })
}

const fixedSettingsOf = (values: Stage.ValuesOf<typeof fixedOptions>) => {
  const { limit } = values
  const queue = queueSettingsOf(values)
  const places = queue.places ?? (queue.maxWaitMillis === undefined ? 0 : PLACES_FOR_MAX_WAIT)
  const maxWaitMillis = places === 0 ? 0 : (queue.maxWaitMillis ?? Infinity)
  const semaphore = {
    limit,
    maxPermits: limit,
    fair: queue.fair,
    places,
    maxWaitMillis,
    standingAfterMillis: queue.standing ? queue.standing.afterMillis : Infinity,
    standingWaitMillis: queue.standing ? queue.standing.waitMillis : Infinity
  }
  const details = { limit, ...describeQueue({ ...queue, places, maxWaitMillis }) }
  return { limit, semaphore, details, perKey: queue.perKey, maxKeys: queue.maxKeys, limitOf: () => semaphore }
}

/**
 * Lets at most `limit` permits be in use at once. A call that finds neither a permit nor a place in the queue, or that
 * waits past `maxWait`, fails with `Overloaded`.
 *
 * @example
 * const pool = yield* ConcurrencyLimit.make({ limit: 20, queue: 100, maxWait: "500 millis" })
 * const rows = yield* pool(query)
 */
export const make = (options: Options): Effect.Effect<ConcurrencyLimit> => fixedDescriptor.make(options)

/** Keeps the gauge and the permits in step with a fixed limit. */
const follow = <Settings extends { readonly limit: number }>(
  stage: Stage.Instance<Settings>,
  permits: { configure(settings: Settings): void }
): void => {
  const showLimit = stage.reporter.gauge(gauges.concurrencyLimit)
  showLimit(stage.settings.limit)
  stage.onReload((settings) => {
    permits.configure(settings)
    showLimit(settings.limit)
  })
}

/** @internal */
export const fixedDescriptor = Stage.define({
  name: NAME,
  constructorName: "ConcurrencyLimit.make",
  meaning: "Bounds the calls in flight. Without `limit`, the limit is adaptive.",
  options: fixedOptions,
  validate: fixedSettingsOf,
  refusals: [Overloaded],
  events: keyAndStoreEvents,
  create: (stage) =>
    Effect.sync(() => {
      const permits = new Permits(stage.reporter, stage.settings)
      follow(stage, permits)
      const state = () => stateOf(permits, stage.settings.limit)
      const policy = stage.policy<Overloaded>({
        cooperative: true,
        eager: true,
        settings: () => stage.settings.details,
        state,
        run: (next, call) => permits.run(next, call)
      })
      return withState<never>(policy, state)
    })
})

/**
 * A limit for every instance that uses the same `name` and `Store`. Permits are leased: they are renewed while the work
 * runs, and expire if this process dies. Only with `onStoreFailure: "reject"` can it fail with `StoreUnavailable`.
 *
 * A result waits up to 100 ms for the store to confirm its release. A permit freed elsewhere is noticed in 5 to 100 ms.
 * After a pause longer than `leaseFor`, an instance waits 100 ms before it asks, so that others paused with it can
 * renew first. In an outage under `"local"`, running calls count against the share, and one call always fits.
 *
 * @example
 * const exports = yield* ConcurrencyLimit.shared({ name: "exports", limit: 4, maxWait: "5 seconds" })
 */
export const shared = <Mode extends OnStoreFailure = "local">(
  options: SharedOptions<Mode>
): Effect.Effect<ConcurrencyLimit<"reject" extends Mode ? StoreUnavailable : never>, never, Store> =>
  sharedDescriptor.make(options) as Effect.Effect<ConcurrencyLimit, never, Store>

/** @internal */
export const sharedDescriptor = /* @__PURE__ */ Stage.define({
  name: NAME,
  constructorName: "ConcurrencyLimit.shared",
  options: { ...fixedOptions, ...storeOptions, localShare, leaseFor },
  validate: (values, refuse, built) => {
    const fixed = fixedSettingsOf(values)
    const { leaseForMillis: leaseMillis, localShare } = values
    const sharing = { ...memberSettingsOf(values, refuse, built), localShare, leaseMillis }
    return { ...fixed, ...sharing, details: { ...fixed.details, ...sharing } }
  },
  refusals: [Overloaded],
  events: keyAndStoreEvents,
  create: (stage) =>
    Effect.map(makeMember(stage.reporter, stage.settings), (member) => {
      const permits = new SharedPermits(member, stage.settings, stage.reporter)
      follow(stage, permits)
      const state = () => stateOf(permits.local, stage.settings.limit)
      const policy = stage.policy<Overloaded | StoreUnavailable>({
        cooperative: true,
        settings: () => stage.settings.details,
        state: () => ({ ...state(), storeAvailable: member.isStoreAvailable }),
        run: (next, call) => permits.run(next, call)
      })
      return withState<StoreUnavailable>(policy, state)
    })
})

/**
 * A limit that finds itself from latency, timeouts and errors: the most calls that the dependency can run without
 * queueing them for long. It has a short queue of its own, which absorbs bursts and lets important calls go first.
 *
 * Calls that are ignored, are paced by their caller or span a pause of the process are not timed. An error rate of up
 * to a half that a lower load does not cure is accepted as usual, and an outage takes the limit to `minLimit`. Overload
 * counts as lasting once a backlog is 5 seconds old. Each origin of an HTTP client has a limit and a queue of its own.
 *
 * @example
 * const search = yield* Policy.make([Timeout.make("2 seconds"), ConcurrencyLimit.adaptive()])
 */
export const adaptive = (options: AdaptiveOptions = {}): Effect.Effect<ConcurrencyLimit> =>
  adaptiveDescriptor.make(options)

/** @internal */
export const adaptiveDescriptor = /* @__PURE__ */ Stage.define({
  name: NAME,
  constructorName: "ConcurrencyLimit.adaptive",
  options: adaptiveOptions,
  validate: adaptiveSettingsOf,
  refusals: [Overloaded],
  events: keyAndStoreEvents,
  explain: ({ maxWaitMillis, places }) => ({ waitYields: maxWaitMillis === undefined && places === undefined }),
  create: (stage) =>
    Effect.sync(() => {
      const { reporter, settings } = stage
      let shown: Pick<State, "limit" | "key"> = { limit: 0 }
      const showLimit = reporter.gauge(gauges.concurrencyLimit)
      const setLimit = (limit: number, key?: string) => {
        shown = key === undefined ? { limit } : { limit, key }
        showLimit(limit)
      }
      setLimit(settings.initialLimit)

      const byKey = new KeyTable<AdaptiveLimitSource>({
        maxKeys: settings.maxKeys,
        idleAt: () => Infinity,
        onEvict: () => reporter.announce({ _tag: "KeyEvicted" })
      })
      const create = (key?: string) => new AdaptiveLimitSource(stage.settings, (limit) => setLimit(limit, key))
      const limitOf: PermitSettings["limitOf"] = (key, now) => byKey.obtain(key, now, create)
      const common = byKey.obtain(undefined, 0, create)
      const permits = new Permits(reporter, { ...settings, limitOf }, makeDependencyOf())

      stage.onReload((changed) => {
        byKey.resize(changed.maxKeys, 0)
        for (const source of byKey.values()) source.configure(changed)
        setLimit(common.rule.limit)
        permits.configure({ ...changed, limitOf })
      })
      const state = () => ({ ...stateOf(permits, shown.limit), ...shown })
      const policy = stage.policy<Overloaded>({
        cooperative: true,
        eager: true,
        settings: () => describeAdaptive(stage.settings),
        state,
        run: (next, call) => permits.run(next, call)
      })
      return withState<never>(policy, state)
    })
})
