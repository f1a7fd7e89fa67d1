/**
 * A CPU-bound Node server queues in its sockets, where no permit counter can see: each request runs alone, and late.
 * This stage reads the queue from the event loop's delay, and refuses calls until the loop has caught up.
 */
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import type { Level } from "../kernel/context.js"
import { Overloaded } from "../kernel/errors.js"
import type { Policy } from "../kernel/policy.js"
import { LoopDelay } from "./loopDelay.js"
import * as Stage from "../Stage.js"

export interface Options {
  // npm run docs comments these from descriptor
  /**
   * Calls of normal priority are refused above this delay; low ones above half of it, high ones above twice and
   * critical ones above four times. A duration from 5 ms up to 1 minute. Default: 100 ms.
   */
  readonly maxDelay?: Duration.DurationInput | undefined
}

const tolerance: Readonly<Record<Level, number>> = { low: 0.5, normal: 1, high: 2, critical: 4 }

const TICKS_IN_MAX_DELAY = 5

/**
 * Refuses with `Overloaded` while the event loop is too far behind. It measures the real loop, whatever the `Clock`,
 * with a timer that does not keep the process alive.
 *
 * The delay is how late that timer is, which fires five times in each `maxDelay`. A past delay counts as at most four
 * times `maxDelay` and fades with a time constant of half `maxDelay`, so by default normal calls pass again about 70 ms
 * after any stall.
 *
 * @example
 * class Inbound extends Policy.Service<Inbound>()("Inbound", [EventLoopShed.make(), Timeout.make("5 seconds")]) {}
 */
export const make = (options: Options = {}): Effect.Effect<Policy<Overloaded>, never, Scope.Scope> =>
  descriptor.make(options)

/** @internal */
export const descriptor = Stage.define({
  name: "event-loop",
  constructorName: "EventLoopShed.make",
  options: {
    maxDelay: Stage.duration(
      { min: 5, max: 60_000, default: 100 },
      "Calls of normal priority are refused above this delay; low ones above half of it, high ones above twice and " +
        "critical ones above four times."
    )
  },
  refusals: [Overloaded],
  create: (stage) =>
    Effect.gen(function* () {
      const delay = new LoopDelay()
      // A short memory: it covers the backlog of a long turn, and lets no CPU go idle after that has been refused.
      // It is capped, so that a frozen container refuses for no longer than a short stall, and no critical call.
      const measure = () =>
        delay.start(
          stage.settings.maxDelayMillis / TICKS_IN_MAX_DELAY,
          stage.settings.maxDelayMillis / 2,
          stage.settings.maxDelayMillis * tolerance.critical
        )
      yield* Effect.acquireRelease(Effect.sync(measure), () => Effect.sync(() => delay.stop()))
      stage.onReload(() => {
        if (delay.isRunning) measure()
      })
      return stage.policy<Overloaded>({
        cooperative: true,
        state: () => ({ delayMillis: delay.millis() }),
        run: (next, call) =>
          delay.millis() > stage.settings.maxDelayMillis * tolerance[call.priority]
            ? stage.reporter.refuse(call, Overloaded, { reason: "event-loop" })
            : next(call)
      })
    })
})
