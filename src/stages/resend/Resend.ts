/**
 * An attempt whose packets were lost, or whose handler hangs, takes the caller's whole timeout with it. A timeout for
 * each attempt would give up on slow ones that were about to succeed, and add load when the dependency is slow. This
 * stage sends an overdue attempt again without giving up on the first, and not while the delay may be a queue.
 */
import * as Effect from "effect/Effect"
import { afterwards } from "../../kernel/chain.js"
import type * as Policy from "../../Policy.js"
import * as Stage from "../../Stage.js"
import { type CommonOptions, commonOptions, PerKey } from "../send-queue/perKey.js"
import { hedgeEvents } from "../hedge/events.js"
import { Overdue } from "./overdue.js"
import { race } from "../hedge/race.js"
import { MOST_RESENDS, ResendTrigger } from "./trigger.js"

export type Options = CommonOptions

/**
 * Sends a call that is marked repeatable again, at most three times, when it is overdue and a later one has been answered. The first
 * success wins. It adds no error, and does not enforce `timeout`.
 *
 * @example
 * Policy.make([Timeout.make("4 seconds"), Resend.make({ timeout: "4 seconds" })])
 */
export const make = (options: Options): Effect.Effect<Policy.Policy> => descriptor.make(options)

/** @internal */
export const descriptor = Stage.define({
  name: "resend",
  constructorName: "Resend.make",
  meaning: "Sends an overdue attempt again, without giving up on the first.",
  options: commonOptions,
  events: hedgeEvents,
  // In a long outage nothing is overtaken, so next to nothing is sent again.
  explain: () => ({ repeats: () => ({ most: MOST_RESENDS, sustained: 0 }) }),
  create: (stage) =>
    Effect.sync(() => {
      const settings = () => stage.settings
      const states = new PerKey(settings, () => new Overdue(settings))
      stage.onReload()
      return stage.policy({
        cooperative: true,
        state: () =>
          stage.settings.perKey
            ? { keys: states.size }
            : { afterMillis: states.common.afterMillis(settings().timeoutMillis) },
        run: (next, call) => {
          const trigger = new ResendTrigger(call, states.of(call), settings().timeoutMillis)
          if (call.repeatable === true && call.mayHedge) return race(next, call, trigger, stage.reporter)
          // Its answer still shows that earlier attempts are overdue.
          const view = call.withAttempt(call.attempt)
          return afterwards(next(view), (exit) => trigger.ended(view, 0, view.verdict(exit)))
        }
      })
    })
})
