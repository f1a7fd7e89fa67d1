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

/** Yields one request to the first service, and the number of calls that have reached the dependency. */
export const startChain = (budget: RetryBudget.Options) =>
  Effect.gen(function* () {
    const retrying = Effect.gen(function* () {
      const policy = yield* Policy.make([
        Retry.make({ times: 3, backoff: Backoff.fixed(0), budget: RetryBudget.make(budget) })
      ])
      return HttpClientPolicy.wrap(yield* connect, policy, { bufferBody: true })
    })
    const hop = (next: string, onFailure: "fail" | "relay") =>
      Effect.gen(function* () {
        const handler = Effect.flatMap((yield* retrying).get(next), ({ status }) =>
          onFailure === "fail" ? Effect.fail("the dependency is down") : HttpServerResponse.empty({ status })
        )
        return yield* serve(HttpServerPolicy.middleware(yield* Timeout.make("1 hour"))(handler))
      })

    let load = 0
    const dead = createServer((_, response) => response.writeHead(503).end(`${++load}`)).listen(0, "127.0.0.1")
    yield* Effect.addFinalizer(() => Effect.sync(() => dead.close().closeAllConnections()))
    yield* Effect.promise(() => once(dead, "listening"))
    const third = yield* hop(`http://127.0.0.1:${(dead.address() as AddressInfo).port}`, "fail")
    const first = yield* hop(yield* hop(third, "relay"), "fail")
    return { request: (yield* retrying).get(first), load: () => load }
  })
