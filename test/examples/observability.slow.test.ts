import { beforeAll, describe, expect, it } from "@effect/vitest"
import { Effect, Logger, LogLevel } from "effect"
import { Simulation } from "effect-resilience/testing"
import { spawnSync } from "node:child_process"
import { once } from "node:events"
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs"
import { createServer } from "node:net"
import { tmpdir } from "node:os"
import { join, resolve } from "node:path"
import { parse } from "yaml"
import { metricsEndpoint } from "../../examples/observability/endpoint.js"
import { makeTraffic, Stock } from "../../examples/observability/shop.js"
import { hasBinary } from "../support/binary.js"

const example = (file) => resolve(import.meta.dirname, "../../examples/observability", file)
const dashboard = JSON.parse(readFileSync(example("dashboard.json"), "utf8"))
const panelQueries = dashboard.panels.flatMap((panel) => panel.targets.map((target) => target.expr))
const rules = parse(readFileSync(example("alerts.yml"), "utf8")).groups[0].rules

const freePort = async () => {
  const server = createServer().listen(0, "127.0.0.1")
  await once(server, "listening")
  const { port } = server.address()
  await once(server.close(), "close")
  return port
}

/** The text of a scrape as a map from each series to its value. */
const samplesOf = (text) =>
  new Map([...text.matchAll(/^(resilience_\S+) (\S+)$/gm)].map(([, series, value]) => [series, Number(value)]))

/** Three scrapes: before any call, after 200 healthy calls, and after an outage. */
const scrapes = {}

beforeAll(async () => {
  const port = await freePort()
  const scrape = Effect.promise(async () => (await fetch(`http://127.0.0.1:${port}/metrics`)).text())
  const simulate = (health, seconds) =>
    Effect.flatMap(makeTraffic, (traffic) => traffic(health, seconds)).pipe(
      Effect.scoped,
      Effect.provide(Stock.Default),
      (run) => Simulation.run(run, { seed: 1 }),
      Effect.zipRight(scrape)
    )
  const scrapeAll = Effect.gen(function* () {
    scrapes.idle = yield* simulate("healthy", 0)
    scrapes.healthy = yield* simulate("healthy", 4)
    scrapes.outage = yield* simulate("hanging", 10)
  }).pipe(Effect.provide(metricsEndpoint(port)), Logger.withMinimumLogLevel(LogLevel.None))
  await Effect.runPromise(scrapeAll)
})

describe("the Prometheus endpoint", () => {
  const valueOf = (text, name, label = "") =>
    [...samplesOf(text)].find(([series]) => series.startsWith(`${name}{`) && series.includes(label))?.[1]

  it("has the counters at zero before the first call, so that their first increase shows", () => {
    for (const [name, label] of [
      ["resilience_calls_total", 'outcome="transient"'],
      ["resilience_retries_total"],
      ["resilience_retry_stops_total", 'reason="budget"'],
      ["resilience_timeouts_total", 'limit="attempt"'],
      ["resilience_breaker_changes_total", 'to="open"'],
      ["resilience_breaker_state"]
    ]) {
      expect([name, valueOf(scrapes.idle, name, label)]).toEqual([name, 0])
    }
  })

  it("counts every call, in buckets of seconds", () => {
    const bucket = (le) => valueOf(scrapes.healthy, "resilience_call_duration_seconds_bucket", `le="${le}"`)
    expect(valueOf(scrapes.healthy, "resilience_calls_total", 'outcome="success"')).toBe(200)
    expect([bucket("0.005"), bucket("0.05"), bucket("+Inf")]).toEqual([0, 200, 200])
  })

  it("returns every metric that the dashboard and the alerts name", () => {
    const returned = [...samplesOf(scrapes.outage).keys()].map((series) => series.split("{")[0])
    const queries = [
      ...panelQueries,
      ...dashboard.templating.list.map((each) => each.query),
      ...rules.map((rule) => rule.expr)
    ]
    const named = new Set(queries.join(" ").match(/resilience_\w+/g))
    expect(named.size).toBeGreaterThan(15)
    expect([...named].filter((name) => !returned.includes(name))).toEqual([])
  })

  it.live("fails to start on a port that is taken", () =>
    Effect.gen(function* () {
      const port = yield* Effect.promise(freePort)
      const second = Effect.flip(Effect.provide(Effect.void, metricsEndpoint(port)))
      expect((yield* Effect.provide(second, metricsEndpoint(port))).error.code).toBe("EADDRINUSE")
    })
  )
})

