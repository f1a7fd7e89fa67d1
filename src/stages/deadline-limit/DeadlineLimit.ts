/**
 * A dependency with a long queue spends its time on calls whose callers have left. This stage keeps the queue in our
 * process instead, where a call that runs out of time costs nothing. Unlike `ConcurrencyLimit.adaptive`, which aims
 * at the least latency, it acts only when latency threatens the deadline.
 */
import * as Effect from "effect/Effect"
import { Overloaded } from "../../Errors.js"
import type * as Policy from "../../Policy.js"
import * as Stage from "../../Stage.js"
import { SendQueue } from "../send-queue/sendQueue.js"
import { type WaitingOptions, waitingOptions } from "../send-queue/perKey.js"
import { limitRules } from "./reported.js"

export type Options = WaitingOptions

/**
 * Limits concurrency once calls would miss their deadline in the dependency's queue, or once it thrashes or sheds them.
 * Other calls wait until their deadline, and those with time to finish go first.
 *
 * @example
 * Policy.make([Timeout.make("4 seconds"), DeadlineLimit.make({ timeout: "4 seconds" })])
 */
export const make = (options: Options): Effect.Effect<Policy.Policy<Overloaded>> => descriptor.make(options)

/** @internal */
export const descriptor = Stage.define({
  name: "deadline-limit",
  constructorName: "DeadlineLimit.make",
  meaning: "Limits concurrency so that calls are answered within the timeout.",
  options: waitingOptions,
  refusals: [Overloaded],
  explain: ({ timeoutMillis }) => ({ waitMillis: timeoutMillis, waitYields: true }),
  create: (stage) =>
    Effect.sync(() => {
      const { health, run, state } = new SendQueue(stage.reporter, () => stage.settings, [limitRules(stage.reporter)])
      stage.onReload()
      return stage.policy<Overloaded>({ cooperative: true, run, state, health })
    })
})
