/**
 * A `retryAfter` speaks of the dependency's quota, and not of one call. If only that call obeys it, the others are
 * refused in their turn. This stage pauses them all, and then sends them at the pace that the dependency accepts.
 */
import * as Effect from "effect/Effect"
import { Overloaded } from "../../Errors.js"
import type * as Policy from "../../Policy.js"
import * as Stage from "../../Stage.js"
import { SendQueue } from "../send-queue/sendQueue.js"
import { type WaitingOptions, waitingOptions } from "../send-queue/perKey.js"
import { PaceRule } from "./paceRule.js"

export type Options = WaitingOptions

/**
 * Keeps all calls back for a failure's `retryAfter`, up to a minute, and then paces them. A call whose deadline falls
 * within the pause fails at once with `Overloaded`.
 *
 * @example
 * Policy.make([Timeout.make("4 seconds"), Retry.make({ times: 3 }), Pacing.make({ timeout: "4 seconds" })])
 */
export const make = (options: Options): Effect.Effect<Policy.Policy<Overloaded>> => descriptor.make(options)

/** @internal */
export const descriptor = Stage.define({
  name: "pacing",
  constructorName: "Pacing.make",
  meaning: "Pauses and then paces all calls when one is told to wait.",
  options: waitingOptions,
  refusals: [Overloaded],
  explain: ({ timeoutMillis }) => ({ waitMillis: timeoutMillis, waitYields: true }),
  create: (stage) =>
    Effect.sync(() => {
      const { health, run, state } = new SendQueue(stage.reporter, () => stage.settings, [
        (traffic) => new PaceRule(traffic, true)
      ])
      stage.onReload()
      return stage.policy<Overloaded>({ cooperative: true, run, state, health })
    })
})
