/**
 * A call without a time limit holds its caller's resources for as long as the dependency hangs. A timeout interrupts
 * the work, waits for its finalizers, and sets the deadline that nested calls and outgoing requests inherit.
 */
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import type { TimedOut } from "./Errors.js"
import { checkOf } from "./internal/options.js"
import { within } from "./internal/within.js"
import * as Policy from "./Policy.js"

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
