import { Duration, Effect, Layer, ManagedRuntime, Option } from "effect"
import { AsyncLocalStorage } from "node:async_hooks"
import { describe, expect, it, vi } from "vitest"
import { Backoff, ConcurrencyLimit, Deadline, Errors, Hedge, Priority, Retry, Timeout } from "effect-resilience"
import { PromisePolicy } from "effect-resilience/promise"
import { latch, never, policyOf, rejection, retry, transient, turn } from "./support.js"

const HOUR = 3_600_000
const hoursLeft = () => Math.round(PromisePolicy.current().remainingMillis / HOUR)
const hoursLeftInEffect = Effect.map(Deadline.remaining, (left) =>
  Option.match(left, { onNone: () => Infinity, onSome: (some) => Math.round(Duration.toMillis(some) / HOUR) })
)
const afterAwait = (f) => async () => {
  await turn()
  return f()
}

describe("across await", () => {
  it("a nested call has the deadline and the priority", async () => {
    const inner = policyOf(Timeout.make(9 * HOUR))
    const read = () => inner.execute(afterAwait(() => [hoursLeft(), PromisePolicy.current().priority]))
    expect(await policyOf(Timeout.make(2 * HOUR)).execute(afterAwait(read), { priority: "low" })).toEqual([2, "low"])
    expect(await read()).toEqual([9, "normal"])
  })

  it("a deadline is enforced without a Timeout", async () => {
    expect(await rejection(policyOf().execute(never, { deadline: 5 }))).toBeInstanceOf(Errors.TimedOut)
  })

  it("unrepeatable work keeps an enclosing policy from retrying", async () => {
    let runs = 0
    const write = () => policyOf().execute(() => Promise.reject((runs++, transient())), { repeatable: false })
    await rejection(policyOf(retry()).execute(afterAwait(write)))
    expect(runs).toBe(1)
  })

  it("an attempt that runs on past its timeout can start nothing more", async () => {
    const timedOut = latch()
    const nested = latch()
    const work = () => timedOut.then(() => nested.open(rejection(policyOf().execute(() => "started"))))
    await rejection(policyOf(Timeout.make(50)).execute(work))
    timedOut.open()
    expect(await nested).toBeInstanceOf(Errors.TimedOut)
  })

  it("what a finished call left running is free of its deadline", async () => {
    const ended = latch()
    const background = latch()
    await policyOf(Timeout.make(HOUR)).execute(() => background.open(ended.then(hoursLeft)))
    ended.open()
    expect(await background).toBe(Infinity)
  })

  it("a call that waited behind another keeps its own context, and the user's own storage", async () => {
    const storage = new AsyncLocalStorage()
    const policy = policyOf(ConcurrencyLimit.make({ limit: 1, queue: 10 }))
    const read = afterAwait(() => [hoursLeft(), storage.getStore()])
    const calls = [1, 2, 3].map((n) => storage.run(n, () => policy.execute(read, { deadline: n * HOUR })))
    expect(await Promise.all(calls)).toEqual([1, 2, 3].map((n) => [n, n]))
  })
})

describe("the user's own AsyncLocalStorage", () => {
  const storage = new AsyncLocalStorage()
  const callers = ["a", "b", "c"]

  it("is the caller's in classify and while, after a queue, a backoff and a hedge", async () => {
    const seen = []
    const note = (caller) => void seen.push([caller, storage.getStore()])
    const retrying = Retry.make({ times: 1, backoff: Backoff.fixed(1), budget: false, while: (e) => note(e.caller) })
    const policy = policyOf(retrying, Hedge.make({ after: 1 }), ConcurrencyLimit.make({ limit: 2, queue: 10 }))
    const call = (caller) => {
      const work = async () => {
        note(caller)
        await turn()
        throw Object.assign(transient(), { caller })
      }
      return rejection(policy.execute(work, { classify: () => note(caller) }))
    }
    await Promise.all(callers.map((caller) => storage.run(caller, call, caller)))
    expect(seen.length).toBeGreaterThanOrEqual(15)
    expect(seen.filter(([caller, store]) => caller !== store)).toEqual([])
  })

  it("is the caller's in calls that waited for the layer", async () => {
    const policy = PromisePolicy.make(retry(), { layer: Layer.effectDiscard(Effect.promise(turn)) })
    const calls = callers.map((caller) => storage.run(caller, () => policy.execute(() => storage.getStore())))
    expect(await Promise.all(calls)).toEqual(callers)
    await policy.dispose()
  })
})

