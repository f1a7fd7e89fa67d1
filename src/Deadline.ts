/**
 * A timeout that each layer starts afresh lets work go on long after its caller has left. A deadline is one instant
 * that flows into nested calls, forked fibers and outgoing requests. `Timeout` sets it; this module reads and shapes it.
 */
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import { dual } from "effect/Function"
import * as Option from "effect/Option"
import { calledBy, changeContext, detach, readContext, type RemoteCaller } from "./kernel/context.js"
import { inForce, millisLeft } from "./kernel/deadline.js"
import { checkOf } from "./kernel/options.js"

/** The time until the deadline, which is zero once it has passed, or `None` if there is no deadline. */
export const remaining: Effect.Effect<Option.Option<Duration.Duration>> = readContext(({ deadline }, now) =>
  inForce(deadline) === undefined ? Option.none() : Option.some(Duration.millis(millisLeft(deadline, now)))
)

/**
 * Gives an effect a deadline, or shortens the one that it has. The duration is 0 or more. It flows into nested calls and
 * outgoing requests, and a `Timeout` or a transport inside enforces it.
 *
 * @example
 * handle(message).pipe(Deadline.set("5 seconds"))
 */
export const set: {
  (duration: Duration.DurationInput): <A, E, R>(effect: Effect.Effect<A, E, R>) => Effect.Effect<A, E, R>
  <A, E, R>(effect: Effect.Effect<A, E, R>, duration: Duration.DurationInput): Effect.Effect<A, E, R>
} = dual(2, <A, E, R>(effect: Effect.Effect<A, E, R>, duration: Duration.DurationInput) =>
  Effect.suspend(() => {
    const timeoutMillis = checkOf("Deadline.set").millis("duration", duration, { min: 0, infinite: true })
    const owner: RemoteCaller = { timeoutMillis }
    const end = Effect.sync(() => (owner.hasEnded = true))
    return Effect.ensuring(
      changeContext(effect, (context, now) => calledBy(owner, context, now)),
      end
    )
  })
)

/**
 * Keeps back a share of the remaining time, from 0 up to but not including 1, for the caller to answer in. The effect
 * sees an earlier deadline, which a `Timeout` inside it enforces.
 *
 * @example
 * recommend.pipe(Recommendations.run, Deadline.reserve(0.1), Effect.catchTag("TimedOut", () => popular))
 */
export const reserve: {
  (fraction: number): <A, E, R>(effect: Effect.Effect<A, E, R>) => Effect.Effect<A, E, R>
  <A, E, R>(effect: Effect.Effect<A, E, R>, fraction: number): Effect.Effect<A, E, R>
} = dual(2, <A, E, R>(effect: Effect.Effect<A, E, R>, fraction: number) =>
  changeContext(effect, (context, now) => {
    checkOf("Deadline.reserve").number("fraction", fraction, { min: 0, below: 1 })
    const deadline = inForce(context.deadline)
    if (deadline === undefined) return context
    const durationMillis = millisLeft(deadline, now) * (1 - fraction)
    return { ...context, deadline: { ...deadline, at: now + durationMillis, durationMillis } }
  })
)

/**
 * Runs an effect with no deadline, for background work that outlives a request. In a daemon fiber it is free of the
 * call that started it. Where that call waits for it, its unrepeatable work still keeps the call from being repeated.
 *
 * @example
 * sendReceipt.pipe(Deadline.clear, Effect.forkDaemon)
 */
export const clear = <A, E, R>(effect: Effect.Effect<A, E, R>): Effect.Effect<A, E, R> => detach(effect)
