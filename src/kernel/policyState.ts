/**
 * What a policy is apart from its stages: its name, its `classify`, and its sense of how long a success takes.
 */
import type { Classify } from "./verdict.js"
import { Reporter, UNNAMED } from "./reporter.js"

const HUNG_FACTOR = 10
const LEAST_HUNG_MILLIS = 500
const SMOOTHING = 0.1

export interface PolicySettings {
  readonly name: string | undefined
  readonly classify: Classify | undefined
  readonly hungAfterMillis: number | undefined
}

export class PolicyState {
  readonly name: string
  readonly classify: Classify | undefined
  readonly calls: Reporter = new Reporter("policy", undefined)
  readonly timeouts: Reporter = new Reporter("timeout", undefined)
  /** A moving mean of logarithms, so that one slow success does not pass for the typical one. */
  #meanLogMillis: number | undefined

  constructor(
    readonly settings: PolicySettings,
    /** Whether the last stage is `LoadShed`, which then can only be meant for the limiters in the work. */
    readonly shedsItsWork: boolean
  ) {
    this.name = settings.name ?? UNNAMED
    this.classify = settings.classify
  }

  recordSuccess(millis: number): void {
    const sample = Math.log1p(millis)
    const mean = this.#meanLogMillis ?? sample
    this.#meanLogMillis = mean + SMOOTHING * (sample - mean)
  }

  hungAfterMillis(): number {
    return (
      this.settings.hungAfterMillis ?? Math.max(LEAST_HUNG_MILLIS, HUNG_FACTOR * Math.expm1(this.#meanLogMillis ?? 0))
    )
  }
}