describe.skipIf(!hasBinary("promtool"))("promtool", () => {
  const promtool = (args, input = "") => {
    const { status, stderr, stdout } = spawnSync("promtool", args, { encoding: "utf8", input })
    expect(status, stdout + stderr).toBe(0)
  }

  /** Evaluates queries where a Prometheus scraped `before` for ten minutes and `after` for four. */
  const expectResults = (before, after, checks) => {
    const earlier = samplesOf(before)
    const input_series = [...samplesOf(after)].map(([series, value]) => ({
      series: series.replace("{", '{job="shop",'),
      // Prometheus has no sample of a series that a scrape lacks.
      values: `${`${earlier.get(series) ?? "_"} `.repeat(10)}${value}+0x3`
    }))
    const promql_expr_test = checks.map(([expr, value]) => ({
      expr: expr.replaceAll("$job", "shop").replaceAll("$policy", "Stock").replaceAll("$__rate_interval", "5m"),
      eval_time: "13m",
      exp_samples: value === undefined ? [] : [{ labels: "{}", value }]
    }))
    const tests = [{ interval: "1m", input_series, promql_expr_test }]
    const folder = mkdtempSync(join(tmpdir(), "alerts-"))
    try {
      writeFileSync(join(folder, "test.yml"), JSON.stringify({ rule_files: [example("alerts.yml")], tests }))
      promtool(["test", "rules", join(folder, "test.yml")])
    } finally {
      rmSync(folder, { recursive: true })
    }
  }

  it("accepts the configuration and the rules", () => {
    promtool(["check", "config", example("prometheus.yml")])
    promtool(["check", "rules", example("alerts.yml")])
  })

  it("passes the rules' own tests", () => promtool(["test", "rules", example("alerts.test.yml")]))

  it("finds the scrape's names, types and suffixes conventional", () => promtool(["check", "metrics"], scrapes.outage))

  it("fires no alert on healthy scrapes", () => expectResults(scrapes.idle, scrapes.healthy, [["ALERTS"]]))

  it("fires all four alerts on the first scrape of an outage", () => {
    const names = ["RetryStorm", "RetryBudgetExhausted", "TimeoutSurge", "BreakerOpen"]
    const firing = (name) => [`count(ALERTS{alertname="${name}",alertstate="firing",policy="Stock"})`, 1]
    expectResults(scrapes.healthy, scrapes.outage, names.map(firing))
  })

  it("gets a series for every query of the dashboard", () =>
    expectResults(
      scrapes.healthy,
      scrapes.outage,
      panelQueries.map((query) => [`sgn(count(${query}))`, 1])
    ))

  it("gets the true success rate, mean and p95 from the dashboard's queries", () => {
    const queriesOf = (title) => dashboard.panels.find((panel) => panel.title.startsWith(title)).targets
    const [{ expr: successRate }] = queriesOf("Success rate")
    const [{ expr: mean }, { expr: p95 }] = queriesOf("Latency")
    const zeroed = scrapes.healthy.replace(/^(resilience_\S+) \S+$/gm, "$1 0")
    // Healthy calls take from 10 to 50 ms, evenly spread.
    expectResults(zeroed, scrapes.healthy, [
      [`sum(${successRate})`, 1],
      [`count((${mean}) > 0.027 < 0.033)`, 1],
      [`count((${p95}) > 0.046 < 0.05)`, 1]
    ])
    // 200 healthy calls and 500 in the outage.
    expectResults(zeroed, scrapes.outage, [[`round(700 * sum(${successRate}))`, 200]])
  })
})
