import { AsyncLocalStorage } from "node:async_hooks"
import { describe, expect, it } from "vitest"
import { ConcurrencyLimit, Timeout } from "effect-resilience"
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

  it("retries in its caller's async context after a timeout", async () => {
    const storage = new AsyncLocalStorage()
    const policy = policyOf(retry(), Timeout.make(5))
    const work = ({ attempt }) => (attempt === 1 ? never() : storage.getStore())
    const calls = ["a", "b"].map((name) => storage.run(name, () => policy.execute(work, { repeatable: true })))
    expect(await Promise.all(calls)).toEqual(["a", "b"])
  })
})
