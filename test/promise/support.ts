import { createServer } from "node:http"
import { onTestFinished, vi } from "vitest"
import { Backoff, Policy, Retry } from "effect-resilience"
import { PromisePolicy } from "effect-resilience/promise"

export const retry = (times = 2) => Retry.make({ times, backoff: Backoff.fixed(0), budget: false })

/** A policy of these stages, disposed when the test ends. */
export const policyOf = (...stages) => {
  const policy = PromisePolicy.make(Policy.make(stages))
  onTestFinished(policy.dispose)
  return policy
}

export const transient = () => Object.assign(new Error("down"), { transient: true })
export const never = () => new Promise(() => {})
export const turn = () => new Promise((resolve) => setTimeout(resolve))
export const until = (check) => vi.waitUntil(check, { timeout: 20_000, interval: 5 })
export const rejection = (promise) =>
  promise.then(
    (value) => Promise.reject(new Error(`expected a rejection, and got ${value}`)),
    (error) => error
  )

/** A promise with its own `open`. */
export const latch = () => {
  let open
  const opened = new Promise((resolve) => (open = resolve))
  return Object.assign(opened, { open })
}

/** Listens on loopback until the test ends, and gives the URL. */
export const listen = async (server) => {
  await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve))
  onTestFinished(() => {
    server.closeAllConnections()
    server.close()
  })
  return `http://127.0.0.1:${server.address().port}`
}

/** A server that records its requests. `answer` gets the response and the request's number, from 1. */
export const peer = async (answer) => {
  const seen = []
  const server = createServer(async (request, response) => {
    const entry = { method: request.method, url: request.url, headers: request.headers, body: "", closed: false }
    response.on("close", () => (entry.closed = true))
    for await (const chunk of request) entry.body += chunk
    answer(response, seen.push(entry))
  })
  return { url: await listen(server), seen, server }
}

export const deadUrl = async () => {
  const { server, url } = await peer(() => {})
  await new Promise((resolve) => server.close(resolve))
  return url
}
