import * as Metrics from "@effect/opentelemetry/Metrics"
import * as Resource from "@effect/opentelemetry/Resource"
import { beforeAll, describe, expect, it } from "@effect/vitest"
import { OTLPMetricExporter } from "@opentelemetry/exporter-metrics-otlp-http"
import { PeriodicExportingMetricReader } from "@opentelemetry/sdk-metrics"
import { Effect, Layer, Logger, LogLevel } from "effect"
import { Policies } from "effect-resilience/config"
import { Simulation } from "effect-resilience/testing"
import { spawn, spawnSync } from "node:child_process"
import { once } from "node:events"
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs"
import { createServer as createHttpServer } from "node:http"
import { createServer } from "node:net"
import { tmpdir } from "node:os"
import { join, resolve } from "node:path"
import { json } from "node:stream/consumers"
import { parse } from "yaml"
import { metricsEndpoint } from "../../examples/observability/endpoint.js"
import { makeTraffic, Shop, Stock } from "../../examples/observability/shop.js"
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
      Effect.provide([
        Stock.Default,
        Layer.provide(Shop.Default, Policies.layer(readFileSync(example("policies.yaml"), "utf8")))
      ]),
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

  it("fires no alert on an outage that only stages in shadow have seen", () => {
    const inShadow = (text) => text.replace(/^(resilience_(?!call)\w+\{)(?!.*shadow)/gm, '$1shadow="true",')
    expectResults(inShadow(scrapes.healthy), inShadow(scrapes.outage), [["ALERTS"]])
  })

  it("fires no alert on healthy scrapes", () => expectResults(scrapes.idle, scrapes.healthy, [["ALERTS"]]))

  it("fires all four alerts on the first scrape of an outage", () => {
    const names = ["RetryStorm", "RetryBudgetExhausted", "TimeoutSurge", "BreakerOpen"]
    const firing = (name) => [`count(ALERTS{alertname="${name}",alertstate="firing",policy="Stock"})`, 1]
    expectResults(scrapes.healthy, scrapes.outage, names.map(firing))
  })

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

describe.skipIf(!hasBinary("prometheus"))("a Prometheus that scrapes the example", () => {
  it("has data for every query of the dashboard", { timeout: 240_000 }, async ({ onTestFinished }) => {
    const folder = mkdtempSync(join(tmpdir(), "prometheus-"))
    onTestFinished(() => rmSync(folder, { recursive: true }))
    const start = (command, args, env = {}) => {
      const child = spawn(command, args, { env: { ...process.env, ...env }, stdio: "ignore" })
      const exited = once(child, "exit")
      onTestFinished(async () => {
        child.kill("SIGKILL")
        await exited
      })
    }
    const [port, webPort] = [await freePort(), await freePort()]
    const [config, policies] = [join(folder, "prometheus.yml"), join(folder, "policies.yaml")]
    const text = (file) => readFileSync(example(file), "utf8")
    writeFileSync(join(folder, "alerts.yml"), text("alerts.yml"))
    writeFileSync(config, text("prometheus.yml").replace("9464", port).replaceAll("15s", "1s"))
    writeFileSync(policies, text("policies.yaml"))
    start(process.execPath, ["--import", "tsx", example("main.ts")], {
      PORT: port,
      PHASE_SECONDS: 4,
      POLICIES: policies
    })
    start("prometheus", [
      `--config.file=${config}`,
      `--storage.tsdb.path=${join(folder, "data")}`,
      `--web.listen-address=127.0.0.1:${webPort}`
    ])

    const since = Date.now() / 1000
    const ask = async (path, parameters) => {
      const response = await fetch(`http://127.0.0.1:${webPort}/api/v1/${path}?${new URLSearchParams(parameters)}`)
      const { data, error } = await response.json()
      return data ?? Promise.reject(new Error(error))
    }
    /** As Grafana sends it, with every variable at All. */
    const expand = (query) => query.replace(/\$(job|policy)/g, ".*").replaceAll("$__rate_interval", "10s")
    const valuesOf = async (query) => {
      const { result } = await ask("query_range", {
        query: expand(query),
        start: since,
        end: Date.now() / 1000,
        step: 1
      })
      return result.flatMap(({ values }) => values.map(([, value]) => Number(value))).filter(Number.isFinite)
    }
    const patiently = { timeout: 100_000, interval: 1000 }

    await expect.poll(() => valuesOf("resilience_reloads_total"), patiently).toContain(0)
    writeFileSync(policies, text("policies.yaml").replace("40", "30"))
    const mustRise = ["Shadow: would have been refused", "Waiting calls", "Reloads", "Retries", "Timeouts"]
    expect(dashboard.panels.map(({ title }) => title)).toEqual(expect.arrayContaining(mustRise))
    const lacking = async () => {
      const titles = []
      for (const { targets, title } of dashboard.panels) {
        const answers = await Promise.all(targets.map(({ expr }) => valuesOf(expr)))
        const hasRisen = answers[0].some((value) => value > 0)
        if (answers.some(({ length }) => length === 0) || (mustRise.includes(title) && !hasRisen)) titles.push(title)
      }
      return titles
    }
    await expect.poll(lacking, patiently).toEqual([])

    const choices = dashboard.templating.list.slice(1).map(({ query }) => {
      const [, series, label] = /^label_values\((.*), (\w+)\)$/.exec(query)
      return ask(`label/${label}/values`, { "match[]": expand(series) })
    })
    expect(await Promise.all(choices)).toEqual([["shop"], expect.arrayContaining(["Stock", "shop"])])
  })
})

it("an OTLP receiver gets seconds for each histogram, and no unit that would rename a gauge", async () => {
  const bodies = []
  const receiver = createHttpServer((request, response) => {
    void json(request).then((body) => (bodies.push(body), response.end("{}")))
  }).listen(0, "127.0.0.1")
  await once(receiver, "listening")
  const exporter = new OTLPMetricExporter({ url: `http://127.0.0.1:${receiver.address().port}/v1/metrics` })
  const reader = new PeriodicExportingMetricReader({ exporter })
  const layer = Layer.provide(
    Metrics.layer(() => reader),
    Resource.layer({ serviceName: "shop" })
  )
  await Effect.runPromise(
    Effect.provide(
      Effect.promise(() => reader.forceFlush()),
      layer
    )
  )
  receiver.close().closeAllConnections()

  const metrics = bodies[0].resourceMetrics[0].scopeMetrics.flatMap((scope) => scope.metrics)
  const ours = metrics.filter(({ name }) => name.startsWith("resilience_"))
  const unitsOf = (type) => [...new Set(ours.filter((metric) => type in metric).map(({ unit }) => unit))]
  expect(["histogram", "gauge", "sum"].map(unitsOf)).toEqual([["s"], [""], ["1"]])
  // A collector adds a unit's suffix only to a name that lacks it.
  expect(ours.filter(({ name, unit }) => (unit === "s") !== name.endsWith("_seconds"))).toEqual([])
})
