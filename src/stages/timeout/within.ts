import * as Effect from "effect/Effect"
import type { Call } from "../../kernel/call.js"
import type { CallView } from "../../kernel/callView.js"

/**
 * The heart of a timeout stage. A call whose time is already spent goes no further, so it takes no token or permit
 * from the stages inside.
 */
export const within = <A, E, R>(
  durationMillis: number,
  next: (call: Call) => Effect.Effect<A, E, R>,
  call: Call
): Effect.Effect<A, E, R> => {
  const held = (call as CallView).hold() as Effect.Effect<void> | undefined
  if (held !== undefined) return Effect.flatMap(held, () => within(durationMillis, next, call))
  const now = call.now()
  const bounded = (call as CallView).withTimeoutFrom(now, durationMillis)
  return bounded.isOverdue(now) ? bounded.timedOut() : next(bounded)
}
