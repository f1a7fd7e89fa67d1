/**
 * Follows a policy's `force` through reloads. It acts only on a change, so a reload of other keys does not undo an
 * order that code has given since.
 */
import { flatten, type Forced, type StageDefinition, type Stages } from "../kernel/chain.js"
import type { PolicyState } from "../kernel/policyState.js"
import type { PolicySpec } from "./format.js"

type Lever = NonNullable<StageDefinition["force"]>

export class Forcing {
  /** A stage that leaves the policy is released, since it keeps its state and may return. */
  #forced = new Map<Lever, Forced>()
  #isPaused = false

  constructor(private readonly policy: PolicyState) {}

  follow(force: PolicySpec["force"], stages: Stages): void {
    const before = this.#forced
    const levers = flatten(stages).flatMap((stage) => stage.force ?? [])
    this.#forced = new Map(force === "open" || force === "closed" ? levers.map((lever) => [lever, force]) : [])
    for (const [lever, state] of this.#forced) if (before.get(lever) !== state) lever(state)
    for (const lever of before.keys()) if (!this.#forced.has(lever)) lever(undefined)
    if (before.size > 0 && this.#forced.size === 0) this.policy.trouble.forget()

    if (this.#isPaused === (force === "paused")) return
    this.#isPaused = force === "paused"
    const [pause] = this.policy.pauses
    // A configured policy has `BreakerOpen` among its errors, whatever its stages.
    if (this.#isPaused) pause.begin(true)
    else pause.end()
  }
}
