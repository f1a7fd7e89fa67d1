import { AsyncLocalStorage } from "node:async_hooks"
import { Effect, Layer, TestClock, TestContext } from "effect"
import { describe, expect, it } from "vitest"
import { ConcurrencyLimit, Hedge, Policy, Timeout } from "effect-resilience"
import { PromisePolicy } from "effect-resilience/promise"
import { latch, never, policyOf, rejection, retry, transient, turn } from "./support.js"

const inFlightOf = async (policy) => (await policy.snapshot()).stages.at(-1).state.inFlight

describe("a call that starts without a fiber", () => {
  it("is not repeated once its caller has left, even from inside classify", async () => {
    const controller = new AbortController()
    let attempts = 0
    const classify = () => controller.abort("left")
    const work = async () => {
      attempts++
      throw transient()
    }
    expect(await rejection(policyOf(retry()).execute(work, { classify, signal: controller.signal }))).toBe("left")
    await turn()
    expect(attempts).toBe(1)
  })

  it("ends once, and returns its permit once, if its caller leaves as its work ends", async () => {
    const policy = policyOf(ConcurrencyLimit.make({ limit: 2 }))
    const [controller, answer] = [new AbortController(), latch()]
    void policy.execute(never).catch(() => {})
    const call = rejection(policy.execute(() => answer, { signal: controller.signal }))
    answer.open()
    controller.abort("left")
    expect(await call).toBe("left")
    await turn()
    expect(await inFlightOf(policy)).toBe(1)
  })

  it("returns its permit if classify throws", async () => {
    const policy = policyOf(ConcurrencyLimit.make({ limit: 1 }))
    const bug = new Error("bug")
    const classify = () => {
      throw bug
    }
    expect(await rejection(policy.execute(async () => 1, { classify }))).toBe(bug)
    expect(await inFlightOf(policy)).toBe(0)
  })

  it("returns its permit if its work throws something that cannot be read", async () => {
    const policy = policyOf(ConcurrencyLimit.make({ limit: 1 }))
    const { proxy, revoke } = Proxy.revocable({}, {})
    revoke()
    const work = () => {
      throw proxy
    }
    expect(await rejection(policy.execute(work))).toBeInstanceOf(TypeError)
    expect(await inFlightOf(policy)).toBe(0)
  })

  it("ends in its caller's async context, whoever stops it", async () => {
    const [storage, controller, seen] = [new AsyncLocalStorage(), new AbortController(), []]
    const note = () => void seen.push(storage.getStore())
    const policy = policyOf(Timeout.make("1 minute"))
    policy.on(note)
    const work = ({ signal }) => (signal.addEventListener("abort", note), never())
    const call = storage.run("mine", () => rejection(policy.execute(work, { signal: controller.signal })))
    storage.run("another", () => controller.abort("left"))
    expect([await call, seen]).toEqual(["left", ["mine", "mine"]])
  })

  it("retries in its caller's async context after a timeout", async () => {
    const storage = new AsyncLocalStorage()
    const policy = policyOf(retry(), Timeout.make(5))
    const work = ({ attempt }) => (attempt === 1 ? never() : storage.getStore())
    const calls = ["a", "b"].map((name) => storage.run(name, () => policy.execute(work, { repeatable: true })))
    expect(await Promise.all(calls)).toEqual(["a", "b"])
  })

  it("hedges, times out and retries on its layer's clock, in its caller's async context", async () => {
    const [storage, seen] = [new AsyncLocalStorage(), []]
    let clock
    const found = Layer.effectDiscard(Effect.map(TestClock.testClock(), (each) => (clock = each)))
    const stages = [retry(1), Timeout.make("2 hours"), Hedge.make({ after: "1 hour", budget: false })]
    const policy = PromisePolicy.make(Policy.make(stages), {
      layer: Layer.provideMerge(found, TestContext.TestContext)
    })
    await policy.snapshot()
    const work = () => (seen.push(storage.getStore()), never())
    const call = storage.run("mine", () => rejection(policy.execute(work, { repeatable: true })))
    for (let hour = 0; hour < 4; hour++) {
      await turn()
      await Effect.runPromise(clock.adjust("1 hour"))
    }
    expect([(await call)._tag, seen]).toEqual(["TimedOut", Array(4).fill("mine")])
    await policy.dispose()
  })
})

describe.each([
  ["without a fiber", {}],
  ["with a fiber", { priority: "high" }]
])("a race that starts %s", (_, facts) => {
  const hedged = (...outer) =>
    policyOf(...outer, Hedge.make({ after: 2, budget: false }), ConcurrencyLimit.make({ limit: 9 }))

  /** Work that does the next of these each time that it runs. */
  const script = (...attempts) => {
    const signals = []
    const work = ({ signal }) => attempts[signals.push(signal) - 1]()
    return { work, aborted: () => signals.map(({ aborted }) => aborted) }
  }

  it("gives the first attempt's answer, even if the second one's start brings it", async () => {
    const [policy, answer] = [hedged(), latch()]
    const { aborted, work } = script(
      () => answer.then(() => "first"),
      () => (answer.open(), never())
    )
    expect(await policy.execute(work, facts)).toBe("first")
    expect([aborted(), await inFlightOf(policy)]).toEqual([[false, true], 0])
  })

  it("gives a second attempt's plain value, in its caller's async context", async () => {
    const [policy, storage] = [hedged(), new AsyncLocalStorage()]
    const call = (name) => storage.run(name, () => policy.execute(script(never, () => storage.getStore()).work, facts))
    expect(await Promise.all(["a", "b"].map(call))).toEqual(["a", "b"])
    expect(await inFlightOf(policy)).toBe(0)
  })

  it("is retried as a whole when all its attempts fail", async () => {
    const [policy, second] = [hedged(retry()), latch()]
    const { work } = script(
      () => second.then(() => Promise.reject(transient())),
      () => (second.open(), Promise.reject(transient())),
      () => "third"
    )
    expect(await policy.execute(work, facts)).toBe("third")
  })

  it("stops every attempt at the timeout", async () => {
    const policy = hedged(Timeout.make(300))
    const { aborted, work } = script(never, never)
    expect((await rejection(policy.execute(work, facts)))._tag).toBe("TimedOut")
    expect([aborted(), await inFlightOf(policy)]).toEqual([[true, true], 0])
  })

  it.each([1, 2])("stops every attempt when its caller leaves as attempt %i starts", async (count) => {
    const [policy, controller] = [hedged(), new AbortController()]
    const leave = () => (controller.abort("left"), never())
    const { aborted, work } = script(...[never, leave].slice(-count))
    expect(await rejection(policy.execute(work, { ...facts, signal: controller.signal }))).toBe("left")
    expect([aborted(), await inFlightOf(policy)]).toEqual([Array(count).fill(true), 0])
  })
})
