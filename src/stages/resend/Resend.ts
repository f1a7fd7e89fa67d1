/**
 * An attempt whose packets were lost, or whose handler hangs, takes the caller's whole timeout with it. A timeout for
 * each attempt would give up on slow ones that were about to succeed, and add load when the dependency is slow. This
 * stage sends an overdue attempt again without giving up on the first, and not while the delay may be a queue.
 */
import * as Effect from "effect/Effect"
import type * as Policy from "../../Policy.js"
import * as Stage from "../../Stage.js"
import { type CommonOptions, commonOptions, PerKey } from "../gate/perKey.js"
import { Overdue } from "./overdue.js"
import { MOST_RESENDS, ResentCall } from "./resentCall.js"

export type Options = CommonOptions

/**
 * Sends a repeatable call again, at most three times, when it is overdue and a later one has been answered. The first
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
  explain: () => ({ repeats: () => ({ most: MOST_RESENDS, sustained: 0 }) }),
  create: (stage) =>
    Effect.sync(() => {
      const settings = () => stage.settings
      const states = new PerKey(settings, () => new Overdue(settings))
      stage.onReload()
      return stage.policy({
        cooperative: true,
        state: () => (stage.settings.perKey ? { keys: states.size } : { afterMillis: states.common.afterMillis }),
        run: <A, E, R>(next: (call: Policy.Call) => Effect.Effect<A, E, R>, call: Policy.Call) =>
          Effect.withFiberRuntime<A, E, R>((fiber) =>
            new ResentCall(next, call, fiber, states.of(call), stage.reporter).run()
          )
      })
    })
})
