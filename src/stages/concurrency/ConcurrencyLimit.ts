/**
 * A dependency that slows down collects callers until both run out of memory, and every answer comes too late to use.
 * A concurrency limit bounds the calls in flight, lets a few wait, and refuses the rest while refusing is still cheap.
 */
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import { KeyTable } from "../../lib/keyTable.js"
import type { Overloaded, StoreUnavailable } from "../../Errors.js"
import { AdaptiveRegulator } from "./adaptive/adaptiveLimit.js"
import { type AdaptiveOptions, checkAdaptive, describeAdaptive } from "./adaptive/options.js"
import { Admission, type AdmissionSettings } from "./admission.js"
import { checkSameErrors, leaseMillisOf, localShareOf, makeMember, memberSettingsOf } from "../../store/member.js"
import { SharedAdmission } from "./sharedAdmission.js"
import { gauges } from "../../kernel/metrics.js"
import { type Check, checkOptions } from "../../kernel/options.js"
import { checkQueueOptions, describeQueue, type NewestFirst } from "./queueOptions.js"
import type { FailureOptions, OnStoreFailure } from "../rate-limit/shared/settings.js"
import { reconfigurable } from "../../kernel/reconfigure.js"
import { makeReporter, type Reporter } from "../../kernel/reporter.js"
import type { StoreOptions } from "../../store/client.js"
import type { Store } from "../../store/service.js"
import * as Policy from "../../Policy.js"

export type { AdaptiveOptions, Threshold } from "./adaptive/options.js"
export type { NewestFirst } from "./queueOptions.js"

export interface Options {
  /** The permits in total. A whole number, 1 or more. */
  readonly limit: number
  /** Places for calls that wait. A whole number, 0 or more. Default: 0, or 1,000 if `maxWait` is given. */
  readonly queue?: number | undefined
  /** The longest wait for a permit. 0 or more. Default: until the call's deadline. */
  readonly maxWait?: Duration.DurationInput | undefined
  /** Serves a queue that has stopped emptying newest first, with a short wait. Default: `false`. */
  readonly newestFirst?: boolean | NewestFirst | undefined
  /** Gives each key its own permits and queue. Default: `false`. */
  readonly perKey?: boolean | undefined
  /** The most keys that may have calls running or waiting at once. 1 or more. Default: 100,000. */
  readonly maxKeys?: number | undefined
}

/** `limit` is the fleet's. The queue and `maxKeys` are each instance's own. */
export interface SharedOptions<Mode extends OnStoreFailure = OnStoreFailure>
  extends Options, StoreOptions, FailureOptions<Mode> {
  /** How long permits outlast an instance that dies with them. 100 ms to 1 day. Default: 10 seconds. */
  readonly leaseFor?: Duration.DurationInput | undefined
}

