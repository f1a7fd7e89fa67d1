/**
 * Starts the gateway and three upstreams on loopback, shows what it does for its clients, and stops.
 *
 *   npx tsx examples/gateway/main.ts
 */
import { NodeRuntime } from "@effect/platform-node"
import { Array, Console, Duration, Effect, Record } from "effect"
import { RateLimit } from "effect-resilience"
import { connect, serve } from "../loopback.js"
import { makeGateway } from "./gateway.js"
import { startUpstream } from "./upstream.js"

const tally = (values: ReadonlyArray<string>): string =>
  Record.collect(Array.groupBy(values.toSorted(), String), (value, all) => `${all.length} x ${value}`).join(", ")

const main = Effect.gen(function* () {
  const upstreams = yield* Effect.all([startUpstream("a"), startUpstream("b"), startUpstream("c")])
  const { app } = yield* makeGateway({
    upstreams: upstreams.map(({ url }) => url),
    rateLimit: RateLimit.make({ algorithm: "token-bucket", limit: 30, per: "1 minute" }),
    timeout: "5 seconds",
    attemptTimeout: "1 second"
  })
  const url = yield* serve(app)
  yield* Console.log(`The gateway is at ${url}, and allows each client 30 requests a minute.`)

  // This program plays the load balancer too, and so writes each client's address.
  const http = yield* connect
  const ask = (address: string, headers: Record<string, string> = {}) =>
    Effect.tap(
      http.get(`${url}/api/items`, { headers: { "x-forwarded-for": address, ...headers } }),
      ({ text }) => text
    )
  const show = (title: string, address: string, requests: number) =>
    Effect.flatMap(Effect.replicateEffect(ask(address), requests, { concurrency: 6 }), (responses) => {
      const outcomes = responses.map(
        ({ headers, status }) => `${status} from ${headers["x-upstream"] ?? "the gateway"}`
      )
      return Console.log(`\n${title}\n  ${tally(outcomes)}`)
    })

  yield* show("One client sends 40 requests:", "203.0.113.1", 40)
  const { headers } = yield* ask("203.0.113.1")
  yield* Console.log(`  RateLimit: ${headers.ratelimit}, Retry-After: ${headers["retry-after"]}`)

  yield* show("Another client is not affected:", "203.0.113.2", 10)

  for (const [upstream, mode, address] of [
    [upstreams[0], "failing", "203.0.113.3"],
    [upstreams[1], "stalling", "203.0.113.4"]
  ] as const) {
    const before = upstream.counts.received
    upstream.mode = mode
    yield* show(`Upstream ${upstream.name} is ${mode}:`, address, 24)
    yield* Console.log(`  ${upstream.counts.received - before} attempts went to ${upstream.name} first`)
    upstream.mode = "healthy"
  }

  for (const upstream of upstreams) upstream.mode = "stalling"
  const [took, late] = yield* Effect.timed(ask("203.0.113.5", { "x-request-timeout-ms": "300" }))
  yield* Console.log(`\nAll of them stall, and a client allows 300 ms:`)
  yield* Console.log(`  ${late.status} after ${Math.round(Duration.toMillis(took))} ms`)
})

NodeRuntime.runMain(Effect.scoped(main))
