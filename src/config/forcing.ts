/**
 * Follows a policy's `force` through reloads. It acts only on a change, so a reload of other keys does not undo an
 * order that code has given since.
 */
import { flatten, type Forced, type StageDefinition, type Stages } from "../kernel/chain.js"
import type { PolicyState } from "../kernel/policyState.js"
import type { PolicySpec } from "./format.js"

type Force = NonNullable<StageDefinition["force"]>

export class Forcing {
  /** A stage that leaves the policy is released, since it keeps its state and may return. */
  #forced = new Map<Force, Forced>()
  #isPaused = false

  constructor(private readonly policy: PolicyState) {}

  follow(force: PolicySpec["force"], stages: Stages): void {
    const before = this.#forced
    const forces = flatten(stages).flatMap((stage) => stage.force ?? [])
    this.#forced = new Map(force === "open" || force === "closed" ? forces.map((each) => [each, force]) : [])
    for (const [each, state] of this.#forced) if (before.get(each) !== state) each(state)
    for (const each of before.keys()) if (!this.#forced.has(each)) each(undefined)
    if (before.size > 0 && this.#forced.size === 0) this.policy.trouble.forget()

    if (this.#isPaused === (force === "paused")) return
    this.#isPaused = force === "paused"
    const [pause] = this.policy.pauses
    // A configured policy has `BreakerOpen` among its errors, whatever its stages.
    if (this.#isPaused) pause.begin(true)
    else pause.end()
  }
}