export interface State {
  /** The permits in total. With `perKey`, those of one key; for an adaptive limit, of the key that changed last. */
  readonly limit: number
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

const stateOf = ({ inFlight, queued }: Admission, limit: number) => ({ limit, inFlight, queued })

const toStage = <E = never>(
  reporter: Reporter,
  admission: Admission,
  limit: () => number,
  settings: () => Policy.Details,
  overrides?: Pick<Policy.StageDefinition<Overloaded | E>, "run" | "state">
): ConcurrencyLimit<E> => {
  const state = () => stateOf(admission, limit())
  const policy = Policy.stage<Overloaded | E>({
    name: NAME,
    cooperative: true,
    reporter,
    settings,
    state,
    run: (next, call) => admission.run(next, call),
    ...overrides
  })
  return Object.assign(policy, { limit: Effect.sync(limit), state: Effect.sync(state) })
}

const checkFixed = (options: Options, check = checkOptions("ConcurrencyLimit.make", options)) => {
  const limit = check.integer("limit", options.limit, { min: 1 })
  const queue = checkQueueOptions(check, options)
  const places = queue.places ?? (queue.maxWaitMillis === undefined ? 0 : PLACES_FOR_MAX_WAIT)
  const maxWaitMillis = places === 0 ? 0 : (queue.maxWaitMillis ?? Infinity)
  const gate = {
    limit,
    maxPermits: limit,
    places,
    maxWaitMillis,
    standingAfterMillis: queue.standing ? queue.standing.afterMillis : Infinity,
    standingWaitMillis: queue.standing ? queue.standing.waitMillis : Infinity
  }
  const details = { limit, ...describeQueue({ ...queue, places, maxWaitMillis }) }
  return { limit, gate, details, perKey: queue.perKey, maxKeys: queue.maxKeys, regulatorOf: () => gate }
}

/**
 * Lets at most `limit` permits be in use at once. A call that finds neither a permit nor a place in the queue, or that
 * waits past `maxWait`, fails with `Overloaded`.
 *
 * @example
 * const pool = yield* ConcurrencyLimit.make({ limit: 20, queue: 100, maxWait: "500 millis" })
 * const rows = yield* pool(query)
 */
export const make = (options: Options): Effect.Effect<ConcurrencyLimit> =>
  Effect.map(makeReporter(NAME), (reporter) => {
    let settings = checkFixed(options)
    const admission = new Admission(reporter, settings)
    const showLimit = reporter.gauge(gauges.concurrencyLimit)
    showLimit(settings.limit)
    const stage = toStage(
      reporter,
      admission,
      () => settings.limit,
      () => settings.details
    )
    return reconfigurable(stage, (changed: Options) => {
      const checked = checkFixed(changed)
      return () => {
        admission.configure((settings = checked))
        showLimit(settings.limit)
      }
    })
  })

const checkShared = (check: Check, options: SharedOptions) => {
  const fixed = checkFixed(options, check)
  const sharing = {
    ...memberSettingsOf(check, options),
    localShare: localShareOf(check, options.localShare),
    leaseMillis: leaseMillisOf(check, options.leaseFor)
  }
  return { ...fixed, ...sharing, details: { ...fixed.details, ...sharing } }
}

/**
 * A limit for every instance that uses the same `name` and `Store`. Permits are leased: they are renewed while the work
 * runs, and expire if this process dies. Only with `onStoreFailure: "reject"` can it fail with `StoreUnavailable`.
 *
 * @example
 * const exports = yield* ConcurrencyLimit.shared({ name: "exports", limit: 4, maxWait: "5 seconds" })
 */
export const shared = <Mode extends OnStoreFailure = "local">(
  options: SharedOptions<Mode>
): Effect.Effect<ConcurrencyLimit<"reject" extends Mode ? StoreUnavailable : never>, never, Store> =>
  Effect.gen(function* () {
    const check = checkOptions("ConcurrencyLimit.shared", options)
    const built = checkShared(check, options)
    let settings = built
    const reporter = yield* makeReporter(NAME)
    const member = yield* makeMember(reporter, settings)
    const admission = new SharedAdmission(member, settings, reporter)
    const showLimit = reporter.gauge(gauges.concurrencyLimit)
    showLimit(settings.limit)
    const limit = () => settings.limit
    const stage = toStage<StoreUnavailable>(reporter, admission.local, limit, () => settings.details, {
      run: (next, call) => admission.run(next, call),
      state: () => ({ ...stateOf(admission.local, limit()), storeAvailable: member.isStoreAvailable })
    })
    return reconfigurable(stage, (changed: SharedOptions) => {
      const checked = checkShared(check, changed)
      checkSameErrors(check, built, checked)
      return () => {
        admission.configure((settings = checked))
        showLimit(settings.limit)
      }
    }) as ConcurrencyLimit
  })

/**
 * A limit that finds itself from latency, timeouts and errors: the most calls that the dependency can run without
 * queueing them for long. It has a short queue of its own, which absorbs bursts and lets important calls go first.
 *
 * @example
 * const search = yield* Policy.make([Timeout.make("2 seconds"), ConcurrencyLimit.adaptive()])
 */
export const adaptive = (options: AdaptiveOptions = {}): Effect.Effect<ConcurrencyLimit> =>
  Effect.map(makeReporter(NAME), (reporter) => {
    let settings = checkAdaptive(options)
    let limit = 0
    const showLimit = reporter.gauge(gauges.concurrencyLimit)
    const setLimit = (changed: number) => showLimit((limit = changed))
    setLimit(settings.initialLimit)

    const keyless = new AdaptiveRegulator(settings, setLimit)
    const byKey = new KeyTable<AdaptiveRegulator>({
      maxKeys: settings.maxKeys,
      idleAt: () => Infinity,
      onEvict: () => reporter.announce({ _tag: "KeyEvicted" })
    })
    const regulatorOf: AdmissionSettings["regulatorOf"] = (key, now) => {
      if (key === undefined) return keyless
      let regulator = byKey.get(key)
      if (regulator === undefined) byKey.set(key, (regulator = new AdaptiveRegulator(settings, setLimit)), now)
      return regulator
    }
    const admission = new Admission(reporter, { ...settings, regulatorOf })

    const stage = toStage(
      reporter,
      admission,
      () => limit,
      () => describeAdaptive(settings)
    )
    return reconfigurable(stage, (changed: AdaptiveOptions) => {
      const checked = checkAdaptive(changed)
      return () => {
        settings = checked
        byKey.resize(settings.maxKeys, 0)
        for (const regulator of [keyless, ...byKey.values()]) regulator.configure(settings)
        setLimit(keyless.rule.limit)
        admission.configure({ ...settings, regulatorOf })
      }
    })
  })
