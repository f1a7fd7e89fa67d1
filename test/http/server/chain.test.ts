import { HttpServerResponse } from "@effect/platform"
import { expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { Backoff, Policy, Retry, RetryBudget, Timeout } from "effect-resilience"
import { HttpClientPolicy, HttpServerPolicy } from "effect-resilience/http"
import { once } from "node:events"
import { createServer } from "node:http"
import type { AddressInfo } from "node:net"
import { connect, serve } from "../../../examples/loopback.js"

const REQUESTS = 400

/** With no floor, a budget allows the same share at any rate, so the count holds on a slow machine too. */
const retrying = Effect.gen(function* () {
  const budget = RetryBudget.make({ minPerSecond: 0, window: "1 hour" })
  const policy = yield* Policy.make([Retry.make({ times: 3, backoff: Backoff.fixed(0), budget })])
  return HttpClientPolicy.wrap(yield* connect, policy, { bufferBody: true })
})

const hop = (next: string, onFailure: "fail" | "relay") =>
  Effect.gen(function* () {
    const client = yield* retrying
    const handler = Effect.flatMap(client.get(next), ({ status }) =>
      onFailure === "fail" ? Effect.fail("the dependency is down") : HttpServerResponse.empty({ status })
    )
    return yield* serve(HttpServerPolicy.middleware(yield* Timeout.make("1 hour"))(handler))
  })

it.scopedLive("through three retrying hops, only the one next to a dead dependency retries", () =>
  Effect.gen(function* () {
    let load = 0
    const dead = createServer((_, response) => response.writeHead(503).end(`${++load}`)).listen(0, "127.0.0.1")
    yield* Effect.addFinalizer(() => Effect.sync(() => dead.close().closeAllConnections()))
    yield* Effect.promise(() => once(dead, "listening"))
    const third = yield* hop(`http://127.0.0.1:${(dead.address() as AddressInfo).port}`, "fail")
    const first = yield* hop(yield* hop(third, "relay"), "fail")

    yield* Effect.replicateEffect((yield* retrying).get(first), REQUESTS, { concurrency: 20 })
    expect(load / REQUESTS).toBeGreaterThan(1.05)
    expect(load / REQUESTS).toBeLessThanOrEqual(1.1)
  })
)
