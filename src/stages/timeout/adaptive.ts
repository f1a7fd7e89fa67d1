/**
 * A time limit that follows a percentile of recent latencies.
 */
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import type { TimedOut } from "../../Errors.js"
import { afterwards } from "../../kernel/chain.js"
import { makeLatencies } from "../../kernel/latencies.js"
import { duration, integer, number, type ValuesOf } from "../../kernel/optionKinds.js"
import { barePolicyOf } from "../../kernel/policy.js"
import { withNow } from "../../kernel/time.js"
import type * as Policy from "../../Policy.js"
import { within } from "./within.js"

export interface AdaptiveOptions {
  // npm run docs comments these from src/stages/timeout/descriptors.ts#adaptiveTimeout
  /** The limit until `minimumCalls` have ended. A duration above 0. */
  readonly base: Duration.DurationInput
  /** The percentile of recent calls that it follows. A number above 0 up to 1. Default: 0.95. */
  readonly percentile?: number | undefined
  /** The limit is this many times that percentile. A number from 1. Default: 3. */
  readonly factor?: number | undefined
  /** The shortest limit. A duration above 0 up to `base`. Default: half of `base`. */
  readonly min?: Duration.DurationInput | undefined
  /** The longest limit. A duration from `base`. Default: five times `base`. */
  readonly max?: Duration.DurationInput | undefined
  /**
   * How far back calls are recent. The last 20 always are. At most 1,000 are held, or up to 20,000 above the 99th
   * percentile. A duration above 0. Default: 1 minute.
   */
  readonly window?: Duration.DurationInput | undefined
  /** How many calls make a percentile. A whole number from 1 up to 10,000. Default: 10. */
  readonly minimumCalls?: number | undefined
}

export interface Adaptive extends Policy.Policy<TimedOut> {
  /** The limit that a call would get now. With several origins, it is that of the first. */
  readonly limit: Effect.Effect<Duration.Duration>
}

/** More than the rounding of any clock, and less than any limit that matters. */
const TOLERANCE_MILLIS = 0.001
const ALWAYS_RECENT = 20

const timesBase = (factor: number) => (earlier: { readonly baseMillis: number }) => factor * earlier.baseMillis

/** @internal `descriptors.ts` adds what they mean. */
export const adaptiveOptions = {
  base: duration({ above: 0, required: true }),
  percentile: number({ above: 0, max: 1, default: 0.95 }),
  factor: number({ min: 1, default: 3 }),
  min: duration({ above: 0, atMost: "base", default: timesBase(0.5) }),
  max: duration({ above: 0, atLeast: "base", default: timesBase(5) }),
  window: duration({ above: 0, default: "1 minute" }),
  minimumCalls: integer({ min: 1, max: 10_000, default: 10 })
}

type Settings = ValuesOf<typeof adaptiveOptions>

/** @internal `configure` changes the settings, and keeps the latencies. */
export const makeAdaptive = (
  initial: Settings
): { readonly policy: Adaptive; readonly configure: (changed: Settings) => void } => {
  let settings = initial
  const latencies = makeLatencies({ ...settings, keep: ALWAYS_RECENT })
  const configure = (changed: Settings) => {
    settings = changed
    latencies.configure({ ...settings, keep: ALWAYS_RECENT })
  }

  const limitMillisAt = (now: number, call?: Policy.Call): number => {
    const { baseMillis, factor, maxMillis, minMillis } = settings
    const recent = latencies.of(call).value(now)
    if (recent === undefined) return baseMillis
    return Math.min(maxMillis, Math.max(minMillis, Math.ceil(factor * recent - TOLERANCE_MILLIS)))
  }

  const policy = barePolicyOf<TimedOut>({
    name: "timeout",
    explain: () => ({ timeLimit: { usualMillis: settings.baseMillis, longestMillis: settings.maxMillis } }),
    cooperative: true,
    eager: true,
    settings: () => ({ durationMillis: settings.maxMillis, adaptive: true, ...settings }),
    state: (now) => ({ limitMillis: limitMillisAt(now) }),
    run: (next, call) => {
      const startedAt = call.now()
      const limitMillis = limitMillisAt(startedAt, call)
      const isBinding = limitMillis <= call.remainingMillis()
      return afterwards(within(limitMillis, next, call), (exit) => {
        const now = call.now()
        const tookMillis = now - startedAt
        if (isBinding && tookMillis >= limitMillis - TOLERANCE_MILLIS) latencies.of(call).add(now, limitMillis)
        else if (call.verdict(exit) === "success") latencies.of(call).add(now, tookMillis)
      })
    }
  })
  const limit = withNow((now) => Effect.succeed(Duration.millis(limitMillisAt(now))))
  return { policy: Object.assign(policy, { limit }), configure }
}
