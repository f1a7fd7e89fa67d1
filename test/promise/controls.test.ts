import { AsyncLocalStorage } from "node:async_hooks"
import { describe, expect, it, onTestFinished, vi } from "vitest"
import { Auto, Backoff, Breaker, Errors, Retry, Timeout } from "effect-resilience"
import { PromisePolicy } from "effect-resilience/promise"
import { never, policyOf, rejection, retry, transient, turn } from "./support.js"

const breaker = () => Breaker.make({ consecutiveFailures: 1, openFor: "1 hour" })
const fail = () => Promise.reject(transient())
const outcomeOf = (policy, work = () => "ok") => policy.execute(work).catch((error) => error._tag ?? error.message)

describe("on", () => {
  it("hears the first call before it returns, and nothing once it is removed", async () => {
    const policy = PromisePolicy.make(retry(1), { name: "bank" })
    const [early, late] = [[], []]
    const remove = policy.on((event) => early.push(`${event.policy} ${event._tag}`))
    await outcomeOf(policy, fail)
    expect(early).toEqual(["bank Retrying", "bank RetryStopped", "bank CallEnded"])
    remove()
    policy.on(({ _tag }) => late.push(_tag))
    await outcomeOf(policy)
    expect([early.length, late]).toEqual([3, ["CallEnded"]])
  })

  it("lets a listener use the policy, outside the deadline of the call that it heard of", async () => {
    const policy = policyOf(Timeout.make("1 hour"), breaker())
    const left = []
    policy.on(({ to }) => to === "open" && (left.push(PromisePolicy.current().remainingMillis), policy.forceClosed()))
    await policy.execute(fail, { deadline: "1 minute" }).catch(() => {})
    expect([left, await outcomeOf(policy)]).toEqual([[Infinity], "ok"])
  })

  it("logs a listener's error, and goes on with the call and the other listeners", async () => {
    const logged = vi.spyOn(console, "error").mockImplementation(() => {})
    onTestFinished(() => logged.mockRestore())
    const [policy, heard] = [policyOf(), []]
    policy.on(() => JSON.parse("{"))
    policy.on(fail)
    policy.on(({ _tag }) => heard.push(_tag))
    expect(await outcomeOf(policy)).toBe("ok")
    await turn()
    expect([heard, logged.mock.calls.length]).toEqual([["CallEnded"], 2])
    expect(() => policy.on("CallEnded")).toThrow(/listener.*a function/)
  })
})

describe("the controls", () => {
  it("force a breaker either way, and show in its health", async () => {
    const policy = policyOf(breaker())
    const look = async () => [(await policy.health()).status, await outcomeOf(policy)]
    expect(await look()).toEqual(["healthy", "ok"])
    await policy.forceOpen()
    expect(await look()).toEqual(["down", "BreakerOpen"])
    await policy.forceClosed()
    expect([await outcomeOf(policy, fail), await outcomeOf(policy)]).toEqual(["down", "ok"])
    await policy.release()
    await outcomeOf(policy, fail)
    expect(await look()).toEqual(["down", "BreakerOpen"])
    await expect(policyOf(retry()).forceOpen()).rejects.toThrow(/no Breaker/)
  })

  it("hold calls in a pause, within their deadlines", async () => {
    const policy = policyOf(Timeout.make("1 hour"))
    let runs = 0
    void policy.pause()
    const held = policy.execute(() => ++runs)
    expect(await rejection(policy.execute(() => ++runs, { deadline: 5 }))).toBeInstanceOf(Errors.TimedOut)
    expect(runs).toBe(0)
    await policy.resume()
    expect(await held).toBe(1)
  })
})

describe.each([
  ["Retry", (beforeRetry) => Retry.make({ times: 1, backoff: Backoff.fixed(0), beforeRetry })],
  ["Auto", (beforeRetry) => Auto.make({ timeout: "1 hour", beforeRetry })]
])("a promise as the beforeRetry of %s", (_, stageWith) => {
  it("is awaited between attempts, in the caller's context and deadline", async () => {
    const [storage, seen] = [new AsyncLocalStorage(), []]
    const step = async ({ exit }) => {
      await turn()
      const { remainingMillis } = PromisePolicy.current()
      seen.push(PromisePolicy.settled(exit).reason.message, storage.getStore(), remainingMillis <= 60_000)
    }
    const work = ({ attempt }) => (attempt === 1 ? fail() : [...seen])
    const call = storage.run("mine", () => policyOf(stageWith(step)).execute(work, { deadline: "1 minute" }))
    expect(await call).toEqual(["down", "mine", true])
  })

  it("ends the call with its own error", async () => {
    const error = new Error("no new token")
    expect(await rejection(policyOf(stageWith(() => Promise.reject(error))).execute(fail))).toBe(error)
  })
})

it("a beforeRetry that hangs is cut at the deadline", async () => {
  const policy = policyOf(Timeout.make(50), Retry.make({ backoff: Backoff.fixed(0), times: 1, beforeRetry: never }))
  expect(await outcomeOf(policy, fail)).toBe("TimedOut")
})
