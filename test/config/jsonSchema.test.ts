import { expect, it } from "@effect/vitest"
import { Ajv } from "ajv"
import { Policies } from "effect-resilience/config"
import { readFileSync } from "node:fs"
import * as Yaml from "yaml"
import { fixture, one, problemsOf } from "./support.js"

const committed = JSON.parse(readFileSync("src/config/schema.json", "utf8"))
const accepts = new Ajv().compile(committed)

it("the committed JSON Schema is current; `npm run schema` writes it", () =>
  expect(committed).toEqual(Policies.jsonSchema()))

it.each([
  [fixture, true],
  [/```yaml\n(.*?)```/s.exec(readFileSync("docs/configuration.md", "utf8"))![1]!, true],
  ["$schema: schema.json\nx-own: 1\nservices:\n  a:\n", true],
  [one("timeout: infinite, retry: { times: infinite, backoff: 1 second }, breaker: true"), true],
  ["defaults: {}", false],
  ["services: {}\nown: 1", false],
  [one("conect_timeout: 1s"), false],
  [one("timeout: 5"), false],
  [one("timeout: '5'"), false],
  [one("timeout: -5s"), false],
  [one("retry: { times: 1.5 }"), false],
  [one("retry: { times: 1, backoff: infinite }"), false],
  [one("breaker: { failure_rate: 2 }"), false]
])("the JSON Schema and the loader agree on file %#", (text, isValid) =>
  expect([accepts(Yaml.parse(text)), problemsOf(text).length === 0]).toEqual([isValid, isValid])
)
