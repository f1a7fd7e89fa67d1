/**
 * What the stages learn about an attempt from the work at the bottom of the policy. `Retry` and `Hedge` open a record
 * for each attempt, beneath the one that the stages outside them hold.
 */
import type * as Exit from "effect/Exit"
import type { Verdict } from "./verdict.js"

type AnyExit = Exit.Exit<unknown, unknown>

/** The stages rebuild an `Exit` as they pass it on, so a result is recognised by its value or cause. */
const contentOf = (exit: AnyExit): unknown => (exit._tag === "Success" ? exit.value : exit.cause)

export class Attempt {
  /** The verdict on the work's last interruption. It stays `ignore` if the work never started. */
  cutVerdict: Verdict = "ignore"
  startedAt: number | undefined
  #payload: unknown
  #verdict: Verdict | undefined

  constructor(
    readonly number: number,
    readonly outer: Attempt | undefined,
    readonly claim: (() => boolean) | undefined
  ) {}

  recordStart(now: number): void {
    this.startedAt = now
    this.outer?.recordStart(now)
  }

  recordResult(exit: AnyExit, verdict: Verdict): void {
    this.#payload = contentOf(exit)
    this.#verdict = verdict
    this.outer?.recordResult(exit, verdict)
  }

  recordCut(verdict: Verdict): void {
    this.cutVerdict = verdict
    this.outer?.recordCut(verdict)
  }

  recordedVerdict(exit: AnyExit): Verdict | undefined {
    return Object.is(this.#payload, contentOf(exit)) ? this.#verdict : undefined
  }

  /** Makes this the only attempt in every race that it is part of. `false`: another attempt was first. */
  claimAll(): boolean {
    return (this.claim?.() ?? true) && (this.outer?.claimAll() ?? true)
  }
}