describe("what work leaves behind", () => {
  /** Starts work that hangs or not, and gives a way to run code in its async context, as a timer of its would. */
  const leftBy = async (run, hangs) => {
    let inside
    await run(() => ((inside = AsyncLocalStorage.snapshot()), hangs ? never() : Promise.resolve())).catch(() => {})
    return inside
  }
  const inPromise = (work) => policyOf(Timeout.make(20)).execute(work, { priority: "low" })
  const inEffect = (work) =>
    Effect.flatMap(Timeout.make(20), (timeout) => timeout(Effect.promise(work))).pipe(
      Priority.withLevel("low"),
      Effect.scoped,
      Effect.runPromise
    )
  const outcome = (policy) => () => policy.execute(() => PromisePolicy.current().priority).catch(({ _tag }) => _tag)

  it.each([
    ["a promise", inPromise],
    ["an Effect", inEffect]
  ])("is stopped by the deadline that cut %s for a second, and then no longer", async (_, run) => {
    const call = outcome(policyOf())
    const [cut, ended] = [await leftBy(run, true), await leftBy(run, false)]
    expect(await cut(call)).toBe("TimedOut")
    expect(ended(hoursLeft)).toBe(Infinity)
    await vi.waitUntil(async () => (await cut(call)) === "low", { timeout: 20_000, interval: 100 })
    expect(cut(PromisePolicy.current)).toEqual({ remainingMillis: Infinity, priority: "low", signal: undefined })
    expect(await cut(() => Effect.runPromise(hoursLeftInEffect))).toBe(Infinity)
  })
})

describe("between Effect and promises", () => {
  it("Effect's context reaches a call that is made after an await, and does not stay behind", async () => {
    const policy = policyOf()
    const read = () => policy.execute(() => [hoursLeft(), PromisePolicy.current().priority])
    for (const work of [read, afterAwait(read)]) {
      const effect = Effect.promise(work).pipe(Deadline.set(3 * HOUR), Priority.withLevel("high"))
      expect(await Effect.runPromise(effect)).toEqual([3, "high"])
      expect(await read()).toEqual([Infinity, "normal"])
    }
  })

  it("the unrepeatable mark goes out of a promise into Effect, and out of Effect into a promise", async () => {
    let runs = 0
    const fail = () => Promise.reject((runs++, transient()))
    const retrying = await Effect.runPromise(Effect.scoped(retry()))
    const attempt = (work) => Effect.tryPromise({ try: work, catch: (error) => error })
    const policy = policyOf(retry())
    await Effect.runPromiseExit(retrying(attempt(afterAwait(() => policy.execute(fail, { repeatable: false })))))
    expect(runs).toBe(1)
    await rejection(
      policy.execute(afterAwait(() => Effect.runPromise(retrying.run(attempt(fail), { repeatable: false }))))
    )
    expect(runs).toBe(2)
  })

  it("fibers that wake each other keep their own contexts, and one that has none gets none", async () => {
    const policy = policyOf()
    const semaphore = Effect.unsafeMakeSemaphore(1)
    const both = semaphore.withPermits(1)(Effect.all([Effect.promise(afterAwait(hoursLeft)), hoursLeftInEffect]))
    const hours = [1, Infinity, 2, 3, Infinity, 4]
    const calls = hours.map((n, index) => {
      if (n === Infinity) return Effect.runPromise(both)
      if (index % 2 === 1) return Effect.runPromise(Deadline.set(both, n * HOUR))
      return policy.execute(() => Effect.runPromise(both), { deadline: n * HOUR })
    })
    expect(await Promise.all(calls)).toEqual(hours.map((n) => [n, n]))
  })

  it("a runtime that was built in one call does not carry that call into others", async () => {
    const policy = policyOf()
    const runtime = ManagedRuntime.make(Layer.empty)
    const read = () => runtime.runPromise(Effect.all([hoursLeftInEffect, Priority.current]))
    const [built, done] = [latch(), latch()]
    const first = policy.execute(
      () =>
        read()
          .then(built.open)
          .then(() => done),
      { deadline: HOUR, priority: "low" }
    )
    expect(await built).toEqual([1, "low"])
    expect(await policy.execute(afterAwait(read), { deadline: 2 * HOUR })).toEqual([2, "normal"])
    expect(await read()).toEqual([Infinity, "normal"])
    done.open()
    await first
  })

  it("Deadline.clear frees a promise too", async () => {
    const work = () => Effect.runPromise(Deadline.clear(Effect.promise(afterAwait(hoursLeft))))
    expect(await policyOf(Timeout.make(HOUR)).execute(work)).toBe(Infinity)
  })
})

describe("Deadline.set", () => {
  it("starts or shortens a deadline, and never lengthens one", async () => {
    const under = (outer, inner) => hoursLeftInEffect.pipe(Deadline.set(inner), Deadline.set(outer), Effect.runSync)
    expect([under(Infinity, "2 hours"), under("5 hours", "2 hours"), under("1 hour", "2 hours")]).toEqual([2, 2, 1])
    expect(Effect.runSync(Effect.zipRight(Deadline.set(Effect.void, 0), hoursLeftInEffect))).toBe(Infinity)
  })

  it("is enforced by a Timeout inside it", async () => {
    const timed = Effect.flatMap(Timeout.make("1 hour"), (timeout) => timeout(Effect.never))
    const error = await Effect.runPromise(timed.pipe(Deadline.set(5), Effect.flip, Effect.scoped))
    expect(error).toMatchObject({ _tag: "TimedOut", limit: "inherited" })
  })

  it.each([-1, NaN, "5s"])("refuses %s", (duration) => {
    expect(() => Effect.runSync(Deadline.set(Effect.void, duration))).toThrow(/Deadline\.set.*duration/)
  })
})
