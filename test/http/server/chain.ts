/**
 * Three services in a row over a dead dependency, all on real sockets. Each of them, and their caller, retries.
 */
import { HttpServerResponse } from "@effect/platform"
import { Effect } from "effect"
import { Backoff, Policy, Retry, RetryBudget, Timeout } from "effect-resilience"
import { HttpClientPolicy, HttpServerPolicy } from "effect-resilience/http"
import { once } from "node:events"
import { createServer } from "node:http"
import type { AddressInfo } from "node:net"
import { connect, serve } from "../../../examples/loopback.js"

const retrying = (budget: RetryBudget.Options) =>
  Effect.gen(function* () {
    const policy = yield* Policy.make([
      Retry.make({ times: 3, backoff: Backoff.fixed(0), budget: RetryBudget.make(budget) })
    ])
    return HttpClientPolicy.wrap(yield* connect, policy, { bufferBody: true })
  })

const hop = (budget: RetryBudget.Options, next: string, onFailure: "fail" | "relay") =>
  Effect.gen(function* () {
    const handler = Effect.flatMap((yield* retrying(budget)).get(next), ({ status }) =>
      onFailure === "fail" ? Effect.fail("the dependency is down") : HttpServerResponse.empty({ status })
    )
    return yield* serve(HttpServerPolicy.middleware(yield* Timeout.make("1 hour"))(handler))
  })

/** The dependency and the last two services. Yields the second's URL, and the count of the dependency's calls. */
export const startBack = (budget: RetryBudget.Options) =>
  Effect.gen(function* () {
    let load = 0
    const dead = createServer((_, response) => response.writeHead(503).end(`${++load}`)).listen(0, "127.0.0.1")
    yield* Effect.addFinalizer(() => Effect.sync(() => dead.close().closeAllConnections()))
    yield* Effect.promise(() => once(dead, "listening"))
    const third = yield* hop(budget, `http://127.0.0.1:${(dead.address() as AddressInfo).port}`, "fail")
    return { url: yield* hop(budget, third, "relay"), load: () => load }
  })

/** The first service. Yields one request to it. */
export const startFront = (budget: RetryBudget.Options, second: string) =>
  Effect.zipWith(retrying(budget), hop(budget, second, "fail"), (client, first) => ({ request: client.get(first) }))

export const startChain = (budget: RetryBudget.Options) =>
  Effect.gen(function* () {
    const { load, url } = yield* startBack(budget)
    return { ...(yield* startFront(budget, url)), load }
  })
