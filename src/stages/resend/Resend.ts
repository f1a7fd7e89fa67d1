/**
 * An attempt whose packets were lost, or whose handler hangs, takes the caller's whole timeout with it. A timeout for
 * each attempt would give up on slow ones that were about to succeed, and add load when the dependency is slow. This
 * stage sends an overdue attempt again without giving up on the first, and not while the delay may be a queue.
 */
import * as Effect from "effect/Effect"
import { afterwards } from "../../kernel/chain.js"
import type * as Policy from "../../Policy.js"
import * as Stage from "../../Stage.js"
import { hedgeEvents } from "../hedge/events.js"
import { endingOf, sendOf } from "../send-queue/attempts.js"
import { type CommonOptions, commonOptions, PerKey } from "../send-queue/perKey.js"
import { Traffic } from "../send-queue/traffic.js"
import { overdueMillis } from "./overdue.js"
import { resending, resendRepeats } from "./trigger.js"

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
  explain: () => ({ repeats: resendRepeats }),
  create: (stage) =>
    Effect.sync(() => {
      const settings = () => stage.settings
      const traffics = new PerKey(settings, () => new Traffic(settings))
      const resend = resending(stage.reporter, (call) => traffics.of(call))
      stage.onReload()
      return stage.policy({
        cooperative: true,
        state: () => (settings().perKey ? { keys: traffics.size } : { afterMillis: overdueMillis(traffics.common) }),
        run: (next, call) => {
          const startedAt = call.now()
          const traffic = traffics.of(call)
          const send = sendOf(call, startedAt)
          traffic.arrived(send, startedAt)
          traffic.sent(send, 0, startedAt)
          return afterwards(resend(next, call), (exit) => {
            const now = call.now()
            traffic.ended(send, endingOf(send, call, exit, call.verdict(exit), now), now)
          })
        }
      })
    })
})
