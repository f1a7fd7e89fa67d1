/**
 * The errors of a run, and the one that a simulated call fails with.
 */
import * as Data from "effect/Data"

/** A scenario outgrew a limit as it ran, which only retries or a backlog can make it do. */
export class TooLarge extends Data.TaggedError("TooLarge")<{ readonly variant: string; readonly message: string }> {}

/** A report has expectations that were not met. The message lists them. */
export class ExpectationsFailed extends Data.TaggedError("ExpectationsFailed")<{ readonly message: string }> {}

/** What a policy sees when a simulated service answers badly. It is no `Error`, whose stack would slow the run. */
export interface CallFailed {
  readonly _tag: "CallFailed"
  readonly service: string
  /** `"Failed"`, `"Down"`, `"QueueFull"`, `"OverQuota"`, or the tag of the error that the service's policies raised. */
  readonly reason: string
  readonly transient: true
}

export const callFailed = (service: string, reason: string): CallFailed => ({
  _tag: "CallFailed",
  service,
  reason,
  transient: true
})
