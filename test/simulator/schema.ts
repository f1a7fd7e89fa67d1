/**
 * Makes the JSON Schema of a scenario file from the code that reads one. The readers branch on what they find, so they
 * are run on a sample that takes every branch, and what they ask of the fields in each place is merged.
 */
import { Policies } from "effect-resilience/config"
import { placeOf } from "../../src/config/document.js"
import type { Problem } from "../../src/config/problems.js"
import type { Range } from "../../src/kernel/options.js"
import { limits } from "../../src/simulator/limits.js"
import type { Asked, Field } from "../../src/simulator/scenario/field.js"
import { readFile } from "../../src/simulator/scenario/file.js"

const latencies = [
  "1ms",
  { distribution: "exponential", mean: "1ms" },
  { distribution: "log-normal", median: "1ms", p99: "2ms" },
  { distribution: "uniform", min: "1ms", max: "2ms" }
]
const span = { from: "1s", until: "2s" }
const ejection = { base: "1s", max: "2s", consecutive_failures: 1, max_share: 1 }

/** A value that another one bounds has its widest range here. */
const sample = {
  duration: "10s",
  services: {
    ...Object.fromEntries(latencies.map((latency, index) => [`s${index}`, { latency, tail: { share: 1, latency } }])),
    api: { replicas: limits.replicas, calls: ["s0", { service: "s1" }] }
  },
  load: [{ service: "api", rate: 1, spikes: [{ ...span, extra: 1 }], bursts: [{ at: "1s", requests: 1 }] }],
  faults: [
    ...latencies.map((latency) => ({ kind: "slow", latency })),
    { kind: "capacity", workers: 1 },
    { kind: "quota", rate: 1 }
  ].map((fault) => ({ service: "api", ...span, ...fault })),
  variants: {
    all: {
      services: { api: {} },
      servers: { api: {} },
      balancers: {
        api: { load: "pending", decay: "1s", concurrency: 1, ejection },
        s0: "round-robin",
        s1: { ejection: false },
        s2: { ejection: {} }
      }
    }
  },
  expect: [
    { metric: "goodput", variant: "all", load: "users", min: 0, max: 1 },
    { metric: "queue", service: "api", max: 1 },
    { metric: "load", min: 0 },
    { metric: "p99", min: "0s", max: "1s" }
  ]
}

const distinct = <A>(values: ReadonlyArray<A>): Array<A> => [
  ...new Map(values.map((each) => [JSON.stringify(each), each])).values()
]

const anyOf = (forms: ReadonlyArray<object>): object => (forms.length === 1 ? forms[0]! : { anyOf: forms })

const boundsOf = ({ above, below, max, min }: Range) => ({
  minimum: min,
  exclusiveMinimum: above,
  maximum: max,
  exclusiveMaximum: below
})

const formOf = (asked: Asked, members: ReadonlyArray<Field>): object => {
  switch (asked.kind) {
    case "number":
    case "integer":
      return { type: asked.kind, ...boundsOf(asked.range) }
    case "list":
      return { type: "array", minItems: asked.range.min, maxItems: asked.range.max, items: schemaOf(members) }
    case "mapping": {
      const size = { minProperties: asked.range.min, maxProperties: asked.range.max }
      return { type: "object", ...size, additionalProperties: schemaOf(members) }
    }
    case "choice":
      return { enum: asked.allowed }
    case "duration":
      return { $ref: "#/$defs/Duration" }
    case "policy":
      return { anyOf: [{ $ref: "#/$defs/Policy" }, { type: "null" }] }
    case "flag":
      return { type: "boolean" }
    case "text":
      return { type: "string" }
  }
}

const structOf = (fields: ReadonlyArray<Field>) => {
  const keys = distinct(fields.flatMap(({ children }) => [...children.keys()]))
  const under = (key: string | number) => fields.flatMap(({ children }) => children.get(key) ?? [])
  const isRequired = (key: string | number) =>
    fields.every(({ children }) => children.get(key)?.isGiven && children.get(key)?.asked?.isRequired)
  return {
    type: "object",
    required: keys.filter(isRequired),
    properties: Object.fromEntries(keys.map((key) => [key, schemaOf(under(key))])),
    additionalProperties: false
  }
}

/** All the forms of the fields that stand in one place. */
const schemaOf = (all: ReadonlyArray<Field>): object => {
  const fields = all.some(({ isGiven }) => isGiven) ? all.filter(({ isGiven }) => isGiven) : all
  const members = fields.flatMap(({ asked, children }) => (asked === undefined ? [] : [...children.values()]))
  const structs = fields.filter(({ asked, children }) => asked === undefined && children.size > 0)
  const forms = distinct([
    ...fields.flatMap(({ asked }) => (asked === undefined ? [] : [formOf(asked, members)])),
    ...(structs.length > 0 ? [structOf(structs)] : []),
    ...(fields.some(({ asked, value }) => asked === undefined && value === false) ? [{ const: false }] : []),
    // A key with nothing after it is an empty mapping.
    ...(structs.length > 0 && structOf(structs).required.length === 0 ? [{ type: "null" }] : [])
  ])
  if (forms.length > 0) return anyOf(forms)
  throw new Error(`the sample must give ${fields[0]?.place.problem("").path ?? "a member of each list and mapping"}`)
}

export const scenarioSchema = (): object => {
  const problems: Array<Problem> = []
  const origin = { source: "sample", folder: ".", name: undefined }
  const least = { duration: sample.duration, services: sample.services, load: sample.load }
  const roots = [sample, least].map((each) => readFile(placeOf(each), origin, problems).root)
  if (problems.length > 0) throw new Error(`the sample is not valid: ${JSON.stringify(problems)}`)
  const { $defs, $schema } = Policies.jsonSchema()
  const schema = {
    title: "effect-resilience scenario",
    $schema,
    ...structOf(roots),
    patternProperties: { "^x-": {} },
    $defs
  }
  return JSON.parse(JSON.stringify(schema)) as object
}
