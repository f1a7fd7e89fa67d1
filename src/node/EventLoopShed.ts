/**
 * A CPU-bound Node server queues in its sockets, where no permit counter can see: each request runs alone, and late.
 * This stage reads the queue from the event loop's delay, and refuses calls until the loop has caught up.
 */
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import type { Level } from "../kernel/context.js"
import { Overloaded } from "../kernel/errors.js"
import { checkOf } from "../kernel/options.js"
import { type Policy, stage } from "../kernel/policy.js"
import { reconfigurable } from "../kernel/reconfigure.js"
import { makeReporter } from "../kernel/reporter.js"
import { LoopDelay } from "./loopDelay.js"

export interface Options {
  /**
   * Calls of normal priority are refused above this delay; low ones above half of it, high ones above twice and
   * critical ones above four times. From 5 ms to 1 minute. Default: 100 ms.
   */
  readonly maxDelay?: Duration.DurationInput | undefined
}

const tolerance: Readonly<Record<Level, number>> = { low: 0.5, normal: 1, high: 2, critical: 4 }

const TICKS_IN_MAX_DELAY = 5

const maxDelayOf = ({ maxDelay = "100 millis" }: Options): number =>
  checkOf("EventLoopShed.make").millis("maxDelay", maxDelay, { min: 5, max: 60_000 })

/**
 * Refuses with `Overloaded` while the event loop is too far behind. It measures the real loop, whatever the `Clock`,
 * with a timer that does not keep the process alive.
 *
 * @example
 * class Inbound extends Policy.Service<Inbound>()("Inbound", [EventLoopShed.make(), Timeout.make("5 seconds")]) {}
 */
export const make = (options: Options = {}): Effect.Effect<Policy<Overloaded>, never, Scope.Scope> =>
  Effect.gen(function* () {
    let maxDelayMillis = maxDelayOf(options)
    const reporter = yield* makeReporter("event-loop")
    const delay = new LoopDelay()
    // A short memory: it covers the backlog of a long turn, and lets no CPU go idle after that has been refused.
    // It is capped, so that a frozen container refuses for no longer than a short stall, and no critical call.
    const measure = () =>
      delay.start(maxDelayMillis / TICKS_IN_MAX_DELAY, maxDelayMillis / 2, maxDelayMillis * tolerance.critical)
    yield* Effect.acquireRelease(Effect.sync(measure), () => Effect.sync(() => delay.stop()))

    const policy = stage<Overloaded>({
      name: "event-loop",
      cooperative: true,
      reporter,
      settings: () => ({ maxDelayMillis }),
      state: () => ({ delayMillis: delay.millis() }),
      run: (next, call) =>
        delay.millis() > maxDelayMillis * tolerance[call.priority]
          ? reporter.refuse(call, Overloaded, { reason: "event-loop" })
          : next(call)
    })
    return reconfigurable(policy, (changed: Options) => {
      const millis = maxDelayOf(changed)
      return () => {
        maxDelayMillis = millis
        if (delay.isRunning) measure()
      }
    })
  })
