import { expect, it } from "@effect/vitest"
import { Ajv } from "ajv"
import { Effect, Exit } from "effect"
import { Scenario } from "effect-resilience/testing"
import { readFileSync } from "node:fs"
import * as Yaml from "yaml"
import { builtIns } from "../../src/simulator/builtInScenarios.js"
import { scenarioSchema } from "../../src/simulator/scenario/file.js"

const committed = JSON.parse(readFileSync("src/simulator/schema.json", "utf8"))
const accepts = new Ajv().compile(committed)

it("the committed JSON Schema is current; `npm run schema` writes it", () =>
  expect(committed).toEqual(scenarioSchema()))

const least = { duration: "10s", services: { a: null }, load: [{ service: "a", rate: 1 }] }
const changed = (changes: object) => JSON.stringify({ ...least, ...changes })

it.each([
  ...Object.values(builtIns).map((text) => [text, true] as const),
  [changed({}), true],
  [changed({ $schema: "schema.json", version: 1, "x-own": [1] }), true],
  [changed({ variants: { v: null }, expect: [{ metric: "p99", max: "1s" }] }), true],
  [changed({ variants: { v: { balancers: { a: { ejection: false } } } } }), true],
  [changed({ load: undefined }), false],
  [changed({ duration: 10 }), false],
  [changed({ version: 2 }), false],
  [changed({ own: 1 }), false],
  [changed({ services: { a: { wokers: 1 } } }), false],
  [changed({ services: { a: { errors: 2 } } }), false],
  [changed({ services: { a: { latency: { distribution: "normal" } } } }), false],
  [changed({ faults: [{ kind: "down", service: "a" }] }), false],
  [changed({ variants: { v: { services: { a: { retry: { times: 1.5 } } } } } }), false]
])("the JSON Schema and the loader agree on file %#", async (text, isValid) => {
  const isLoaded = Exit.isSuccess(await Effect.runPromiseExit(Scenario.fromText(text)))
  expect([accepts(Yaml.parse(text, { merge: true })), isLoaded]).toEqual([isValid, isValid])
})
