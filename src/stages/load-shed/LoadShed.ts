/**
 * A queue is right for a batch job and wrong for a request whose caller could be served elsewhere. Load shedding lets
 * both share one limiter: the limiters inside this stage refuse at once where they would have waited.
 */
import * as Effect from "effect/Effect"
import type * as Policy from "../../Policy.js"
import * as Stage from "../../Stage.js"

/**
 * Makes the limiters after it in the list refuse instead of waiting. As the last stage, or alone, it does that to the
 * limiters in the work. It adds no error of its own.
 *
 * @example
 * const interactive = yield* Policy.make([LoadShed.make(), DatabasePool])
 */
export const make = (): Effect.Effect<Policy.Policy> => descriptor.make({})

const descriptor = Stage.define({
  name: "load-shed",
  options: {},
  explain: () => ({ forbidsWaiting: true }),
  create: ({ policy }) =>
    Effect.succeed(policy({ cooperative: true, run: (next, call) => next(call.withoutWaiting()) }))
})
