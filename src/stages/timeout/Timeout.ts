/**
 * A call without a time limit holds its caller's resources for as long as the dependency hangs. A timeout interrupts
 * the work, waits for its finalizers, and sets the deadline that nested calls and outgoing requests inherit.
 *
 * The constructors here do without `Stage.define`, to keep a bundle that uses nothing else small. `descriptors.ts` builds
 * the same stages for files and ordered policies.
 */
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import type { TimedOut } from "../../Errors.js"
import { checkOf } from "../../kernel/options.js"
import { barePolicyOf } from "../../kernel/policy.js"
import { readNumbers } from "../../kernel/readFields.js"
import type * as Policy from "../../Policy.js"
import { type Adaptive, adaptiveOptions, type AdaptiveOptions, makeAdaptive } from "./adaptive.js"
import { within } from "./within.js"

export type { Adaptive, AdaptiveOptions } from "./adaptive.js"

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
    const durationMillis = checkOf("Timeout.make").millis("duration", duration, { infinite: true })
    return barePolicyOf<TimedOut>({
      name: "timeout",
      cooperative: true,
      eager: true,
      settings: () => ({ durationMillis }),
      explain: () => ({ timeLimit: { usualMillis: durationMillis, longestMillis: durationMillis } }),
      run: (next, call) => within(durationMillis, next, call)
    })
  })

/**
 * A timeout that follows the latency of recent calls. A call that it cuts counts at its limit, so the limit rises when
 * the dependency slows down for good. Other failures are left out, since they say nothing of how long a success takes.
 *
 * @example
 * Policy.make([Timeout.make("10 seconds"), Retry.make({ times: 2 }), Timeout.adaptive({ base: "1 second" })])
 */
export const adaptive = (options: AdaptiveOptions): Effect.Effect<Adaptive> =>
  Effect.map(readNumbers("Timeout.adaptive", adaptiveOptions, options), (settings) => makeAdaptive(settings).policy)
