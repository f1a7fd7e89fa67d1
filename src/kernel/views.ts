/**
 * The changes that the library's own stages make to a call's view.
 */
import type { Call, Changeable, Charge, Hold } from "./call.js"

export const changed = (call: Call, changes: Partial<Changeable>): Call => Object.assign(call.copy(), changes)

/** The view with a default for `repeatable`, unless it has one. */
export const withDefaultRepeatable = (call: Call, repeatable: boolean): Call => {
  const view = call.copy()
  view.defaultRepeatable ??= repeatable
  return view
}

/** The view with one more hold. The transport's hold is asked first, and then the stages', from the innermost. */
export const withHold = (call: Call, hold: Hold): Call & Changeable => {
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

/** The view for code that already runs under a timer for the present deadline, and so needs no second one. */
export const insideWait = (call: Call): Call => {
  const view = call.copy()
  if (view.enforcement === "due") view.enforcement = "done"
  return view
}
