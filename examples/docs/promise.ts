import { serve } from "@hono/node-server"
import express from "express"
import Fastify from "fastify"
import { Hono } from "hono"

declare const bank: { charge(order: string, options: { signal: AbortSignal }): Promise<string> }
declare const model: {
  stream(prompt: string, options: { signal: AbortSignal }): Promise<AsyncIterable<{ text: string; tokens: number }>>
}
declare const llm: PromisePolicy.PromisePolicy

// #region execute
import { Auto, ConcurrencyLimit, Errors, Policy, RateLimit, Timeout } from "effect-resilience"
import { Middleware, PromisePolicy } from "effect-resilience/promise"

const payments = PromisePolicy.make(Auto.make({ timeout: "5 seconds" }), { name: "payments" })

export const pay = async (order: string) => {
  try {
    return await payments.execute(({ signal }) => bank.charge(order, { signal }))
  } catch (error) {
    if (Errors.isRefusal(error)) return "not sent; try later"
    throw error
  }
}
// #endregion

// #region stream
async function* complete(prompt: string, signal: AbortSignal) {
  for await (const { text, tokens } of await model.stream(prompt, { signal })) {
    await PromisePolicy.settle({ costs: { tokens } })
    yield text
  }
}

export const answer = (prompt: string) =>
  llm.stream(({ signal }) => complete(prompt, signal), { costs: { tokens: 1000 }, idleTimeout: "10 seconds" })
// #endregion

// #region fetch
export const rates = () => payments.fetch("https://bank.example/rates")
export const fetchForSdk = payments.fetchWith({ idempotencyKey: "generate" })
// #endregion

// #region middleware
const admission = PromisePolicy.make(
  Policy.make([
    Timeout.make("10 seconds"),
    RateLimit.make({ algorithm: "token-bucket", limit: 100, per: "1 minute" }),
    ConcurrencyLimit.make({ limit: 64, queue: 128 })
  ])
)
const key = Middleware.clientAddress() // behind one proxy: { trustedHops: 1 }

express().use(Middleware.express(admission, { key }))
Fastify().register(Middleware.fastify(admission, { key }))
const server = serve({ fetch: Middleware.fetch(admission, { key })(new Hono().fetch) })
// #endregion

// #region drain
process.once("SIGTERM", () => void admission.drain().then(() => server.close(() => void admission.dispose())))
// #endregion
express().use(Middleware.express(admission, { key: (request: express.Request) => request.ip }))
Fastify().register(Middleware.fastify(admission, { priority: Middleware.callerPriority }))
Fastify().get("/", { onRequest: Middleware.fastify(admission) }, () => "for one route")
