/**
 * An operator's pause of one policy. A new call waits right after its first timeout starts, so it holds no token or
 * permit meanwhile. A call that is already past that point waits just before its work.
 */
import * as Effect from "effect/Effect"
import { BreakerOpen, localError, Overloaded } from "./errors.js"

/** What a pause reads of a call. */
interface Call {
  readonly policy: string
  readonly state: object
  readonly mayWait: boolean
  wait(effect: Effect.Effect<void>): Effect.Effect<void>
}

const MOST_WAITING = 10_000

export class Pause {
  isOn = false
  #hasBreaker = false
  /** In order of arrival. */
  readonly #waiting = new Set<() => void>()

  get waiting(): number {
    return this.#waiting.size
  }

  begin(hasBreaker: boolean): void {
    this.isOn = true
    this.#hasBreaker = hasBreaker
  }

  end(): void {
    this.isOn = false
    for (const wake of Array.from(this.#waiting)) wake()
  }

  /** For uninterruptible code. */
  wait(call: Call): Effect.Effect<void> {
    if (!call.mayWait || this.#waiting.size >= MOST_WAITING) return this.#refuse(call)
    let resume: ((woken: Effect.Effect<void>) => void) | undefined
    const wake = () => resume?.(Effect.void)
    this.#waiting.add(wake)
    const ended = Effect.async<void>((callback) => {
      resume = callback
      if (!this.isOn) wake()
    })
    return Effect.ensuring(
      call.wait(ended),
      Effect.sync(() => this.#waiting.delete(wake))
    )
  }

  /** Without a breaker, the policy's type has no error for this, so the refusal is a defect. */
  #refuse({ policy, state }: Call): Effect.Effect<never> {
    return this.#hasBreaker
      ? (Effect.fail(localError(BreakerOpen, { policy }, { owner: state })) as Effect.Effect<never>)
      : Effect.die(localError(Overloaded, { policy, reason: "full" }))
  }
}
