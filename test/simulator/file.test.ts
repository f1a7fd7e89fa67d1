import { expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { Scenario } from "effect-resilience/testing"
import { mkdtempSync, rmSync, writeFileSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { onTestFinished } from "vitest"

const small = {
  duration: "2s",
  services: { api: { latency: "10ms", errors: 1 } },
  load: [{ service: "api", rate: 5, arrivals: "even" }]
}
const textOf = (changes: object) => JSON.stringify({ ...small, ...changes }, undefined, 2)
const reportOf = (scenario: Effect.Effect<Scenario.Scenario, unknown>) =>
  Effect.runPromise(Effect.flatMap(scenario, Scenario.run))
const refusalOf = (text: string) => Effect.runPromise(Effect.flip(Scenario.fromText(text)))
const many = <A>(length: number, make: (index: number) => A) => Array.from({ length }, (_, index) => make(index))

it("reports every problem at once, each with its line", async () => {
  const { message } = await refusalOf(`duration: 10
services:
  api: { wrokers: 4, calls: [dbb] }
  db: { workers: 0 }
load:
  - { service: api, rate: fast }
variants:
  v:
    services:
      db: { retry: { backoff: 1s } }
`)
  expect(message.split("\n")).toEqual([
    "scenario:1:1: duration: must have a unit, as in 10s or 10ms, but is 10",
    "scenario:3:10: services.api.wrokers: is an unknown key; the nearest valid one is workers",
    'scenario:3:30: services.api.calls[0]: there is no service "dbb"; the nearest is "db"',
    "scenario:4:9: services.db.workers: must be a whole number, at least 1, but is 0",
    'scenario:6:21: load[0].rate: must be a number, but is "fast"',
    "scenario:10:13: variants.v.services.db.retry.times: is missing"
  ])
})

const fan = (index: number) => [`s${index}`, { calls: index < 39 ? [`s${index + 1}`, `s${index + 1}`] : [] }]
const uniform = { distribution: "uniform", min: "1ms", max: "2ms" }
const down = { kind: "down", service: "api", from: "1s" }

it.each<[string, object, RegExp]>([
  ["a later version", { version: 2 }, /version: must be 1/],
  ["a cycle", { services: { api: { calls: ["b"] }, b: { calls: ["api"] } } }, /cycle: "api" -> "b" -> "api"/],
  ["fan-out that explodes", { services: { api: {}, ...Object.fromEntries(many(40, fan)) } }, /fan out to 1,022 calls/],
  ["too many requests", { load: [{ service: "api", rate: 1e9 }] }, /needs 2,000,000,000 calls/],
  ["a rate past all numbers", { load: [{ service: "api", rate: 1e308 }] }, /the limit is 10,000,000/],
  ["too many intervals", { interval: "1us" }, /needs 2,000,000 intervals/],
  ["too many variants", { variants: Object.fromEntries(many(13, (index) => [`v${index}`, {}])) }, /holds 13 entries/],
  ["too many clients", { load: many(2, () => ({ service: "api", rate: 1, clients: 5000 })) }, /copies of policies/],
  ["no load", { load: [] }, /load: must not be empty/],
  ["two loads of one name", { load: many(2, () => ({ service: "api", rate: 1, name: "x" })) }, /an earlier load/],
  ["a policy for no service", { variants: { v: { servers: { apu: {} } } } }, /no service "apu"/],
  ["defaults for no service", { variants: { v: { defaults: { timeout: "1s" } } } }, /none is/],
  [
    "a short longest ejection",
    { variants: { v: { balancers: { api: { ejection: { max: "1s" } } } } } },
    /at least base/
  ],
  ["a fault after the end", { faults: [{ ...down, from: "3s" }] }, /from: must be.*below 2000 ms/],
  ["a fault that ends before it starts", { faults: [{ ...down, until: "1s" }] }, /until: must be.*above 1000 ms/],
  ["a key of another kind of fault", { faults: [{ ...down, factor: 2 }] }, /does not belong in a fault of kind down/],
  ["a quota with no rate", { faults: [{ ...down, kind: "quota" }] }, /rate: is missing/],
  ["an empty value", { services: { api: { workers: null } } }, /workers: must be a number, but is empty/],
  ["a service that is no mapping", { services: { api: 5 } }, /^[^\n]*api: must be a mapping, but is 5$/],
  ["an unknown key of a variant", { variants: { v: { server: {} } } }, /the nearest valid one is servers$/],
  ["an unknown key of a balancer", { variants: { v: { balancers: { api: { decy: "1s" } } } } }, /one is decay$/],
  ["a key that is no near miss", { variants: { v: { colour: 1 } } }, /colour: is an unknown key; the valid ones are /],
  ["an unknown key at the top", { limit: 1 }, /limit: is an unknown key.*starts with x-/],
  ["a key of another distribution", { services: { api: { latency: { ...uniform, mean: "1s" } } } }, /mean: is an unk/],
  ["a fault on more replicas than there are", { faults: [{ ...down, replicas: 2 }] }, /at most 1/],
  ["an expectation of no variant", { expect: [{ metric: "p99", variant: "x", max: "1s" }] }, /no variant "x"/],
  ["an expectation with no bound", { expect: [{ metric: "p99" }] }, /needs a min or a max/],
  ["a time with no unit", { expect: [{ metric: "p99", max: 100 }] }, /max: must have a unit/],
  ["a percentage for a share", { expect: [{ metric: "success", min: 99 }] }, /at most 1/],
  ["recovery from nothing", { expect: [{ metric: "recovery", max: "1s" }] }, /recovery needs a fault/]
])("refuses %s", async (_, changes, pattern) => {
  expect((await refusalOf(textOf(changes))).message).toMatch(pattern)
})

it.each(["", "[]", "5", "services: 5\nload: x\nvariants: [1]", "load: [null, []]\nfaults: [3]\nexpect: [x]"])(
  "refuses %j without a defect",
  async (text) => expect((await refusalOf(text))._tag).toBe("InvalidConfig")
)

it("bounds the score, for the faults that a file names", async () => {
  const services = { api: { latency: "10ms" } }
  const faults = [
    { kind: "lost", service: "api", from: "0s", until: "1s" },
    { kind: "frozen", service: "api", from: "1s", until: "1100ms" },
    { kind: "quota", service: "api", from: "1s", rate: 100, burst: 5 }
  ]
  const { expectations } = await reportOf(
    Scenario.fromText(textOf({ services, faults, expect: [{ metric: "score", min: 0.9 }] }))
  )
  expect(expectations).toMatchObject([{ actual: 0.5, passed: false }])
})

it("reads a file as Windows saves it", async () => {
  const saved = `\uFEFF${textOf({ version: 1 }).replaceAll("\n", "\r\n")}`
  expect(await reportOf(Scenario.fromText(saved))).toEqual(await reportOf(Scenario.fromText(textOf({}))))
})

it("takes names that every object has as any others", async () => {
  const services = { constructor: { calls: ["toString"] }, toString: null }
  const text = textOf({ services, load: [{ ...small.load[0], service: "constructor" }], variants: { valueOf: null } })
  const [variant] = (await reportOf(Scenario.fromText(text))).variants
  expect(variant).toMatchObject({ name: "valueOf", succeeded: 10, services: [{ calls: 10 }, { calls: 10 }] })
})

it("takes a variant's policies from the real configuration file, so a change there fails an expectation", async () => {
  const folder = mkdtempSync(join(tmpdir(), "scenario-"))
  onTestFinished(() => rmSync(folder, { recursive: true }))
  const changes = { variants: { live: { config: "live.yaml" } }, expect: [{ metric: "multiplication", max: 2 }] }
  writeFileSync(join(folder, "outage.json"), textOf(changes))
  const withConfig = (text: string) => {
    writeFileSync(join(folder, "live.yaml"), text)
    return reportOf(Scenario.fromFile(join(folder, "outage.json")))
  }
  const retrying = (times: number) =>
    `defaults: { retry: { times: ${times}, budget: false } }\nservices: { api: {}, other: {} }`
  expect(await withConfig(retrying(1))).toMatchObject({ name: "outage", passed: true })
  expect(await withConfig(retrying(2))).toMatchObject({ passed: false })
  expect((await withConfig("services: { api: { read_timeout: 5ms } }")).variants[0]!.failures).toEqual({ TimedOut: 10 })
  await expect(withConfig("services: { other: {} }")).rejects.toThrow("has none of the scenario's services")
})

it("takes a server's keys from its load, whatever its server block says", async () => {
  const reportWith = (server) => {
    const variants = { v: { servers: { api: { rate_limit: { limit: 1, per: "1h" }, server } } } }
    const text = textOf({ services: { api: {} }, load: [{ ...small.load[0], keys: 3 }], variants })
    return reportOf(Scenario.fromText(text)).then((report) => report.variants[0].succeeded)
  }
  const plain = await reportWith(undefined)
  expect(plain).toBeGreaterThan(1)
  for (const key of ["address", { header: "x-tenant" }]) expect(await reportWith({ key })).toBe(plain)
})
