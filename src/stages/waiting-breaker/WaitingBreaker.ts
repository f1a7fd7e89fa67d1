/**
 * A breaker that fails calls for a fixed time turns a short outage into a long one. This one keeps calls waiting while
 * the dependency is down, sends a few as probes, and lets the rest go at the first success.
 */
import * as Effect from "effect/Effect"
import { BreakerOpen, Overloaded } from "../../Errors.js"
import type * as Policy from "../../Policy.js"
import * as Stage from "../../Stage.js"
import { breakerEvents } from "../breaker/events.js"
import { SendQueue } from "../send-queue/sendQueue.js"
import { type WaitingOptions, waitingOptions } from "../send-queue/perKey.js"
import { outageRules } from "./reported.js"

export type Options = WaitingOptions

/**
 * Keeps calls waiting while the dependency is down. Once it has been down for twice `timeout`, calls fail at once with
 * `BreakerOpen`. It does not repeat the calls that found the outage: put a `Retry` outside it for those.
 *
 * @example
 * Policy.make([Timeout.make("4 seconds"), Retry.make({ times: 3 }), WaitingBreaker.make({ timeout: "4 seconds" })])
 */
export const make = (options: Options): Effect.Effect<Policy.Policy<BreakerOpen | Overloaded>> =>
  descriptor.make(options)

/** @internal */
export const descriptor = Stage.define({
  name: "waiting-breaker",
  constructorName: "WaitingBreaker.make",
  meaning: "Keeps calls waiting while the dependency is down, and probes for its recovery.",
  options: waitingOptions,
  refusals: [BreakerOpen, Overloaded],
  events: breakerEvents,
  explain: ({ timeoutMillis }) => ({ waitMillis: timeoutMillis, waitYields: true }),
  create: (stage) =>
    Effect.sync(() => {
      const { force, health, run, state } = new SendQueue(stage.reporter, () => stage.settings, [
        outageRules(stage.reporter, true)
      ])
      stage.onReload()
      return stage.policy<BreakerOpen | Overloaded>({ cooperative: true, run, state, health, force })
    })
})
