/**
 * Three services in a chain: a storefront on Express calls orders on Effect, which calls stock on Fastify. Each hop is
 * set up to retry, and only the storefront has a time limit of its own.
 */
import * as HttpServerResponse from "@effect/platform/HttpServerResponse"
import { Duration, Effect, Option, type Scope } from "effect"
import { Backoff, ConcurrencyLimit, Deadline, Policy, Retry, RetryBudget, Timeout } from "effect-resilience"
import { HttpClientPolicy, HttpServerPolicy } from "effect-resilience/http"
import { Middleware, PromisePolicy } from "effect-resilience/promise"
import express from "express"
import Fastify from "fastify"
import { once } from "node:events"
import type { AddressInfo } from "node:net"
import { connect, serve } from "../loopback.js"

const limit = ConcurrencyLimit.make({ limit: 100 })
const retry = Retry.make({
  times: 3,
  backoff: Backoff.exponential({ base: "5 millis", max: "50 millis" }),
  budget: RetryBudget.make({ ratio: 0.1, minPerSecond: 0 })
})

const startStorefront = async (ordersUrl: string) => {
  const admission = PromisePolicy.make(Policy.make([Timeout.make("10 seconds"), limit]))
  const orders = PromisePolicy.make(retry)
  const app = express().use(Middleware.express(admission))
  app.get("/", async (_, response) => {
    const storefront = PromisePolicy.current().remainingMillis
    const answer = await orders.fetch(ordersUrl)
    if (answer.ok) response.json({ storefront, ...(await answer.json()) })
    else response.sendStatus(502)
  })
  const server = app.listen(0, "127.0.0.1")
  await once(server, "listening")
  const stop = async () => {
    server.close().closeAllConnections()
    await Promise.all([admission.dispose(), orders.dispose()])
  }
  return { url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`, stop }
}

const startOrders = (stockUrl: string) =>
  Effect.gen(function* () {
    const stock = HttpClientPolicy.wrap(yield* connect, yield* retry)
    const app = Effect.gen(function* () {
      const orders = Option.getOrUndefined(Option.map(yield* Deadline.remaining, Duration.toMillis))
      const answer = yield* stock.get(stockUrl)
      if (answer.status !== 200) return HttpServerResponse.empty({ status: 502 })
      return yield* HttpServerResponse.json({ orders, ...((yield* answer.json) as object) })
    })
    return yield* serve(app.pipe(HttpServerPolicy.middleware(yield* limit)))
  })

const startStock = async () => {
  const state = { isDown: false, requests: 0 }
  const admission = PromisePolicy.make(limit)
  const app = Fastify({ forceCloseConnections: true }).register(Middleware.fastify(admission))
  app.get("/", (_, reply) => {
    state.requests++
    return state.isDown ? reply.code(503).send() : { stock: PromisePolicy.current().remainingMillis }
  })
  const url = await app.listen({ host: "127.0.0.1", port: 0 })
  return { url, state, stop: () => app.close().then(admission.dispose) }
}

const untilClosed = <A extends { stop(): Promise<void> }>(start: () => Promise<A>) =>
  Effect.acquireRelease(Effect.promise(start), (service) => Effect.promise(() => service.stop()))

export interface Findings {
  /** The time that each service had left for one request. */
  readonly millisLeft: Readonly<Record<"storefront" | "orders" | "stock", number>>
  /** The requests that stock got for each one to the storefront, while it was down. */
  readonly load: number
}

const REQUESTS = 100

export const run: Effect.Effect<Findings, never, Scope.Scope> = Effect.gen(function* () {
  const stock = yield* untilClosed(startStock)
  const ordersUrl = yield* startOrders(stock.url)
  const { url } = yield* untilClosed(() => startStorefront(ordersUrl))
  const millisLeft = yield* Effect.promise(async () => (await fetch(url)).json())

  Object.assign(stock.state, { isDown: true, requests: 0 })
  const request = Effect.promise(async () => (await fetch(url)).text())
  yield* Effect.replicateEffect(request, REQUESTS, { concurrency: 10 })
  return { millisLeft, load: stock.state.requests / REQUESTS }
})
