import { expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { RateLimit } from "effect-resilience"
import { execFile } from "node:child_process"
import { promisify } from "node:util"
import { makeGateway } from "../../examples/gateway/gateway.js"
import { startUpstream } from "../../examples/gateway/upstream.js"
import { serve } from "../../examples/loopback.js"
import { get, open, until, untilLoad } from "../http/server/harness.js"

const start = (limit: number) =>
  Effect.gen(function* () {
    const upstreams = yield* Effect.all([startUpstream("a"), startUpstream("b")])
    const gateway = yield* makeGateway({
      upstreams: upstreams.map(({ url }) => url),
      rateLimit: RateLimit.make({ algorithm: "token-bucket", limit, per: "1 day" }),
      timeout: "1 hour",
      attemptTimeout: "1 hour"
    })
    const url = yield* serve(gateway.app)
    const total = (count: "received" | "inFlight") => upstreams[0].counts[count] + upstreams[1].counts[count]
    return { ...gateway, port: Number(new URL(url).port), total, upstreams, url }
  })

const path = "/api/items"

it.scopedLive("limits each client apart, and never the health check", () =>
  Effect.gen(function* () {
    const { port, total } = yield* start(2)
    const ask = (address: string) => Effect.map(get(port, { "x-forwarded-for": address }, { path }), (a) => a.status)
    const clients = ["203.0.113.1", "203.0.113.1", "198.51.100.9, 203.0.113.1", "203.0.113.2"]
    expect(yield* Effect.forEach(clients, ask)).toEqual([200, 200, 429, 200])
    expect(total("received")).toBe(3)
    const health = yield* get(port, { "x-forwarded-for": "203.0.113.1" }, { path: "/health" })
    expect(JSON.parse(health.body).upstreams).toHaveLength(2)
  })
)

it.scopedLive("passes on the method, path, query and body, and the client's deadline less a reserve", () =>
  Effect.gen(function* () {
    const { url } = yield* start(10)
    const init = { method: "POST", body: "two pears", headers: { "x-request-timeout-ms": "100000" } }
    const seen = yield* Effect.promise(async () => (await fetch(`${url}${path}?page=2`, init)).json())
    expect(seen).toMatchObject({ method: "POST", url: `${path}?page=2`, body: "two pears" })
    expect(seen.millisLeft).toBeGreaterThan(60_000)
    expect(seen.millisLeft).toBeLessThanOrEqual(90_000)
  })
)

it.scopedLive("hides a failing upstream from its clients", () =>
  Effect.gen(function* () {
    const { port, upstreams } = yield* start(100)
    upstreams[0].mode = "failing"
    const answers = yield* Effect.replicateEffect(get(port, {}, { path }), 20)
    expect(new Set(answers.map(({ headers, status }) => `${status} ${String(headers["x-upstream"])}`))).toEqual(
      new Set(["200 b"])
    )
  })
)

it.scopedLive("stops the upstream's work when the client leaves or its deadline passes", () =>
  Effect.gen(function* () {
    const { admission, port, total, upstreams } = yield* start(100)
    for (const upstream of upstreams) upstream.mode = "stalling"
    const leaving = open(port, {}, { path })
    yield* until(() => total("inFlight") === 1)
    yield* leaving.leave
    yield* until(() => total("inFlight") === 0)
    expect((yield* get(port, { "x-request-timeout-ms": "200" }, { path })).status).toBe(504)
    yield* until(() => total("inFlight") === 0)
    yield* untilLoad(admission, 0)
  })
)

it("runs its demonstration and ends by itself", async () => {
  const { stdout } = await promisify(execFile)(process.execPath, ["--import", "tsx", "examples/gateway/main.ts"])
  expect(stdout).toMatch(/x 429 from the gateway/)
  expect(stdout).toMatch(/504 after \d+ ms/)
})
