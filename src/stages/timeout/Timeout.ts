/**
 * A call without a time limit holds its caller's resources for as long as the dependency hangs. A timeout interrupts
 * the work, waits for its finalizers, and sets the deadline that nested calls and outgoing requests inherit.
 */
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import { type PercentileSettings, RecentPercentile } from "../../lib/percentile.js"
import type { TimedOut } from "../../Errors.js"
import { afterwards } from "../../kernel/chain.js"
import { checkOf, checkOptions } from "../../kernel/options.js"
import { reconfigurable } from "../../kernel/reconfigure.js"
import { withNow } from "../../kernel/time.js"
import { within } from "./within.js"
import * as Policy from "../../Policy.js"

/**
 * Fails with `TimedOut` after `duration`, or at an inherited deadline if that comes first. The duration is 0 or more;
 * an infinite one enforces only the inherited deadline.
 *
 * @example
 * const timeout = yield* Timeout.make("2 seconds")
 * const user = yield* timeout(fetchUser)
 */
export const make = (duration: Duration.DurationInput): Effect.Effect<Policy.Policy<TimedOut>> =>
  Effect.sync(() => {
    const durationMillis = checkOf("Timeout.make").millis("duration", duration, { min: 0, infinite: true })
    return Policy.stage<TimedOut>({
      name: "timeout",
      cooperative: true,
      settings: () => ({ durationMillis }),
      run: (next, call) => within(durationMillis, next, call)
    })
  })

export interface AdaptiveOptions {
  /** The limit until `minimumCalls` have ended. Above 0. */
  readonly base: Duration.DurationInput
  /** The percentile of recent calls that the limit follows. Above 0, at most 1. Default: 0.95. */
  readonly percentile?: number | undefined
  /** The limit is this many times that percentile. At least 1. Default: 3. */
  readonly factor?: number | undefined
  /** The shortest limit. Above 0, at most `base`. Default: half of `base`. */
  readonly min?: Duration.DurationInput | undefined
  /** The longest limit. At least `base`. Default: five times `base`. */
  readonly max?: Duration.DurationInput | undefined
  /** How far back calls are recent. The last 20 always are. Above 0. Default: 1 minute. */
  readonly window?: Duration.DurationInput | undefined
  /** How many calls make a percentile. A whole number from 1 to 10,000. Default: 10. */
  readonly minimumCalls?: number | undefined
}

export interface Adaptive extends Policy.Policy<TimedOut> {
  /** The limit that a call would get now. */
  readonly limit: Effect.Effect<Duration.Duration>
}

/** More than the rounding of any clock, and less than any limit that matters. */
const TOLERANCE_MILLIS = 0.001

/**
 * A timeout that follows the latency of recent calls. A call that it cuts counts at its limit, so the limit rises when
 * the dependency slows down for good. Other failures are left out, since a quick one says nothing of a success's time.
 *
 * @example
 * Policy.make([Timeout.make("10 seconds"), Retry.make({ times: 2 }), Timeout.adaptive({ base: "1 second" })])
 */
export const adaptive = (options: AdaptiveOptions): Effect.Effect<Adaptive> =>
  Effect.sync(() => {
    let settings = adaptiveSettings(options)
    const latencies = new RecentPercentile(settings)

    const limitMillisAt = (now: number): number => {
      const { baseMillis, factor, maxMillis, minMillis } = settings
      const recent = latencies.value(now)
      if (recent === undefined) return baseMillis
      return Math.min(maxMillis, Math.max(minMillis, Math.ceil(factor * recent - TOLERANCE_MILLIS)))
    }

    const policy = Policy.stage<TimedOut>({
      name: "timeout",
      cooperative: true,
      settings: () => {
        const { keep: _, ...shown } = settings
        return { durationMillis: settings.maxMillis, adaptive: true, ...shown }
      },
      state: (now) => ({ limitMillis: limitMillisAt(now) }),
      run: (next, call) => {
        const startedAt = call.now()
        const limitMillis = limitMillisAt(startedAt)
        const isBinding = limitMillis <= call.remainingMillis()
        return afterwards(within(limitMillis, next, call), (exit) => {
          const now = call.now()
          const tookMillis = now - startedAt
          if (isBinding && tookMillis >= limitMillis - TOLERANCE_MILLIS) latencies.add(now, limitMillis)
          else if (call.verdict(exit) === "success") latencies.add(now, tookMillis)
        })
      }
    })

    const limit = withNow((now) => Effect.succeed(Duration.millis(limitMillisAt(now))))
    return reconfigurable(Object.assign(policy, { limit }), (changed: AdaptiveOptions) => {
      const checked = adaptiveSettings(changed)
      return () => latencies.configure((settings = checked))
    })
  })

interface AdaptiveSettings extends PercentileSettings {
  readonly baseMillis: number
  readonly factor: number
  readonly minMillis: number
  readonly maxMillis: number
}

const adaptiveSettings = (options: AdaptiveOptions): AdaptiveSettings => {
  const check = checkOptions("Timeout.adaptive", options)
  const baseMillis = check.millis("base", options.base, { above: 0 })
  return {
    baseMillis,
    percentile: check.number("percentile", options.percentile ?? 0.95, { above: 0, max: 1 }),
    factor: check.number("factor", options.factor ?? 3, { min: 1 }),
    minMillis: check.millis("min", options.min ?? baseMillis / 2, { above: 0, max: baseMillis }),
    maxMillis: check.millis("max", options.max ?? baseMillis * 5, { min: baseMillis }),
    windowMillis: check.millis("window", options.window ?? "1 minute", { above: 0 }),
    minimumCalls: check.integer("minimumCalls", options.minimumCalls ?? 10, { min: 1, max: 10_000 }),
    keep: 20
  }
}
