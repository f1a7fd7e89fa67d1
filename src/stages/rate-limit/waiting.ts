/**
 * A call that waits for its turn at a rate limiter, and the count of all that do.
 */
import * as Effect from "effect/Effect"
import type { Call } from "../../kernel/call.js"
import type { RateLimited } from "../../kernel/errors.js"
import { afterwards } from "../../kernel/chain.js"
import { gauges, type Update } from "../../kernel/metrics.js"
import type { Reporter } from "../../kernel/reporter.js"

type Outcome = Effect.Effect<void, RateLimited>

export class Sleeper {
  #outcome: Outcome | undefined
  #resume: ((outcome: Outcome) => void) | undefined

  constructor(
    readonly call: Call,
    readonly cost: number,
    readonly latest: number
  ) {}

  get isAwake(): boolean {
    return this.#outcome !== undefined
  }

  get woken(): Outcome {
    return Effect.async((resume) => {
      if (this.#outcome === undefined) this.#resume = resume
      else resume(this.#outcome)
    })
  }

  wake(outcome: Outcome): void {
    this.#outcome = outcome
    this.#resume?.(outcome)
  }
}

export class WaitingRoom {
  readonly #reporter: Reporter
  readonly #publishDepth: Update
  #size = 0

  constructor(reporter: Reporter) {
    this.#reporter = reporter
    this.#publishDepth = reporter.gauge(gauges.queueDepth)
  }

  get size(): number {
    return this.#size
  }

  /** Counts the sleeper from this moment, and waits until it is woken. `leave` is called if its call ends first. */
  wait(sleeper: Sleeper, leave: () => void): Outcome {
    const { call } = sleeper
    const since = call.now()
    this.#publishDepth(++this.#size)
    return afterwards(call.wait(sleeper.woken), () => {
      this.#publishDepth(--this.#size)
      this.#reporter.emit(call, { _tag: "Queued", waitMillis: call.now() - since })
      if (!sleeper.isAwake) leave()
    })
  }
}
