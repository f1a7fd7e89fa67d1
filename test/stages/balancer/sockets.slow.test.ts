import { expect, it, onTestFinished } from "vitest"
import { Effect } from "effect"
import { Balancer, Policy, Retry, Timeout } from "effect-resilience"
import { PromisePolicy } from "effect-resilience/promise"
import { once } from "node:events"
import { createServer } from "node:http"
import type { AddressInfo } from "node:net"

/** A server that answers with its URL, and can be stopped and started again on its port. */
const replica = async () => {
  let port = 0
  const url = () => `http://127.0.0.1:${port}`
  const server = createServer((_, response) => response.setHeader("connection", "close").end(url()))
  const start = async () => {
    await once(server.listen(port, "127.0.0.1"), "listening")
    port = (server.address() as AddressInfo).port
  }
  const stop = () => new Promise<void>((resolve) => server.close(() => resolve()))
  await start()
  onTestFinished(stop)
  return { url: url(), start, stop }
}

const policyForTest = () => {
  const retry = Retry.make({ times: 2, budget: false })
  const policy = PromisePolicy.make(Policy.make([Timeout.make("10 seconds"), retry]))
  onTestFinished(() => policy.dispose())
  return policy
}

it("a rolling restart of two replicas loses no call, though the first is still ejected", async () => {
  const [first, second] = [await replica(), await replica()]
  const balancer = Effect.runSync(Balancer.make({ endpoints: [first.url, second.url], ejection: { base: "1 minute" } }))
  const fetch = policyForTest().fetchWith({ balancer })
  const served = async () => {
    const answers = Array.from({ length: 30 }, async () => (await fetch("http://service/", { method: "POST" })).text())
    return new Set(await Promise.all(answers))
  }
  const statuses = () => Effect.runSync(balancer.snapshot).map(({ status }) => status)

  await first.stop()
  while (statuses()[0] !== "ejected") expect(await served()).toEqual(new Set([second.url]))
  await first.start()
  await second.stop()
  expect(await served()).toEqual(new Set([first.url]))
  expect(statuses()[0]).toBe("ready")
})

it("promise code keeps each key on one replica, through fetch and through execute", async () => {
  const replicas = [await replica(), await replica(), await replica()]
  const balancer = Effect.runSync(Balancer.make({ endpoints: replicas.map(({ url }) => url), sticky: true }))
  const policy = policyForTest()
  const fetch = policy.fetchWith({ balancer, key: ({ url }) => new URL(url).pathname })
  const keys = Array.from({ length: 30 }, (_, index) => `/${index}`)
  const fetched = async () => {
    const homes: Array<string> = []
    for (const key of keys) homes.push(await (await fetch(`http://service${key}`)).text())
    return homes
  }
  const homes = await fetched()
  expect(new Set(homes).size).toBeGreaterThan(1)
  expect(await fetched()).toEqual(homes)
  const executed = keys.map((key) => policy.execute(() => Effect.runPromise(balancer.use(Effect.succeed)), { key }))
  expect(await Promise.all(executed)).toEqual(homes)
})
