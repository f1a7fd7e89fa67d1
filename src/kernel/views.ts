/**
 * The changes that the library's own stages make to a call's view.
 */
import type * as Effect from "effect/Effect"
import type { Call, CallOptions, Charge, Hold, Restore } from "./call.js"

type AnyEffect = Effect.Effect<unknown, unknown, unknown>

export const withFacts = (call: Call, facts: CallOptions): Call => {
  const view = call.copy()
  view.facts = facts
  return view
}

/** The view with a default for `repeatable`, unless it has one. */
export const withDefaultRepeatable = (call: Call, repeatable: boolean): Call => {
  const view = call.copy()
  view.defaultRepeatable ??= repeatable
  return view
}

/** The view with one more hold. The transport's hold is asked first, and then the stages', from the innermost. */
export const withHold = (call: Call, hold: Hold): Call => {
  const view = call.copy()
  const outer = call.stageHold
  view.stageHold = outer === undefined ? hold : (...asked) => hold(...asked) ?? outer(...asked)
  return view
}

export const withCharge = (call: Call, charge: Charge): Call => {
  const view = call.copy()
  view.charge = charge
  return view
}

/** The view with changed work. A failure or delay that the change adds counts against the dependency. */
export const withWork = (call: Call, change: (work: AnyEffect) => AnyEffect): Call => {
  const view = call.copy()
  view.work = change(call.work)
  return view
}

export const withRestore = (call: Call, restore: Restore): Call => {
  const view = call.copy()
  view.restore = restore
  return view
}

/** The view for code that already runs under a timer for the present deadline, and so needs no second one. */
export const insideWait = (call: Call): Call => {
  const view = call.copy()
  if (view.enforcement === "due") view.enforcement = "done"
  return view
}
