import { expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { decodeServices } from "../../src/config/configFile.js"
import { replay } from "../../src/simulator/replay/replay.js"
import { TrafficBuilder } from "../../src/simulator/replay/traffic.js"

interface Logged {
  readonly millis?: number
  readonly fails?: boolean
  readonly status?: number
  readonly key?: string
}

/** Ten requests a second. */
const run = (requests: number, rowAt: (row: number) => Logged, policy: string, options = {}) =>
  Effect.gen(function* () {
    const builder = new TrafficBuilder()
    for (let row = 0; row < requests; row++) {
      const { fails = false, key = "", millis = 20, status } = rowAt(row)
      builder.add(0, 100 * row, millis, status ?? !fails, key)
    }
    const services = yield* decodeServices(`store: memory\nservices: { api: { ${policy} } }`, "policy")
    const what = { name: "log", service: "api", traffic: builder.build([0]), policy: services.get("api") }
    const report = yield* replay({ ...what, patienceMillis: undefined, clients: 1, ...options }, {})
    const [logged, tried, auto] = report.variants
    return { keys: report.keys, logged: logged!, tried: tried!, auto: auto! }
  })

const RETRY = "retry: { times: 1, backoff: 50ms, budget: false }"

it.effect("the first variant is the log itself, however slow, and a timeout cuts just the slower requests", () =>
  Effect.gen(function* () {
    const rowAt = (row: number) => ({ fails: row % 10 === 0, millis: row % 25 === 1 ? 45_000 : 20 })
    const { keys, logged, tried } = yield* run(100, rowAt, "timeout: 1s")
    expect(logged).toMatchObject({ sent: 100, succeeded: 90, failures: { Failed: 10 }, latency: { maxMillis: 45_000 } })
    expect(tried).toMatchObject({ succeeded: 86, failures: { Failed: 10, TimedOut: 4 } })
    expect(keys).toBeUndefined()
  })
)

it.effect("a retry mends a stray failure, but not one in an outage, which only patience can outlast", () =>
  Effect.gen(function* () {
    const rowAt = (row: number) => ({ fails: row === 5 || (row >= 20 && row < 70) })
    const { auto, tried } = yield* run(100, rowAt, RETRY, { patienceMillis: 1000 })
    expect(tried.retries).toBe(51)
    // The retry of the outage's last request may come after it.
    expect([50, 51]).toContain(tried.succeeded)
    // The outage is last seen at 6.9 s, so those that arrive from 6 s on can be answered in time.
    expect(tried.scored.possible).toBe(60)
    expect(auto.succeeded).toBeLessThanOrEqual(60)
  })
)

it.effect.each([
  ["", { "HTTP 501": 1, "HTTP 503": 1 }, { "HTTP 501": 1 }, 1],
  ["retry: [409], count: [5xx]", { "HTTP 409": 1, "HTTP 501": 1, "HTTP 503": 1 }, { "HTTP 501": 1, "HTTP 503": 1 }, 1],
  ["accept: [503], retry: [5xx]", { "HTTP 501": 1 }, {}, 1],
  [
    "ignore: [409, 503]",
    { "HTTP 409": 1, "HTTP 501": 1, "HTTP 503": 1 },
    { "HTTP 409": 1, "HTTP 501": 1, "HTTP 503": 1 },
    0
  ]
] as const)("a logged status has the verdict that the file gives it: %s", ([statuses, failed, left, retries]) =>
  Effect.gen(function* () {
    const rowAt = (row: number) => ({ status: { 5: 409, 15: 501, 25: 503 }[row] ?? 200 })
    const { auto, logged, tried } = yield* run(30, rowAt, `${RETRY}, read_timeout: 1s, statuses: { ${statuses} }`)
    expect(logged.failures).toEqual(failed)
    expect([tried.failures, tried.retries]).toEqual([left, retries])
    expect(auto.failures).toEqual(left)
  })
)

it.effect("a key that always fails gains nothing from the successes of others", () =>
  Effect.gen(function* () {
    const { keys } = yield* run(100, (row) => (row % 10 === 0 ? { key: "bad", fails: true } : { key: "good" }), RETRY)
    const bad = keys!.listed.find(({ key }) => key === "bad")!
    // Only its last failure is not known to go on.
    expect(bad).toMatchObject({ sent: 10, succeeded: [0, 1, 1] })
  })
)

it.effect("a limit in shadow is enforced, clients share a shared one, and the keys that lose come first", () =>
  Effect.gen(function* () {
    const rowAt = (row: number) => ({ key: row % 2 === 0 ? `small-${row}` : row % 10 === 1 ? "warm" : "hot" })
    const limit = (shared: boolean) =>
      `rate_limit: { algorithm: sliding-log, limit: 5, per: 1h, shadow: true, shared: ${shared} }`
    const { keys, tried } = yield* run(100, rowAt, limit(true), { clients: 3 })
    expect(tried.failures).toEqual({ RateLimited: 40 })
    expect(keys).toMatchObject({ total: 52, losing: 2 })
    expect(keys!.listed).toHaveLength(20)
    expect(keys!.listed.slice(0, 2)).toEqual([
      { key: "hot", sent: 40, succeeded: [40, 5, 40] },
      { key: "warm", sent: 10, succeeded: [10, 5, 10] }
    ])
    expect((yield* run(100, rowAt, limit(false), { clients: 3 })).tried.failures).toEqual({ RateLimited: 25 })
  })
)
