/**
 * A call without a time limit holds its caller's resources for as long as the dependency hangs. A timeout interrupts
 * the work, waits for its finalizers, and sets the deadline that nested calls and outgoing requests inherit.
 */
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import { Latencies } from "../../kernel/latencies.js"
import type { TimedOut } from "../../Errors.js"
import { afterwards } from "../../kernel/chain.js"
import { withNow } from "../../kernel/time.js"
import { within } from "./within.js"
import type * as Policy from "../../Policy.js"
import { exceeds, warnIf } from "../../kernel/explain.js"
import { showMillis } from "../../lib/showMillis.js"
import * as Stage from "../../Stage.js"

/**
 * Fails with `TimedOut` after `duration`, or at an inherited deadline if that comes first. The duration is 0 or more;
 * an infinite one enforces only the inherited deadline.
 *
 * @example
 * const timeout = yield* Timeout.make("2 seconds")
 * const user = yield* timeout(fetchUser)
 */
export const make = (duration: Duration.DurationInput): Effect.Effect<Policy.Policy<TimedOut>> =>
  fixedDescriptor.make(duration)

const explain = (usualMillis: number, longestMillis: number): Stage.Effects => ({
  timeLimit: { usualMillis, longestMillis },
  warnings: ({ deadlineMillis }) =>
    warnIf(
      exceeds(usualMillis, deadlineMillis),
      "attempt-exceeds-overall",
      `The attempt timeout of ${showMillis(usualMillis)} exceeds the overall timeout of ` +
        `${showMillis(deadlineMillis)}, so it never fires. Lower it, or raise the overall timeout.`
    )
})

/** @internal */
export const fixedDescriptor = Stage.define({
  name: "timeout",
  constructorName: "Timeout.make",
  options: Stage.duration({ infinite: true }),
  validate: (durationMillis) => ({ durationMillis }),
  explain: ({ durationMillis }) => explain(durationMillis, durationMillis),
  create: ({ policy, settings: { durationMillis } }) =>
    Effect.succeed(
      policy<TimedOut>({ cooperative: true, eager: true, run: (next, call) => within(durationMillis, next, call) })
    )
})

export interface AdaptiveOptions {
  // npm run docs comments these from adaptiveDescriptor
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

/**
 * A timeout that follows the latency of recent calls. A call that it cuts counts at its limit, so the limit rises when
 * the dependency slows down for good. Other failures are left out, since they say nothing of how long a success takes.
 *
 * @example
 * Policy.make([Timeout.make("10 seconds"), Retry.make({ times: 2 }), Timeout.adaptive({ base: "1 second" })])
 */
export const adaptive = (options: AdaptiveOptions): Effect.Effect<Adaptive> => adaptiveDescriptor.make(options)

/** @internal */
export const adaptiveDescriptor = /* @__PURE__ */ Stage.define({
  name: "timeout",
  constructorName: "Timeout.adaptive",
  options: {
    base: Stage.duration({ above: 0, required: true }, "The limit until `minimumCalls` have ended."),
    percentile: Stage.number({ above: 0, max: 1, default: 0.95 }, "The percentile of recent calls that it follows."),
    factor: Stage.number({ min: 1, default: 3 }, "The limit is this many times that percentile."),
    min: Stage.duration(
      { above: 0, atMost: "base", default: timesBase(0.5), defaultText: "half of `base`" },
      "The shortest limit."
    ),
    max: Stage.duration(
      { above: 0, atLeast: "base", default: timesBase(5), defaultText: "five times `base`" },
      "The longest limit."
    ),
    window: Stage.duration(
      { above: 0, default: "1 minute" },
      "How far back calls are recent. The last 20 always are. " +
        "At most 1,000 are held, or up to 20,000 above the 99th percentile."
    ),
    minimumCalls: Stage.integer({ min: 1, max: 10_000, default: 10 }, "How many calls make a percentile.")
  },
  explain: ({ baseMillis, maxMillis }) => explain(baseMillis, maxMillis),
  create: (stage) =>
    Effect.sync(() => {
      const latencies = new Latencies({ ...stage.settings, keep: ALWAYS_RECENT })
      stage.onReload((settings) => latencies.configure({ ...settings, keep: ALWAYS_RECENT }))

      const limitMillisAt = (now: number, call?: Policy.Call): number => {
        const { baseMillis, factor, maxMillis, minMillis } = stage.settings
        const recent = latencies.value(now, call)
        if (recent === undefined) return baseMillis
        return Math.min(maxMillis, Math.max(minMillis, Math.ceil(factor * recent - TOLERANCE_MILLIS)))
      }

      const policy = stage.policy<TimedOut>({
        cooperative: true,
        settings: () => ({ durationMillis: stage.settings.maxMillis, adaptive: true, ...stage.settings }),
        state: (now) => ({ limitMillis: limitMillisAt(now) }),
        run: (next, call) => {
          const startedAt = call.now()
          const limitMillis = limitMillisAt(startedAt, call)
          const isBinding = limitMillis <= call.remainingMillis()
          return afterwards(within(limitMillis, next, call), (exit) => {
            const now = call.now()
            const tookMillis = now - startedAt
            if (isBinding && tookMillis >= limitMillis - TOLERANCE_MILLIS) latencies.add(call, now, limitMillis)
            else if (call.verdict(exit) === "success") latencies.add(call, now, tookMillis)
          })
        }
      })
      return Object.assign(policy, { limit: withNow((now) => Effect.succeed(Duration.millis(limitMillisAt(now)))) })
    })
})
