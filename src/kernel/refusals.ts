/**
 * Counts the refusals that a stage makes with `call.refuse`.
 */
import * as Predicate from "effect/Predicate"
import type { Call } from "./call.js"
import { afterwards, type StageDefinition } from "./chain.js"
import { isLocalRefusal, isRefusal, originOf } from "./errors.js"
import { Reporter } from "./reporter.js"
import { errorOf } from "./verdict.js"

/** The last refusal that was counted in each call, so that the stages further out do not count it again. */
const counted = new WeakMap<object, unknown>()

const count = (reporter: Reporter, call: Call, error: unknown): void => {
  // A refusal with an owner was counted by the reporter that made it. One that comes from the work is another policy's.
  if (!isLocalRefusal(error) || originOf(error)!.owner !== undefined || call.workStartedAt !== undefined) return
  if (counted.get(call.state) === error) return
  counted.set(call.state, error)
  if (isRefusal(error)) return reporter.emit(call, { _tag: "Refused", error: error._tag })
  const event = { _tag: "Refused", error: Predicate.hasProperty(error, "_tag") ? String(error._tag) : "other" }
  reporter.record(call, event)
}

/** A call does not know which stage calls its `refuse`, so a refusal is counted for the innermost stage that returns it. */
export const countingRefusals = <X>(definition: StageDefinition<X>): StageDefinition<X> => {
  const { cooperative, explain, name, reporter = new Reporter(name, undefined) } = definition
  return {
    name,
    cooperative,
    explain,
    reporter,
    health: (now) => definition.health?.(now) ?? [],
    force: definition.force,
    settings: () => definition.settings?.() ?? {},
    state: (now) => definition.state?.(now) ?? {},
    run: (next, call) => afterwards(definition.run(next, call), (exit) => count(reporter, call, errorOf(exit)))
  }
}
