/**
 * A service that overrides one field of the defaults keeps the others, at any depth.
 */
import * as Predicate from "effect/Predicate"
import * as Str from "effect/String"
import { ADAPTIVE_ONLY } from "../stages/concurrency/adaptive/options.js"
import type { PolicySpec } from "./policySchema.js"

type Forms = readonly [ReadonlyArray<string>, ReadonlyArray<string>]

/** Mappings that have two forms, and the keys that belong to each. Choosing one form drops the other's keys. */
export const forms: ReadonlyMap<string, Forms> = new Map<string, Forms>([
  ["", [["overall_timeout"], ["timeout"]]],
  [
    "retry.budget",
    [
      ["ratio", "min_per_second", "window"],
      ["capacity", "refill", "every"]
    ]
  ],
  ["rate_limit", [["limit", "per", "burst"], ["limits"]]],
  ["concurrency", [["limit"], ADAPTIVE_ONLY.map(Str.camelToSnake)]]
])

const displacedBy = (own: Readonly<Record<string, unknown>>, path: string): ReadonlyArray<string> => {
  const [first = [], second = []] = forms.get(path) ?? []
  const uses = (keys: ReadonlyArray<string>) => keys.some((key) => key in own)
  const hasNoBurst = path === "rate_limit" && typeof own.algorithm === "string" && !own.algorithm.endsWith("bucket")
  return [...(uses(first) ? second : []), ...(uses(second) ? first : []), ...(hasNoBurst ? ["burst"] : [])]
}

const merge = (base: unknown, own: unknown, path: string): unknown => {
  if (own === true && Predicate.isRecord(base)) return base
  if (!Predicate.isRecord(own)) return own
  const { inherit = true, ...fields } = own
  const merged: Record<string, unknown> = inherit === true && Predicate.isRecord(base) ? { ...base } : {}
  for (const key of displacedBy(fields, path)) delete merged[key]
  for (const [key, value] of Object.entries(fields)) {
    merged[key] = merge(merged[key], value, path === "" ? key : `${path}.${key}`)
  }
  return merged
}

/** One policy from several. A later one overrides those before it. */
export const inherit = (...specs: ReadonlyArray<PolicySpec | null | undefined>): PolicySpec =>
  specs.reduce<PolicySpec>((base, own) => merge(base, own ?? {}, "") as PolicySpec, {})
