/**
 * A user's unit tests, under each runner's fake timers. Every test installs them and restores the real ones.
 */
import FakeTimers from "@sinonjs/fake-timers"
import { AsyncLocalStorage } from "node:async_hooks"
import { mock } from "node:test"
import { afterEach, describe, expect, it, vi } from "vitest"
import { Auto, Backoff, Breaker, ConcurrencyLimit, Hedge, RateLimit, Retry, Timeout } from "effect-resilience"
import { PromisePolicy } from "effect-resilience/promise"
import { latch, never, policyOf, rejection, transient } from "./support.js"

const { setImmediate } = globalThis
const flush = () => new Promise((resolve) => setImmediate(resolve))
const HOUR = 3_600_000

const sinon = (options) => () => {
  const clock = FakeTimers.install(options)
  return { tick: (millis) => clock.tick(millis), restore: () => clock.uninstall() }
}
const nodeTest = (options) => () => {
  mock.timers.enable(options)
  return { tick: (millis) => mock.timers.tick(millis), restore: () => mock.timers.reset() }
}
const runners = {
  vitest: () => (vi.useFakeTimers(), { tick: vi.advanceTimersByTime, restore: vi.useRealTimers }),
  // Vitest itself needs `nextTick`.
  sinon: sinon({ toNotFake: ["nextTick"] }),
  "sinon, with setTimeout alone": sinon({ toFake: ["setTimeout", "clearTimeout"] }),
  "node:test": nodeTest(),
  "node:test, at a date": nodeTest({ now: Date.UTC(2030, 0) })
}

let installed
const install = (runner) => {
  installed = runner()
  return async (millis) => {
    await flush()
    installed.tick(millis)
    await flush()
  }
}
const restore = () => {
  installed?.restore()
  installed = undefined
}
afterEach(restore)

/** What a promise has come to so far. */
const watch = (promise) => {
  const watched = { outcome: "pending" }
  promise.then(
    (value) => (watched.outcome = value),
    (error) => (watched.outcome = error._tag ?? error.message)
  )
  return watched
}
const outcomeOf = (policy) => policy.execute(() => "ok").catch(({ _tag }) => _tag)

describe.each(Object.entries({ ...runners, "node:test, without Date": nodeTest({ apis: ["setTimeout"] }) }))(
  "the fake timers of %s",
  (_, runner) => {
    it.each([Timeout.make(HOUR), Auto.make({ timeout: HOUR })])("time a call out to the millisecond", async (stage) => {
      const advance = install(runner)
      const call = watch(policyOf(stage).execute(never))
      await advance(HOUR - 1)
      expect(call.outcome).toBe("pending")
      await advance(1)
      expect(call.outcome).toBe("TimedOut")
    })

    it.each([{}, { priority: "high" }])(
      "hedge, time out and retry in the caller's async context: %o",
      async (facts) => {
        const [advance, storage, seen] = [install(runner), new AsyncLocalStorage(), []]
        const retry = Retry.make({ times: 1, backoff: Backoff.fixed(100) })
        const policy = policyOf(retry, Timeout.make(200), Hedge.make({ after: 100 }))
        const work = () => (seen.push(storage.getStore()), never())
        const call = watch(storage.run("caller", () => policy.execute(work, { ...facts, repeatable: true })))
        for (let step = 0; step < 5; step++) await storage.run("test", () => advance(100))
        expect([call.outcome, seen]).toEqual(["TimedOut", Array(4).fill("caller")])
      }
    )

    it("end each backoff, and send a hedge", async () => {
      const advance = install(runner)
      const policy = policyOf(Retry.make({ times: 1, backoff: Backoff.fixed(5000) }), Hedge.make({ after: 300 }))
      let runs = 0
      const steps = [() => Promise.reject(transient()), never, () => "third"]
      const call = watch(policy.execute(() => steps[runs++]()))
      const seen = []
      for (const millis of [4999, 1, 299, 1]) seen.push(await advance(millis).then(() => runs))
      expect([seen, call.outcome]).toEqual([[1, 2, 2, 3], "third"])
    })

    it("are not needed by a queue, an abort, a stream or dispose", async () => {
      install(runner)
      const policy = policyOf(Timeout.make(HOUR), ConcurrencyLimit.make({ limit: 1, queue: 5 }))
      const [first, controller] = [latch(), new AbortController()]
      const calls = [() => first, never, () => 3].map((work, index) =>
        policy.execute(work, index === 1 ? { signal: controller.signal } : {}).catch((reason) => reason)
      )
      first.open(1)
      controller.abort(2)
      expect(await Promise.all(calls)).toEqual([1, 2, 3])
      for await (const _ of policy.stream(async function* () {
        yield* [1, 2]
      }))
        break
      const last = rejection(policy.execute(never))
      await policy.dispose()
      expect((await last).message).toMatch(/disposed/)
    })
  }
)

