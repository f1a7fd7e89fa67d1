/**
 * The faults that show only once a policy has inherited: a key that nobody gave, or two values that contradict each
 * other. The constructors are the judges of the second kind, so a file that passes here is sure to build.
 */
import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Either from "effect/Either"
import * as Exit from "effect/Exit"
import * as Predicate from "effect/Predicate"
import * as Schema from "effect/Schema"
import * as Str from "effect/String"
import { BadOption } from "../kernel/options.js"
import { buildStandardStage, type StandardStage, standardStages } from "../stages/standard/order.js"
import { type Path, type Place, placeOf } from "./document.js"
import { forms, inherit } from "./inherit.js"
import { PolicySchema, type PolicySpec } from "./policySchema.js"
import { type Problem, quote, shorten } from "./problems.js"
import { codeOptions, writtenOptions } from "./stageOptions.js"

type Fields = Readonly<Record<string, unknown>>

/** The keys that a mapping must have in the end. */
const required: Readonly<Record<string, (given: Fields) => ReadonlyArray<string>>> = {
  retry: () => ["times"],
  "retry.backoff.jitter": () => ["min", "max"],
  "retry.budget": (given) => {
    const refilling = forms.get("retry.budget")![1]
    return refilling.some((key) => key in given) ? refilling : []
  },
  hedge: () => ["after"],
  "hedge.after": () => ["percentile"],
  "breaker.open_for": () => ["base", "max"],
  "breaker.open_for.jitter": () => ["min", "max"],
  rate_limit: (given) => ("limits" in given ? [] : ["limit", "per"]),
  "concurrency.threshold": () => ["latency"],
  attempt_timeout: () => ["base"]
}

const split = (path: string): Path =>
  path
    .split(/[.[\]]/)
    .filter((part) => part !== "")
    .map((part) => (/^\d+$/.test(part) ? Number(part) : part))

const mixedForms = (layer: Place): ReadonlyArray<Problem> =>
  [...forms].flatMap(([path, both]) => {
    const mapping = layer.at(...split(path))
    const [first, second] = both.map((keys) => keys.find((key) => mapping.at(key).value !== undefined))
    return first === undefined || second === undefined ? [] : [mapping.at(second).problem(`cannot go with ${first}`)]
  })

/** The last layer that gives a path, or else the most of it. */
const blame = (layers: ReadonlyArray<Place>, path: Path, depth = path.length): Place =>
  layers.findLast((layer) => depth === 0 || layer.at(...path.slice(0, depth)).value !== undefined)?.at(...path) ??
  blame(layers, path, depth - 1)

const missingKeys = (spec: PolicySpec): ReadonlyArray<Path> =>
  Object.entries(required).flatMap(([path, keysOf]) => {
    const { value } = placeOf(spec).at(...split(path))
    const given = value === true ? {} : value
    if (!Predicate.isRecord(given)) return []
    return keysOf(given).flatMap((key) => (key in given ? [] : [[...split(path), key]]))
  })

const badOption = (stage: StandardStage, spec: PolicySpec): BadOption | undefined => {
  const written = writtenOptions(spec, stage.key)
  if (written === undefined) return undefined
  const build = Effect.suspend(() => buildStandardStage(stage, codeOptions(stage.key, written)))
  const exit = Effect.runSyncExit(build as Effect.Effect<unknown>)
  if (Exit.isSuccess(exit)) return undefined
  const defect = Cause.squash(exit.cause)
  if (defect instanceof BadOption) return defect
  throw defect
}

const pathOf = (key: string, { option, owner }: BadOption): Path => {
  const inner = owner.startsWith("Backoff.") ? (key === "retry" ? "backoff" : "open_for") : ""
  return split(`${key}.${owner.startsWith("RetryBudget.") ? "budget" : inner}.${Str.camelToSnake(option)}`)
}

const inFileTerms = (expected: string): string =>
  expected.replace(/\b[a-z]+[A-Z]\w+/g, Str.camelToSnake).replace(/(finite )?duration such as "5 seconds"/, "duration")

const decodeSpec = Schema.decodeUnknownEither(PolicySchema, { onExcessProperty: "error" })

/**
 * `layers` are the places that a policy inherits from, its own last. A stage that does not fit `PolicySchema` in one
 * of them is passed over, since the schema reports it. `owner` is named where the fault lies in what it inherits.
 */
export const policyProblems = (layers: ReadonlyArray<Place>, owner: string): ReadonlyArray<Problem> => {
  const problemAt = (path: Path, message: (value: unknown) => string): Problem => {
    const place = blame(layers, path)
    const own = layers.at(-1)!.at(...path)
    const isInherited = own.problem("").path !== place.problem("").path
    return place.problem(message(place.value) + (isInherited ? ` (for ${shorten(owner)})` : ""))
  }
  const ofStage = (stage: StandardStage): ReadonlyArray<Problem> => {
    const key = Str.camelToSnake(stage.key)
    const given = layers.map((layer) => layer.at(key).value).filter((value) => value !== undefined)
    const specs = Either.all(given.map((value) => decodeSpec({ [key]: value })))
    if (given.length === 0 || Either.isLeft(specs)) return []
    const spec = inherit(...specs.right)
    const missing = missingKeys(spec)
    if (missing.length > 0) return missing.map((path) => problemAt(path, () => "is missing"))
    const bad = badOption(stage, spec)
    if (bad === undefined) return []
    const rule = `must be ${inFileTerms(bad.expected)}`
    return [
      problemAt(pathOf(key, bad), (value) =>
        value === undefined ? `is missing, and ${rule}` : `${rule}, but is ${quote(value)}`
      )
    ]
  }
  const mixed = layers.flatMap(mixedForms)
  const isMixed = (stage: StandardStage) => mixed.some(({ path }) => path.includes(`${Str.camelToSnake(stage.key)}.`))
  return [...mixed, ...standardStages.filter((stage) => !isMixed(stage)).flatMap(ofStage)]
}
