import * as Effect from "effect/Effect"
import type { Call } from "../../kernel/call.js"
import { timedOut } from "../../kernel/timedOut.js"

/**
 * Runs the stages inside a timeout. A call whose time is already spent goes no further, so it takes no token or permit
 * from them.
 */
export const within = <A, E, R>(
  durationMillis: number,
  next: (call: Call) => Effect.Effect<A, E, R>,
  call: Call
): Effect.Effect<A, E, R> => {
  const now = call.now()
  const held = call.hold(false, now) as Effect.Effect<void> | undefined
  if (held !== undefined) return Effect.flatMap(held, () => within(durationMillis, next, call))
  const bounded = call.withTimeout(durationMillis, now)
  if (bounded.isOverdue(now)) return timedOut(bounded)
  const { pause } = call.state.policy
  return pause === undefined ? next(bounded) : Effect.flatMap(pause.wait(bounded), () => next(bounded))
}
