/**
 * A service that overrides one field of the defaults keeps the others, at any depth.
 *
 * Where a stage has several forms (`concurrency`, `retry.budget`, `rate_limit`, `auto`), writing one drops the
 * inherited keys of the others. An entry of `rate_limit.keys` is inherited whole, and `false` drops it.
 */
import * as Predicate from "effect/Predicate"
import * as Record from "effect/Record"
import type { Entry } from "../kernel/entry.js"
import type { Given, Option } from "../kernel/optionKinds.js"
import { formsOf } from "../kernel/readOptions.js"
import { fieldsOf, missingKeys } from "./fileOptions.js"
import {
  type Format,
  isInShadow,
  keysOf,
  type PolicySpec,
  repeatableInAuto,
  rivalsOf,
  takenBy,
  writtenOf
} from "./format.js"

/** Choosing one form of a mapping drops the keys of the others. */
const displacedBy = (own: Given, option: Option): ReadonlyArray<string> => {
  const forms = formsOf(option)
  const chosen = forms.find(({ ownKeys }) => ownKeys.some((key) => key in own))
  return [
    ...forms.flatMap((form) => (chosen === undefined || form === chosen ? [] : form.ownKeys)),
    ...Object.entries(fieldsOf(option)).flatMap(([key, field]) => (field.isInheritedWith?.(own) === false ? key : []))
  ]
}

const merge = (inherited: unknown, own: unknown, option: Option): unknown => {
  const fields = fieldsOf(option)
  const base = typeof inherited === "number" && "duration" in fields ? { duration: inherited } : inherited
  if (own === true && Predicate.isRecord(base)) return base
  const shadow = Predicate.isRecord(base) && "duration" in fields ? base.shadow : undefined
  if (typeof own === "number" && shadow !== undefined) return { duration: own, shadow }
  if (!Predicate.isRecord(own)) return own
  if (option.kind === "mapping") return Predicate.isRecord(base) ? { ...base, ...own } : own
  const { inherit = true, ...given } = own
  const merged: Record<string, unknown> = inherit === true && Predicate.isRecord(base) ? { ...base } : {}
  for (const key of displacedBy(given, option)) delete merged[key]
  for (const [key, value] of Object.entries(given)) merged[key] = merge(merged[key], value, fields[key]!)
  return merged
}

/** A layer that says `repeatable` in either place overrides what it would inherit in both. */
const withoutRepeatable = (base: PolicySpec, own: PolicySpec): PolicySpec => {
  if ((own.repeatable ?? repeatableInAuto(own)) === undefined) return base
  const { repeatable: _, ...rest } = base
  return Predicate.isRecord(rest.auto) ? { ...rest, auto: Record.remove(rest.auto, "repeatable") } : rest
}

/** Whether a stage can stand beside the whole policy that replaces it: one is tried in shadow, and both can be built. */
const goTogether = (spec: PolicySpec, whole: Entry, rival: Entry, format: Format): boolean => {
  const inShadow = (entry: Entry) => isInShadow(spec, entry)
  const isTrial = inShadow(whole) ? !inShadow(rival) : inShadow(rival) && !takenBy(whole).some(inShadow)
  return isTrial && missingKeys(fieldsOf(format.option)[keysOf(rival)[0]!]!, writtenOf(spec, rival), []).length === 0
}

/** `auto` and the stages that it replaces drop each other, and the side in `own` stays. `merged` has dropped nothing. */
const withoutDisplaced = (spec: PolicySpec, own: PolicySpec, merged: PolicySpec, format: Format): PolicySpec => {
  const isIn = (layer: PolicySpec) => (entry: Entry) => writtenOf(layer, entry) !== undefined
  const displaced = format.entries.filter(isIn(spec)).flatMap((whole) => {
    if (whole.replaces === undefined) return []
    const rivals = rivalsOf(whole).filter((rival) => isIn(spec)(rival) && !goTogether(merged, whole, rival, format))
    const losers = rivals.some(isIn(own)) && !isIn(own)(whole) ? [whole] : rivals.filter(Predicate.not(isIn(own)))
    return losers.flatMap(keysOf)
  })
  return Record.filter(spec, (_, key) => !displaced.includes(key))
}

/** One policy from several layers that have been read. A later one overrides those before it. */
export const inherit = (specs: ReadonlyArray<PolicySpec>, format: Format): PolicySpec => {
  const over = (base: PolicySpec, own: PolicySpec) =>
    merge(withoutRepeatable(base, own), own, format.option) as PolicySpec
  const merged = specs.reduce(over, {})
  const spec = specs.reduce((base, own) => withoutDisplaced(over(base, own), own, merged, format), {})
  // A stage that was dropped and then written again has lost its `shadow`.
  return withoutDisplaced(spec, {}, spec, format)
}
