/**
 * A result that is still in use after its call was answered, such as a response whose body has not ended. Its release
 * is the call's second moment: permits return then, and a failure in between counts against the dependency.
 */
import * as Effect from "effect/Effect"
import type * as Exit from "effect/Exit"
import { countsAgainst, type Verdict } from "./verdict.js"

type AnyExit = Exit.Exit<unknown, unknown>

/** What an attempt of a scoped call returns. It identifies the attempt, which its value cannot: two may be equal. */
export class Held {
  /** What `classify` is asked about, if anything. */
  answer: AnyExit | undefined
}

export class OpenResult {
  /** At most one for each stage. */
  #listeners: Array<() => void> | undefined = []
  /** The verdict on what happened after the answer, if it counts against the dependency. */
  lateVerdict: Verdict | undefined

  constructor(
    private readonly judge: (exit: AnyExit) => Verdict,
    private free: Effect.Effect<void> | undefined
  ) {}

  get isReleased(): boolean {
    return this.#listeners === undefined
  }

  onRelease(listener: () => void): void {
    if (this.#listeners === undefined) listener()
    else this.#listeners.push(listener)
  }

  /** Only the first release counts. `exit` is how the use ended, if that may be the dependency's doing. */
  release(exit?: AnyExit): void {
    const listeners = this.#listeners
    if (listeners === undefined) return
    this.#listeners = undefined
    const verdict = exit?._tag === "Failure" ? this.judge(exit) : "success"
    if (countsAgainst(verdict)) this.lateVerdict = verdict
    for (const listener of listeners) listener()
  }

  /** Frees what the result holds and releases it, because no caller will get it. */
  discard(): Effect.Effect<void> {
    const { free = Effect.void } = this
    this.free = undefined
    return Effect.ensuring(
      free,
      Effect.sync(() => this.release())
    )
  }
}
