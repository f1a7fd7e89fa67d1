/**
 * The right retries, breaker and limit depend on a fault that has not happened yet. A user knows one number: how long
 * the caller can wait. `Auto` works out the rest from that and from what it measures, and spends the time on getting
 * the call through.
 */
import * as Effect from "effect/Effect"
import { BreakerOpen, Overloaded, type TimedOut } from "../../Errors.js"
import { prepareChange } from "../../kernel/reconfigure.js"
import { makeReporter } from "../../kernel/reporter.js"
import * as Policy from "../../Policy.js"
import * as Stage from "../../Stage.js"
import { limitRules } from "../deadline-limit/reported.js"
import { Gate } from "../gate/gate.js"
import { type WaitingOptions, waitingOptions } from "../gate/perKey.js"
import { PaceRule } from "../pacing/paceRule.js"
import * as Resend from "../resend/Resend.js"
import { within } from "../timeout/within.js"
import { outageRules } from "../waiting-breaker/reported.js"
import { retries } from "./retry.js"

export interface Options extends WaitingOptions {}

export const make = (options: Options): Effect.Effect<Policy.Policy<TimedOut | Overloaded | BreakerOpen>> =>
  descriptor.make(options)

/** @internal */
export const descriptor = Stage.define({
  name: "auto",
  constructorName: "Auto.make",
  meaning: "A whole policy that tunes itself from its timeout.",
  options: waitingOptions,
  refusals: [BreakerOpen, Overloaded],
  create: (stage) =>
    Effect.gen(function* () {
      const { reporter } = stage
      const settings = () => stage.settings
      const gate = new Gate(reporter, settings, [
        outageRules(reporter),
        (traffic) => new PaceRule(traffic),
        limitRules(reporter)
      ])
      const timeout = Policy.stage<TimedOut>({
        name: "timeout",
        cooperative: true,
        settings: () => ({ durationMillis: settings().timeoutMillis }),
        run: (next, call) => within(settings().timeoutMillis, next, call)
      })
      const retry = Policy.stage(retries(yield* makeReporter("retry"), settings, (call) => gate.lanes.of(call)))
      const waiting = stage.policy<BreakerOpen | Overloaded>({ cooperative: true, run: gate.run, state: gate.state })
      const resend = yield* Resend.make({ timeout: settings().timeoutMillis, perKey: settings().perKey })
      stage.onReload(({ perKey, timeoutMillis }) => prepareChange(resend, { timeout: timeoutMillis, perKey })!())
      return yield* Policy.make([
        Effect.succeed(timeout),
        Effect.succeed(retry),
        Effect.succeed(waiting),
        Effect.succeed(resend)
      ])
    })
})
