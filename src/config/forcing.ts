/**
 * Follows a policy's `force` through reloads. It acts only on a change, so a reload of other keys does not undo an
 * order that code has given since. The latest order passes to a breaker that takes another's place.
 */
import { flatten, type StageDefinition, type Stages } from "../kernel/chain.js"
import type { PolicyState } from "../kernel/policyState.js"
import type { PolicySpec } from "./format.js"

type Force = NonNullable<StageDefinition["force"]>

export class Forcing {
  #breakers: ReadonlyArray<Force> = []
  #inFile: PolicySpec["force"]

  constructor(private readonly policy: PolicyState) {}

  follow(force: PolicySpec["force"], stages: Stages): void {
    const { orders, trouble } = this.policy
    const [before, forceBefore] = [this.#breakers, this.#inFile]
    this.#breakers = flatten(stages).flatMap((stage) => stage.force ?? [])
    this.#inFile = force

    const hasChanged = stateOf(force) !== stateOf(forceBefore)
    if (hasChanged) orders.forced = stateOf(force)
    for (const each of this.#breakers) if (hasChanged || !before.includes(each)) each(orders.forced)
    // A stage that leaves the policy is released, since it keeps its state and may return.
    for (const each of before) if (!this.#breakers.includes(each)) each(undefined)
    if (hasChanged && orders.forced === undefined) trouble.forget()

    if ((forceBefore === "paused") === (force === "paused")) return
    const [pause] = orders.pauses
    // A configured policy has `BreakerOpen` among its errors, whatever its stages.
    if (force === "paused") pause.begin(true)
    else pause.end()
  }
}

const stateOf = (force: PolicySpec["force"]) => (force === "open" || force === "closed" ? force : undefined)
