/**
 * An operator's pause of one policy. A new call waits right after its first timeout starts, so it holds no token or
 * permit meanwhile. A call that is already past that point waits just before its work.
 */
import * as Effect from "effect/Effect"
import { BreakerOpen, localError, Overloaded } from "./errors.js"

/** What a pause reads of a call. */
interface Call {
  readonly policy: string
  readonly state: { readonly failureRules: { readonly refuseInPause: typeof refuseInPause } | undefined }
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

  #refuse({ policy, state }: Call): Effect.Effect<never> {
    return (
      state.failureRules?.refuseInPause(policy, state, this.#hasBreaker) ??
      Effect.die(new Error(`${policy}: it is paused, and the call cannot wait`))
    )
  }
}

/** Without a breaker, the policy's type has no error for this, so the refusal is a defect. */
export const refuseInPause = (policy: string, owner: object, hasBreaker: boolean): Effect.Effect<never> =>
  hasBreaker
    ? (Effect.fail(localError(BreakerOpen, { policy }, { owner })) as Effect.Effect<never>)
    : Effect.die(localError(Overloaded, { policy, reason: "full" }))
