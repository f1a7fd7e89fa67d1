/**
 * A dependency that slows down collects callers until both run out of memory, and every answer comes too late to use.
 * A concurrency limit bounds the calls in flight, lets a few wait, and refuses the rest while refusing is still cheap.
 */
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import { KeyTable } from "./core/keyTable.js"
import type { Thresholds } from "./core/limitRule.js"
import type { Overloaded } from "./Errors.js"
import { AdaptiveRegulator, type AdaptiveSettings, DEFAULT_MAX_WAIT_MILLIS } from "./internal/adaptiveLimit.js"
import { Admission, type AdmissionSettings } from "./internal/admission.js"
import { gauges } from "./internal/metrics.js"
import { type Check, checkOf } from "./internal/options.js"
import { checkQueueOptions, describeQueue, type NewestFirst } from "./internal/queueOptions.js"
import { reconfigurable } from "./internal/reconfigure.js"
import { makeReporter, type Reporter } from "./internal/reporter.js"
import * as Policy from "./Policy.js"

export type { NewestFirst } from "./internal/queueOptions.js"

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

/** The plain rule: grow while the dependency is healthy, and otherwise halve. */
export interface Threshold {
  /** The highest mean latency that is healthy. Above 0. */
  readonly latency: Duration.DurationInput
  /** The highest share of failed calls that is healthy. From 0 to 1. Default: 0.05. */
  readonly errorRate?: number | undefined
  /** How the limit grows: by a whole number of permits, 1 or more, or by doubling. Default: 1. */
  readonly step?: number | "double" | undefined
}

export interface AdaptiveOptions {
  /** The limit to start from. A whole number from `minLimit` to `maxLimit`. Default: 4, or the nearer of those two. */
  readonly initialLimit?: number | undefined
  /** A whole number from 1 to `maxLimit`. Default: 2, or `initialLimit` or `maxLimit` if lower. */
  readonly minLimit?: number | undefined
  /** A whole number, 1 or more. Default: 1,000, or `initialLimit` or `minLimit` if higher. */
  readonly maxLimit?: number | undefined
  /** Steers by given thresholds, instead of learning the dependency's latency at rest. Default: none. */
  readonly threshold?: Threshold | undefined
  /** Places for calls that wait. A whole number, 0 or more. Default: 32 more than the present limit. */
  readonly queue?: number | undefined
  /** The longest wait for a permit. 0 or more. Default: 5 seconds, or until the call's deadline if `queue` is given. */
  readonly maxWait?: Duration.DurationInput | undefined
  /**
   * Serves a queue that has stopped emptying newest first, with a short wait. Default: `false` if `queue` is given,
   * and otherwise on, after three typical calls and with a wait of ten, both at least 50 ms.
   */
  readonly newestFirst?: boolean | NewestFirst | undefined
  /** Gives each key its own limit and queue. Default: `false`. */
  readonly perKey?: boolean | undefined
  /** The most keys in use at once, and the most whose limits are remembered. 1 or more. Default: 100,000. */
  readonly maxKeys?: number | undefined
}

export interface State {
  /** The permits in total. With `perKey`, those of one key; for an adaptive limit, of the key that changed last. */
  readonly limit: number
  /** Permits in use, over all keys. */
  readonly inFlight: number
  /** Calls waiting, over all keys. */
  readonly queued: number
}

export interface ConcurrencyLimit extends Policy.Policy<Overloaded> {
  /** The present limit. */
  readonly limit: Effect.Effect<number>
  readonly state: Effect.Effect<State>
}

const NAME = "concurrency-limit"
const PLACES_FOR_MAX_WAIT = 1000

const toStage = (
  reporter: Reporter,
  admission: Admission,
  limit: () => number,
  settings: () => Policy.Details
): ConcurrencyLimit => {
  const state = () => ({ limit: limit(), inFlight: admission.inFlight, queued: admission.queued })
  const policy = Policy.stage<Overloaded>({
    name: NAME,
    cooperative: true,
    reporter,
    settings,
    state,
    run: (next, call) => admission.run(next, call)
  })
  return Object.assign(policy, { limit: Effect.sync(limit), state: Effect.sync(state) })
}

const checkFixed = (options: Options) => {
  const check = checkOf("ConcurrencyLimit.make")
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
  return { limit, details, perKey: queue.perKey, maxKeys: queue.maxKeys, regulatorOf: () => gate }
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

const checkThreshold = (check: Check, { errorRate = 0.05, latency, step = 1 }: Threshold): Thresholds => ({
  latencyMillis: check.millis("threshold.latency", latency, { above: 0 }),
  errorRate: check.number("threshold.errorRate", errorRate, { min: 0, max: 1 }),
  step:
    step === "double" || (Number.isInteger(step) && step >= 1)
      ? step
      : check.refuse("threshold.step", step, `"double" or a whole number, at least 1`)
})

const checkAdaptive = (options: AdaptiveOptions): AdaptiveSettings => {
  const check = checkOf("ConcurrencyLimit.adaptive")
  const [initial, least, most] = (["initialLimit", "minLimit", "maxLimit"] as const).map((name) =>
    options[name] === undefined ? undefined : check.integer(name, options[name], { min: 1 })
  )
  const maxLimit = most ?? Math.max(1000, initial ?? 0, least ?? 0)
  const minLimit = check.integer("minLimit", least ?? Math.min(2, initial ?? 2, maxLimit), { min: 1, max: maxLimit })
  const initialLimit = initial ?? Math.min(maxLimit, Math.max(minLimit, 4))
  return {
    ...checkQueueOptions(check, options),
    minLimit,
    maxLimit,
    initialLimit: check.integer("initialLimit", initialLimit, { min: minLimit, max: maxLimit }),
    thresholds: options.threshold === undefined ? undefined : checkThreshold(check, options.threshold)
  }
}

const describeAdaptive = (settings: AdaptiveSettings): Policy.Details => {
  const { initialLimit, maxLimit, maxWaitMillis, minLimit, places, thresholds } = settings
  const waitMillis = places === 0 ? 0 : (maxWaitMillis ?? (places === undefined ? DEFAULT_MAX_WAIT_MILLIS : Infinity))
  const queue = describeQueue({ ...settings, maxWaitMillis: waitMillis })
  return { adaptive: true, initialLimit, minLimit, maxLimit, ...thresholds, ...queue }
}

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