describe.each(Object.entries(runners))("the fake time of %s", (_, runner) => {
  it("refills a rate limit, closes a breaker and runs a deadline down", async () => {
    const advance = install(runner)
    const limited = policyOf(RateLimit.make({ limit: 1, per: HOUR }))
    const broken = policyOf(Breaker.make({ consecutiveFailures: 1, openFor: HOUR }))
    const gate = latch()
    const left = policyOf(Timeout.make(2 * HOUR)).execute(() => gate.then(PromisePolicy.current))
    await outcomeOf(limited)
    await rejection(broken.execute(() => Promise.reject(transient())))
    await advance(HOUR - 1)
    expect([await outcomeOf(limited), await outcomeOf(broken)]).toEqual(["RateLimited", "BreakerOpen"])
    await advance(1)
    gate.open()
    expect([await outcomeOf(limited), await outcomeOf(broken)]).toEqual(["ok", "ok"])
    expect((await left).remainingMillis).toBe(HOUR)
  })

  it("gives way to real time, and to fake time again, with a policy's state as it was", async () => {
    const policy = policyOf(Timeout.make(20), RateLimit.make({ limit: 1, per: HOUR }))
    expect(await outcomeOf(policy)).toBe("ok")
    for (const _ of [1, 2]) {
      const advance = install(runner)
      expect(await outcomeOf(policy)).toBe("RateLimited")
      await advance(24 * HOUR)
      expect(await outcomeOf(policy)).toBe("ok")
      restore()
      expect(await outcomeOf(policy)).toBe("RateLimited")
      const counted = policyOf(Breaker.make({ consecutiveFailures: 1, openFor: HOUR }), Timeout.make(5))
      expect([(await rejection(counted.execute(never)))._tag, await outcomeOf(counted)]).toEqual([
        "TimedOut",
        "BreakerOpen"
      ])
    }
  })

  it("leaves no queue waiting for a timer that is gone", async () => {
    install(runner)
    const policy = policyOf(RateLimit.make({ limit: 1, per: 20, maxWait: "1 minute" }))
    const calls = [outcomeOf(policy), outcomeOf(policy)]
    await flush()
    restore()
    expect(await Promise.all([...calls, outcomeOf(policy)])).toEqual(["ok", "ok", "ok"])
  })
})

it("running all fake timers ends, and leaves none", async () => {
  install(runners.vitest)
  const call = watch(policyOf(Retry.make({ times: 2 }), Timeout.make(HOUR)).execute(never))
  await vi.runAllTimersAsync()
  expect([call.outcome, vi.getTimerCount()]).toEqual(["TimedOut", 0])
})

it("fetch still sends after a quiet time, if the package was loaded under fake timers that are now gone", async () => {
  vi.resetModules()
  install(runners.vitest)
  const [root, promises] = [await import("effect-resilience"), await import("effect-resilience/promise")]
  restore()
  const policy = promises.PromisePolicy.make(root.Timeout.make(2000))
  const send = policy.fetchWith({ fetch: async () => new Response("ok") })
  await send("http://127.0.0.1")
  await new Promise((resolve) => setTimeout(resolve, 150))
  expect(await (await send("http://127.0.0.1")).text()).toBe("ok")
})
