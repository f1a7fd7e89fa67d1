import { Effect, Layer } from "effect"
import { getEventListeners } from "node:events"
import { describe, expect, it } from "vitest"
import { Auto, Backoff, Breaker, ConcurrencyLimit, Errors, Hedge, RateLimit, Retry, Timeout } from "effect-resilience"
import { Policies } from "effect-resilience/config"
import { PromisePolicy } from "effect-resilience/promise"
import { never, policyOf, rejection, retry, transient, until } from "./support.js"

describe("execute", () => {
  it("retries a transient error, and numbers the attempts", async () => {
    const result = policyOf(retry()).execute(async ({ attempt }) =>
      attempt < 3 ? Promise.reject(transient()) : attempt
    )
    expect(await result).toBe(3)
  })

  it.each([new RangeError("bad"), Object.freeze({ code: 7 }), "text", undefined])(
    "is rejected with the very thing that the work threw: %s",
    async (thrown) => {
      const policy = policyOf(Timeout.make("1 minute"), retry())
      const throws = () => {
        throw thrown
      }
      expect(await rejection(policy.execute(throws))).toBe(thrown)
      expect(await rejection(policy.execute(async () => throws()))).toBe(thrown)
    }
  )

  it.each([
    [{ status: 503 }, "transient", 3],
    [{ statusCode: 429 }, "transient", 3],
    [{ response: { status: 502 } }, "transient", 3],
    [{ status: 404 }, "success", 1],
    [{ status: 503, transient: false }, "success", 1],
    [{ status: 1 }, "failure", 1],
    [{ status: 429, headers: new Headers({ "retry-after": "3600" }) }, "transient", 1],
    [{ response: { statusCode: 503, headers: { "x-should-retry": "false" } } }, "transient", 1]
  ])("judges an SDK's error %j as %s, in %i attempts", async (fields, verdict, attempts) => {
    const verdicts = []
    const noting = Retry.make({ times: 2, backoff: Backoff.fixed(0), while: (_, each) => void verdicts.push(each) })
    await rejection(policyOf(noting).execute(() => Promise.reject(Object.assign(new Error("sdk"), fields))))
    expect(verdicts).toEqual(Array(attempts).fill(verdict))
  })

  it("sees through the wrapper of Effect.runPromise", async () => {
    const error = transient()
    let runs = 0
    const work = () => Effect.runPromise(Effect.withSpan(Effect.fail((runs++, error)), "span"))
    expect(await rejection(policyOf(retry()).execute(work))).toBe(error)
    expect(runs).toBe(3)
  })

  it("aborts an attempt at its timeout, and survives its late rejection", async () => {
    const signals = []
    const work = ({ signal }) =>
      new Promise((_, reject) => signals.push(signal) && signal.addEventListener("abort", () => reject(signal.reason)))
    const error = await rejection(policyOf(retry(1), Timeout.make(10)).execute(work))
    expect(error).toBeInstanceOf(Errors.TimedOut)
    expect(signals.map(({ aborted }) => aborted)).toEqual([true, true])
  })

  it("aborts the loser of a hedge, and not the winner", async () => {
    const attempts = []
    const work = (each) => (attempts.push(each) === 1 ? never() : "second")
    expect(await policyOf(Hedge.make({ after: 5 })).execute(work)).toBe("second")
    expect(attempts.map(({ signal }) => signal.aborted)).toEqual([true, false])
  })

  it("aborts an attempt whose value is dropped for a retry", async () => {
    const signals = []
    const classify = (exit) => (PromisePolicy.settled(exit).value === 1 ? "transient" : undefined)
    expect(await policyOf(retry()).execute(({ signal }) => signals.push(signal), { classify })).toBe(2)
    expect(signals.map(({ aborted }) => aborted)).toEqual([true, false])
  })

  it("obeys the caller's signal before, in the queue and in the work, and blames nobody", async () => {
    const breaker = Breaker.make({ consecutiveFailures: 1, openFor: "1 hour" })
    const policy = policyOf(breaker, ConcurrencyLimit.make({ limit: 1, queue: 1 }))
    const reason = new Error("left")
    const controller = new AbortController()
    const signals = []
    const call = () =>
      rejection(policy.execute(({ signal }) => (signals.push(signal), never()), { signal: controller.signal }))
    const calls = [call(), call()]
    await until(() => signals.length === 1)
    controller.abort(reason)
    for (const each of [...calls, call()]) expect(await each).toBe(reason)
    expect(signals.map((signal) => signal.reason)).toEqual([reason])
    expect(await policy.execute(() => "free")).toBe("free")
  })

  it("shares one listener among the calls on a signal, and leaves none", async () => {
    const policy = policyOf(retry())
    const { signal } = new AbortController()
    const work = async ({ attempt }) => attempt > 1 || Promise.reject(transient())
    const calls = Array.from({ length: 15 }, () => policy.execute(work, { signal }))
    expect(getEventListeners(signal, "abort")).toHaveLength(1)
    await Promise.all(calls)
    expect(getEventListeners(signal, "abort")).toHaveLength(0)
  })

  it("passes the call's facts, and says how long a refusal lasts", async () => {
    const policy = policyOf(RateLimit.make({ algorithm: "token-bucket", limit: 2, per: "1 hour" }))
    await policy.execute(() => {}, { key: "a", cost: 2 })
    await policy.execute(() => {}, { key: "b" })
    const error = await rejection(policy.execute(() => {}, { key: "a" }))
    expect(error).toBeInstanceOf(Errors.RateLimited)
    expect(PromisePolicy.retryAfterMillis(error) / 60_000).toBeCloseTo(30, 0)
  })

  it("names a bad argument", async () => {
    await expect(policyOf().execute(Promise.resolve())).rejects.toThrow(/work.*a function/)
    await expect(policyOf().execute(() => {}, { deadline: "5s" })).rejects.toThrow(/deadline/)
    await expect(policyOf().execute(() => {}, { priority: "top" })).rejects.toThrow(/priority/)
    await expect(policyOf().execute(() => {}, AbortSignal.abort())).rejects.toThrow(/call.*\{ signal \}/)
    await expect(policyOf(Timeout.make(-1)).execute(() => {})).rejects.toThrow(/Timeout\.make/)
    expect(() => PromisePolicy.make([Timeout.make(1)])).toThrow(/Policy\.make\(\[/)
  })
})

describe("a policy", () => {
  it("can be Auto, or come from configuration, and has a plain snapshot", async () => {
    const layer = Policies.layer("services:\n  bank:\n    overall_timeout: 5s\n")
    for (const policy of [
      PromisePolicy.make(Auto.make({ timeout: "5 seconds" })),
      PromisePolicy.make(Policies.policy("bank"), { layer })
    ]) {
      expect(await policy.execute(() => PromisePolicy.current().remainingMillis)).toBeLessThanOrEqual(5000)
      const snapshot = await policy.snapshot()
      expect(structuredClone(snapshot)).toStrictEqual(snapshot)
      expect(snapshot.stages[0].stage).toBe("timeout")
      await policy.dispose()
    }
  })

  it("takes a name for its errors and its snapshot", async () => {
    const policy = PromisePolicy.make(Timeout.make(1), { name: "bank" })
    expect([(await rejection(policy.execute(never))).policy, (await policy.snapshot()).policy]).toEqual([
      "bank",
      "bank"
    ])
  })

  it("lets a caller leave while its layer is still being built", async () => {
    const policy = PromisePolicy.make(retry(), { layer: Layer.effectDiscard(Effect.async(() => {})) })
    const error = await rejection(policy.execute(() => {}, { signal: AbortSignal.timeout(1) }))
    expect(error.name).toBe("TimeoutError")
    await policy.dispose()
  })

  it("on dispose stops its calls, then releases its layer, and refuses more", async () => {
    const order = []
    const layer = Layer.scopedDiscard(Effect.addFinalizer(() => Effect.sync(() => order.push("released"))))
    const policy = PromisePolicy.make(Timeout.make("1 hour"), { layer })
    const call = policy.execute(({ signal }) => {
      order.push("started")
      signal.addEventListener("abort", () => order.push("aborted"))
      return never()
    })
    const error = rejection(call)
    await until(() => order.length > 0)
    await Promise.all([policy.dispose(), policy.dispose()])
    expect(order).toEqual(["started", "aborted", "released"])
    expect((await error).message).toMatch(/disposed/)
    await expect(policy.execute(() => {})).rejects.toThrow(/disposed/)
  })
})
