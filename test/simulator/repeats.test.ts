import { expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { Scenario } from "effect-resilience/testing"

const faults = {
  "a failure": { kind: "failing", from: "5s", until: "5001ms" },
  "a lost call": { kind: "lost", from: "5s", until: "5001ms" },
  "a refused connection": { kind: "down", from: "5s", until: "5001ms" }
}
const auto = { overall_timeout: "4s", auto: true }
const retry = { overall_timeout: "4s", retry: { times: 1 }, attempt_timeout: "1s" }

/** Of the faults, each of which strikes one request in a hundred, those that the request is repeated after. */
const survived = async (repeatable: unknown, policy: object) => {
  const outcomes = Object.entries(faults).map(async ([name, fault]) => {
    const text = JSON.stringify({
      duration: "10s",
      services: { api: { latency: "10ms" } },
      load: [{ service: "api", rate: 10, arrivals: "even", repeatable }],
      faults: [{ service: "api", ...fault }],
      variants: { only: { services: { api: policy } } }
    })
    const { variants } = await Effect.runPromise(Effect.flatMap(Scenario.fromText(text), Scenario.run))
    return variants[0]!.succeeded === 100 ? [name] : []
  })
  return (await Promise.all(outcomes)).flat()
}

const ALL = Object.keys(faults)
const ON_PROOF = ["a refused connection"]

it.each<[unknown, object, ReadonlyArray<string>]>([
  [undefined, auto, ALL],
  [true, auto, ALL],
  ["unknown", auto, ON_PROOF],
  [false, auto, ON_PROOF],
  ["unknown", retry, ALL],
  [false, retry, ON_PROOF],
  ["unknown", { ...auto, repeatable: true }, ALL],
  [false, { ...auto, repeatable: true }, ON_PROOF],
  [undefined, { ...retry, repeatable: false }, ON_PROOF],
  [true, { ...retry, repeatable: false }, ALL],
  [true, { ...auto, auto: { resend: false } }, ["a failure", "a refused connection"]]
])("a load with repeatable %s under %j is repeated after %j", async (repeatable, policy, expected) =>
  expect(await survived(repeatable, policy)).toEqual(expected)
)
