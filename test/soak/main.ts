/**
 * Runs the gateway example through rounds of faults under a steady load, and fails if heap, sockets or fibers grow.
 *
 *   npm run test:soak -- [--minutes 3] [--leak]
 *
 * `--leak` plants a leak of each kind, to show that the soak notices.
 */
import { NodeRuntime } from "@effect/platform-node"
import { Console, Effect, Layer, Logger, LogLevel, Record, Schema } from "effect"
import { RateLimit } from "effect-resilience"
import { RedisStore } from "effect-resilience/redis"
import { connect } from "node:net"
import { parseArgs } from "node:util"
import { makeGateway } from "../../examples/gateway/gateway.js"
import { startUpstream } from "../../examples/gateway/upstream.js"
import { type App, serve } from "../../examples/loopback.js"
import { startRedis } from "../support/redis.js"
import { REQUESTS_PER_SECOND, startClients } from "./clients.js"
import { cycle, CYCLE_SECONDS, type Rig, stateOf } from "./cycle.js"
import { liveFibers, openSockets, type Sample, SLACK } from "./gauges.js"
import { settles, trendOf } from "./trend.js"

/** The heap rises for the first minute, while code is compiled, and that must fit in the first third. */
const Minutes = Schema.NumberFromString.pipe(Schema.between(3, 600)).annotations({ title: "--minutes" })

const row = (...cells: ReadonlyArray<string | number>) => cells.map((cell) => String(cell).padStart(18)).join("")

/** Keeps a kilobyte of every request, and a fiber and a connection of every fiftieth. */
const leaking = (app: App, url: string) =>
  Effect.map(Effect.scope, (scope): App => {
    const kept: Array<Uint8Array> = []
    const hold = Effect.acquireUseRelease(
      Effect.sync(() => connect(Number(new URL(url).port), "127.0.0.1").on("error", () => {})),
      () => Effect.never,
      (socket) => Effect.sync(() => socket.destroy())
    )
    return Effect.suspend(() =>
      kept.push(new Uint8Array(1024)) % 50 === 0
        ? Effect.zipRight(Effect.forkIn(Effect.interruptible(hold), scope), app)
        : app
    )
  })

const soak = (cycles: number, hasLeak: boolean, { check, collect }: Pick<Rig, "check" | "collect">) =>
  Effect.gen(function* () {
    const redis = yield* Effect.acquireRelease(
      Effect.promise(() => startRedis()),
      (server) => Effect.promise(() => server.stop())
    )
    const upstreams = yield* Effect.forEach(["a", "b", "c"], startUpstream)
    const gateway = yield* makeGateway({
      upstreams: upstreams.map(({ url }) => url),
      // So few keys that the table which stands in for Redis is full before the warm-up ends.
      rateLimit: RateLimit.shared({ name: "soak", algorithm: "token-bucket", limit: 4, per: "1 second", maxKeys: 200 }),
      timeout: "1200 millis",
      attemptTimeout: "500 millis"
    }).pipe(Effect.provide(yield* Layer.build(RedisStore.layer({ url: redis.url }))))
    const url = yield* serve(hasLeak ? yield* leaking(gateway.app, upstreams[0]!.url) : gateway.app)
    const idleFibers = yield* liveFibers
    const clients = yield* startClients(url)

    const samples: Array<Sample> = []
    yield* Console.log(row("cycle", "requests", ...Record.keys(SLACK)))
    for (let index = 0; index < cycles; index++) {
      const checkCycle: Rig["check"] = (promise, isKept) => check(`${promise}, in cycle ${index + 1}`, isKept)
      const sample = yield* cycle({ gateway, upstreams, redis, clients, collect, check: checkCycle }, index)
      samples.push(sample)
      yield* Console.log(
        row(index + 1, clients.total.count("any", "any"), ...Record.keys(SLACK).map((gauge) => sample[gauge]))
      )
    }

    clients.stop()
    const isIdle = () => clients.pending() === 0 && upstreams.every(({ counts }) => counts.inFlight === 0)
    check("every request ends", yield* settles(Effect.sync(isIdle)))
    check("no request is lost", clients.total.count("any", "lost") === 0)
    check("no fiber outlives the load", yield* settles(Effect.map(liveFibers, (fibers) => fibers <= idleFibers)))
    const { inFlight, queued } = yield* stateOf(gateway, "concurrency-limit")
    check("no permit or queue place outlives the load", inFlight === 0 && queued === 0)
    const outcomes = ([200, 429, 500, 502, 503, 504, "left", "lost"] as const).map(
      (outcome) => `${clients.total.count("any", outcome)} x ${outcome}`
    )
    yield* Console.log(`\n${clients.total.count("any", "any")} requests: ${outcomes.join(", ")}\n`)
    return samples
  }).pipe(Effect.scoped)

const main = Effect.gen(function* () {
  const { values } = parseArgs({
    options: { minutes: { type: "string", default: "3" }, leak: { type: "boolean", default: false } }
  })
  const cycles = Math.round(((yield* Schema.decode(Minutes)(values.minutes)) * 60) / CYCLE_SECONDS)
  const collect = globalThis.gc ?? (yield* Effect.dieMessage("The soak needs node --expose-gc"))
  const broken: Array<string> = []
  const check: Rig["check"] = (promise, isKept) => {
    if (!isKept) broken.push(promise)
  }

  yield* Console.log(`${cycles} cycles of ${CYCLE_SECONDS} s, at ${REQUESTS_PER_SECOND} requests a second\n`)
  const samples = yield* soak(cycles, values.leak, { check, collect })
  check("no socket outlives the services", yield* settles(Effect.sync(() => openSockets() === 0)))

  yield* Console.log(row("", "middle third", "last third", "may rise by"))
  for (const [gauge, slack] of Record.toEntries(SLACK)) {
    const { early, isGrowing, late } = trendOf(
      samples.map((sample) => sample[gauge]),
      slack
    )
    yield* Console.log(row(gauge, early, late, slack))
    check(`no growth in ${gauge}`, !isGrowing)
  }
  yield* Console.log(broken.length === 0 ? "\nPassed." : `\nFAILED. These did not hold:\n  ${broken.join("\n  ")}`)
  if (broken.length > 0) process.exitCode = 1
})

// Node parses a file's source map when a stack trace first passes through it, and keeps the result. A rare error
// would then add over a megabyte to the heap at any point of the run.
process.setSourceMapsEnabled(false)
// Each fault is logged, and each is expected.
NodeRuntime.runMain(Logger.withMinimumLogLevel(main, LogLevel.Error))
