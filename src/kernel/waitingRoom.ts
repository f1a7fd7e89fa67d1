/**
 * Parks calls while they wait in a stage's queues, and reports how many wait and for how long.
 */
import * as Effect from "effect/Effect"
import { type Outcome, type QueueRules, type Rejection, Waiter, type WaitQueue } from "../lib/waitQueue.js"
import type { Call } from "./call.js"
import { afterwards } from "./chain.js"
import { levels } from "./context.js"
import { Overloaded } from "./errors.js"
import { gauges, type Update } from "./metrics.js"
import type { Reporter } from "./reporter.js"
import type { Cancel } from "./time.js"

/** Takes a waiter out of its queue with `WaitQueue.end`, and lets those behind it move up. */
export type Leave = (outcome: Extract<Outcome, "left" | "max-wait">) => void

export const rankOf = (call: Call): number => levels.indexOf(call.priority)

/** Its methods are for the `run` of a cooperative stage, which must run the effect that they return. */
export class WaitingRoom {
  /** The calls that wait, in all of the stage's queues. */
  size = 0
  readonly #reporter: Reporter
  readonly #showDepth: Update

  constructor(reporter: Reporter) {
    this.#reporter = reporter
    this.#showDepth = reporter.gauge(gauges.queueDepth)
    this.#showDepth(0)
  }

  /** Queues a call by its priority and `key`, unless `LoadShed` forbids it. The owner admits it with `queue.end`. */
  enter(call: Call, queue: WaitQueue, rules: QueueRules, key?: string): Effect.Effect<void, Overloaded> {
    if (!call.mayWait || rules.maxWaitMillis === 0) return this.refuse(call, "full")
    const now = call.now()
    const waiter = new Waiter(rankOf(call), now + call.remainingMillis(), key)
    queue.offer(waiter, rules, now)
    if (waiter.state !== "waiting") return this.refuse(call, waiter.state as Rejection)
    return this.awaitAdmission(call, waiter, (outcome) => queue.end(waiter, outcome))
  }

  /** Like `park`, but succeeds only if the waiter was admitted with time left. */
  awaitAdmission(call: Call, waiter: Waiter, leave: Leave): Effect.Effect<void, Overloaded> {
    return Effect.flatMap(this.park(call, waiter, leave), () => {
      // The deadline can pass between the queue's decision and this fiber's turn to run.
      if (call.remainingMillis() <= 0) return this.refuse(call, "deadline")
      return waiter.state === "admitted" ? Effect.void : this.refuse(call, waiter.state as Rejection)
    })
  }

  /** Waits until a queued waiter's wait is ended. It leaves at its `expiresAt`, or when its call is cut or interrupted. */
  park(call: Call, waiter: Waiter, leave: Leave): Effect.Effect<void> {
    if (waiter.state !== "waiting") return Effect.void
    const since = call.now()
    let resume: ((woken: Effect.Effect<void>) => void) | undefined
    let cancelTimer: Cancel | undefined
    this.#showDepth(++this.size)
    waiter.wake = () => {
      this.#showDepth(--this.size)
      resume?.(Effect.void)
    }
    const woken = Effect.withFiberRuntime<void>((fiber) =>
      Effect.async((callback) => {
        if (waiter.state !== "waiting") return callback(Effect.void)
        resume = callback
        if (waiter.expiresAt === Infinity) return
        cancelTimer = call.state.time.setTimer(fiber, waiter.expiresAt - call.now(), () => {
          if (waiter.state === "waiting") leave("max-wait")
        })
      })
    )
    return afterwards(call.wait(woken), () => {
      cancelTimer?.()
      this.#reporter.emit(call, { _tag: "Queued", waitMillis: call.now() - since })
      if (waiter.state === "waiting") leave("left")
    })
  }

  refuse(call: Call, reason: Rejection): Effect.Effect<never, Overloaded> {
    if (reason !== "deadline") return this.#reporter.refuse(call, Overloaded, { reason })
    // Under a `Timeout` of the same policy the wait fails with `TimedOut`, whichever of the two noticed first.
    return Effect.flatMap(call.wait(Effect.void), () => this.#reporter.refuse(call, Overloaded, { reason }))
  }
}
