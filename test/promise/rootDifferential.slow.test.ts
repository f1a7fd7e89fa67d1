/**
 * A call that starts without a fiber must do just what one with a fiber does. Each seed draws a policy and its callers,
 * and runs them both ways on fake timers.
 */
import FakeTimers from "@sinonjs/fake-timers"
import { AsyncLocalStorage } from "node:async_hooks"
import { expect, it } from "vitest"
import { Backoff, Breaker, ConcurrencyLimit, Hedge, Policy, RateLimit, Retry, Timeout } from "effect-resilience"
import { PromisePolicy } from "effect-resilience/promise"
import { seeded } from "../support/auto/dependency.js"
import { never, transient } from "./support.js"

const SEEDS = 300
const storage = new AsyncLocalStorage()
const flush = () => new Promise((resolve) => setImmediate(resolve))

const scenarioOf = (seed) => {
  const random = seeded(seed)
  const pick = (...choices) => choices[Math.floor(random() * choices.length)]
  const some = (most, draw) => Array.from({ length: 1 + Math.floor(random() * most) }, draw)
  // Times are fine enough that two things seldom fall due together.
  const millis = () => 1 + Math.floor(random() * 100_000)
  const stage = () =>
    pick(
      Timeout.make(2 * millis()),
      Retry.make({ times: 2, backoff: Backoff.fixed(pick(0, millis())), budget: false }),
      Hedge.make({ after: millis(), budget: false }),
      Breaker.make({ consecutiveFailures: 3, openFor: millis() }),
      ConcurrencyLimit.make({ limit: pick(1, 3), queue: pick(0, 4) }),
      RateLimit.make({ algorithm: "token-bucket", limit: 3, per: millis() })
    )
  const attempt = () => ({ does: pick("succeed", "succeed", "fail", "fail", "throw", "hang", "leave"), for: millis() })
  const caller = () => ({
    at: millis(),
    leavesAfter: pick(undefined, undefined, millis()),
    repeatable: pick(true, true, false, undefined),
    attempts: some(4, attempt)
  })
  return { stages: some(5, stage), callers: some(6, caller), disposeAt: pick(4 * millis(), 2_000_000) }
}

const traceOf = async (seed, facts) => {
  const { callers, disposeAt, stages } = scenarioOf(seed)
  const clock = FakeTimers.install({ toFake: ["setTimeout", "clearTimeout", "performance", "Date"] })
  const trace: Array<string> = []
  const note = (...words) => void trace.push([clock.now, ...words].join(" "))
  const policy = PromisePolicy.make(Policy.make(stages))
  policy.on(({ _tag, stage, verdict }) => note("event", stage, _tag, verdict))
  const isHedged = (await policy.snapshot()).stages.some(({ stage }) => stage === "hedge")
  // A hedge starts from a timer, and fake ones keep no async context.
  const context = () => (isHedged ? "" : storage.getStore())

  const call = (name, { attempts, leavesAfter, repeatable }) => {
    const controller = new AbortController()
    const leave = () => storage.run("another", () => controller.abort("left"))
    if (leavesAfter !== undefined) setTimeout(leave, leavesAfter)
    let started = 0
    const work = ({ attempt, signal }) => {
      const { does, for: millis } = attempts[started++ % attempts.length]
      note(name, "starts", attempt, context())
      signal.addEventListener("abort", () => note(name, "aborts", attempt, context()))
      if (does === "throw") throw transient()
      if (does === "leave") leave()
      if (does === "hang" || does === "leave") return never()
      return new Promise((resolve, reject) =>
        setTimeout(() => (does === "fail" ? reject(transient()) : resolve(attempt)), millis)
      )
    }
    const classify = () => note(name, "is classified", context())
    policy.execute(work, { ...facts, classify, repeatable, signal: controller.signal }).then(
      (value) => note(name, "gives", value),
      (error) => note(name, "fails with", error.message ?? error)
    )
  }

  callers.forEach((caller, name) => setTimeout(() => storage.run(name, call, name, caller), caller.at))
  let disposal = Promise.resolve()
  setTimeout(() => {
    disposal = policy.snapshot().then(({ stages }) => {
      note("in flight", ...stages.map(({ state }) => state.inFlight))
      return policy.dispose()
    })
  }, disposeAt)
  try {
    while (clock.countTimers() > 0) {
      clock.next()
      await flush()
      await flush()
    }
    await disposal
  } finally {
    clock.uninstall()
  }
  return trace.sort()
}

it("does the same with and without a fiber", async () => {
  for (let seed = 1; seed <= SEEDS; seed++) {
    // A priority is a change of context, which takes a fiber.
    expect(await traceOf(seed, {}), `seed ${seed}`).toEqual(await traceOf(seed, { priority: "normal" }))
  }
})
