/** Stages that need more of the promise entry than to run its work. */
import { Effect, Stream } from "effect"
import { afterEach, describe, expect, it, vi } from "vitest"
import { Auto, Balancer, Errors, RateLimit, Stale } from "effect-resilience"
import { PromisePolicy } from "effect-resilience/promise"
import { policyOf, rejection, retry, transient, until } from "./support.js"

afterEach(() => vi.useRealTimers())

describe("a balancer that fetchWith builds", () => {
  const endpoints = ["http://a.test", "http://b.test", "http://c.test"]
  const key = ({ headers }) => headers.get("x-session")
  const echo = (isDown) => async (url) => new Response(new URL(url).origin, { status: isDown(url) ? 503 : 200 })
  const ask = async (send, session) => (await send("/chat", { headers: { "x-session": session } })).text()

  it("keeps a key on one endpoint, as another instance does, and retries elsewhere", async () => {
    let down
    const [send, other] = [1, 2].map(() =>
      policyOf(retry()).fetchWith({
        balancer: Balancer.make({ endpoints, sticky: true }),
        key,
        fetch: echo((url) => url.startsWith(down))
      })
    )
    const homesBy = async (each) => {
      const homes = []
      for (let session = 0; session < 20; session++) homes.push(await ask(each, `${session}`))
      return homes
    }
    const homes = await homesBy(send)
    expect(new Set(homes)).toEqual(new Set(endpoints))
    expect([await homesBy(send), await homesBy(other)]).toEqual([homes, homes])
    down = homes[0]
    expect(endpoints.filter((each) => each !== down)).toContain(await ask(send, "0"))
  })

  it("is built once for simultaneous calls, and follows its endpoints until dispose", async () => {
    const seen = { builds: 0, isFollowing: true }
    const changes = Stream.suspend(() => (seen.builds++, Stream.make(Balancer.insert(endpoints[0])))).pipe(
      Stream.concat(Stream.never),
      Stream.ensuring(Effect.sync(() => (seen.isFollowing = false)))
    )
    const policy = policyOf()
    const send = policy.fetchWith({ balancer: Balancer.make({ endpoints: changes }), fetch: echo(() => false) })
    expect(await Promise.all([ask(send, "1"), ask(send, "2")])).toEqual([endpoints[0], endpoints[0]])
    expect(seen).toEqual({ builds: 1, isFollowing: true })
    await policy.dispose()
    await until(() => !seen.isFollowing)
  })
})

it("a calendar quota is settled, names its reset, and is full again on the first of the month", async () => {
  vi.useFakeTimers({ now: new Date("2028-02-29T14:00:00Z") })
  const policy = policyOf(RateLimit.make({ algorithm: "calendar", limit: 10, every: "month", timeZone: "Asia/Tokyo" }))
  const spend = (cost) => policy.execute(() => PromisePolicy.settle({ cost }), { key: "acme" })
  await spend(10)
  const refusal = await rejection(spend(1))
  expect(refusal).toBeInstanceOf(Errors.RateLimited)
  expect(PromisePolicy.retryAfterMillis(refusal)).toBe(3_600_000)
  await vi.advanceTimersByTimeAsync(3_600_000)
  await spend(10)
})

it("Stale serves a value in an outage, and never a response that has been read", async () => {
  const policy = policyOf(Stale.make({ maxAge: "1 hour" }), Auto.make({ timeout: "1 minute" }))
  const fail = () => Promise.reject(Object.assign(transient(), { retryAfter: Infinity }))
  await policy.execute(() => ({ rate: 2 }), { cacheKey: "value" })
  await policy.execute(() => new Response("2"), { cacheKey: "response" })
  const onStale = vi.fn()
  expect(await policy.execute(fail, { cacheKey: "value", onStale })).toEqual({ rate: 2 })
  expect(await rejection(policy.execute(fail, { cacheKey: "response", onStale }))).toBeInstanceOf(Error)
  expect(onStale).toHaveBeenCalledOnce()
})
