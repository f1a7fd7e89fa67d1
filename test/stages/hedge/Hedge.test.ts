import { describe, expect, it } from "@effect/vitest"
import { Chunk, Deferred, Duration, Effect, Exit, Fiber, FiberRef, Logger, Stream } from "effect"
import { Breaker, Hedge, Policy, Retry, RetryBudget, Timeout } from "effect-resilience"
import { readContext } from "../../../src/kernel/context.js"
import { Simulation } from "effect-resilience/testing"
import { prepareChange } from "../../../src/kernel/reconfigure.js"
import { defectOf } from "../../support/timeline.js"

const test = (name, body) =>
  it.effect(name, () =>
    Simulation.run(Effect.gen(body), { seed: 1 }).pipe(Effect.provide(Logger.remove(Logger.defaultLogger)))
  )

const ok = (millis, value) => Effect.as(Effect.sleep(millis), value)
const bad = (millis, error) => Effect.delay(Effect.fail(error), millis)
/** Work that does the next of these each time that it runs, and then the last again. */
const script = (...attempts) => {
  const work = { runs: 0, effect: Effect.suspend(() => attempts[Math.min(work.runs++, attempts.length - 1)]) }
  return work
}
/** When a call ended, and its value or error. */
const ending = (call) =>
  Effect.map(Effect.timed(Effect.merge(call)), ([took, result]) => [Duration.toMillis(took), result?._tag ?? result])
const stateOf = (hedge) => Effect.map(hedge.snapshot, ({ stages }) => stages[0].state)

describe("Hedge: the race", () => {
  test("does not take a slow origin's calls for late by a quick origin's percentile", function* () {
    const hedge = yield* Hedge.make({ after: { percentile: 0.95 }, budget: false })
    const [quick, slow] = ["quick", "slow"].map((origin) => hedge.with({ transport: { origin } }))
    yield* Effect.replicateEffect(quick(ok(10)), 500)
    const [usual, late] = [script(ok(200)), script(ok(200))]
    yield* Effect.replicateEffect(slow(usual.effect), 5)
    yield* quick(late.effect)
    expect([usual.runs, late.runs]).toEqual([5, 2])
  })

  test("sends nothing more for a call that ends in time, in success or in failure", function* () {
    const hedge = yield* Hedge.make({ after: 100 })
    const work = script(ok(99, "a"), bad(10, "b"))
    expect(yield* ending(hedge(work.effect))).toEqual([99, "a"])
    expect(yield* ending(hedge(work.effect))).toEqual([10, "b"])
    yield* Effect.sleep(1000)
    expect(work.runs).toBe(2)
  })

  test("returns the first success once the loser's finalizers have run", function* () {
    const hedge = yield* Hedge.make({ after: 100 })
    const stuck = Effect.ensuring(Effect.never, Effect.sleep(5))
    expect(yield* ending(hedge(script(stuck, ok(20, "hedge")).effect))).toEqual([125, "hedge"])
    expect(yield* ending(hedge(script(ok(110, "first"), stuck).effect))).toEqual([115, "first"])
  })

  test("waits for the finalizers of an attempt whose very start lets the first one win", function* () {
    const hedge = yield* Hedge.make({ after: 100 })
    const answer = yield* Deferred.make()
    const answering = Effect.ensuring(Effect.zipRight(Deferred.succeed(answer, "first"), Effect.never), Effect.sleep(5))
    expect(yield* ending(hedge(script(Deferred.await(answer), answering).effect))).toEqual([105, "first"])
  })

  test("waits for the other attempt after a failure, and gives the last failure if both fail", function* () {
    const hedge = yield* Hedge.make({ after: 100 })
    expect(yield* ending(hedge(script(ok(300, "first"), bad(1, "hedge")).effect))).toEqual([300, "first"])
    expect(yield* ending(hedge(script(bad(110, "first"), ok(200, "hedge")).effect))).toEqual([300, "hedge"])
    expect(yield* ending(hedge(script(bad(300, "first"), bad(1, "hedge")).effect))).toEqual([300, "first"])
    expect(yield* ending(hedge(script(bad(110, "first"), bad(200, "hedge")).effect))).toEqual([300, "hedge"])
  })

  test("goes by verdicts: an answer wins, and a success classified as a failure does not", function* () {
    const hedge = yield* Hedge.make({ after: 100 })
    const declined = { _tag: "Declined", transient: false }
    expect(yield* ending(hedge(script(Effect.never, bad(1, declined)).effect))).toEqual([101, "Declined"])
    const classify = (exit) => (exit.value === 503 ? "transient" : undefined)
    expect(yield* ending(hedge.run(script(ok(300, 200), ok(1, 503)).effect, { classify }))).toEqual([300, 200])
  })

  test("never lets a local refusal beat a real result, even a later refusal", function* () {
    const [hedge, breaker] = yield* Effect.all([Hedge.make({ after: 100 }), Breaker.make()])
    yield* breaker.forceOpen
    const refused = Effect.delay(breaker(Effect.void), 200)
    expect(yield* ending(hedge(script(bad(150, "real"), refused).effect))).toEqual([300, "real"])
  })

  test("frees each result that the caller does not get, once", function* () {
    const freed = []
    const hedge = yield* Hedge.make({ after: 100 })
    const classify = (exit) => (exit.value >= 500 ? "transient" : undefined)
    const free = (value) => Effect.sync(() => freed.push(value))
    const keepOpen = (value) => readContext(({ call }) => call.keepOpen(value, free(value)))
    const run = (...attempts) => hedge.run(Effect.tap(script(...attempts).effect, keepOpen), { classify })
    expect(yield* run(ok(300, 200), ok(1, 501))).toBe(200)
    expect(yield* run(ok(300, 502), ok(1, 503))).toBe(502)
    yield* Effect.timeoutOption(run(Effect.never, ok(1, 504)), 200)
    expect(freed).toEqual([501, 503, 504])
  })

  test("stops every attempt when the caller leaves, and starts none afterwards", function* () {
    let stopped = 0
    const hedge = yield* Hedge.make({ after: 100, times: 5 })
    const work = script(Effect.onInterrupt(Effect.never, () => Effect.map(Effect.sleep(1), () => stopped++)))
    const fiber = yield* Effect.fork(hedge(work.effect))
    yield* Effect.sleep(250)
    expect(Exit.isInterrupted(yield* Fiber.interrupt(fiber))).toBe(true)
    expect(stopped).toBe(3)
    yield* Effect.sleep(1000)
    expect(work.runs).toBe(3)
  })

  test("ends at the policy's timeout, which is reported once and counts against the dependency", function* () {
    const breaker = yield* Breaker.make({ consecutiveFailures: 1 })
    const policy = yield* Policy.make([Timeout.make(250), Effect.succeed(breaker), Hedge.make({ after: 100 })])
    const events = yield* Effect.fork(Stream.runCollect(Stream.takeUntil(policy.events, (e) => e._tag === "CallEnded")))
    expect(yield* ending(policy(Effect.never))).toEqual([250, "TimedOut"])
    const tags = Chunk.toArray(yield* Fiber.join(events)).map(({ _tag }) => _tag)
    expect(tags).toEqual(["HedgeSent", "TimedOut", "BreakerChanged", "CallEnded"])
  })

  test("does not hold a cancelled loser against the dependency", function* () {
    const breaker = yield* Breaker.make({ failureRate: 0.01, minimumCalls: 1 })
    const policy = yield* Policy.make([Hedge.make({ after: 100 }), Effect.succeed(breaker)])
    yield* policy(script(Effect.never, ok(10)).effect)
    expect(yield* breaker.state).toBe("closed")
  })

  test("gives the caller the winner's fiber refs, and reports the win", function* () {
    const ref = FiberRef.unsafeMake("none")
    const hedge = yield* Hedge.make({ after: 100 })
    const won = yield* Effect.fork(Stream.runHead(Stream.filter(hedge.events, ({ _tag }) => _tag === "HedgeWon")))
    yield* hedge(script(Effect.zipRight(FiberRef.set(ref, "loser"), Effect.never), FiberRef.set(ref, "winner")).effect)
    expect(yield* FiberRef.get(ref)).toBe("winner")
    expect((yield* Effect.flatten(Fiber.join(won))).attempt).toBe(2)
  })
})

describe("Hedge: unrepeatable work", () => {
  test("is never hedged, whether the call or a nested one says so", function* () {
    const [hedge, inner] = yield* Effect.all([Hedge.make({ after: 100 }), Policy.make([])])
    const work = script(ok(500))
    yield* hedge.run(work.effect, { repeatable: false })
    yield* hedge(inner.run(work.effect, { repeatable: false }))
    expect(work.runs).toBe(2)
    yield* hedge.run(inner.run(work.effect, { repeatable: false }), { repeatable: true })
    expect(work.runs).toBe(4)
  })

  test("runs once when two attempts are already on their way to it, and is not retried", function* () {
    const policy = yield* Policy.make([Retry.make({ times: 2 }), Hedge.make({ after: 100 })])
    const inner = yield* Policy.make([])
    for (const secondMillis of [10, 50, 90]) {
      const post = script(bad(500, { _tag: "Lost", transient: true }))
      const read = script(ok(150), ok(secondMillis))
      const [, result] = yield* ending(policy(Effect.zip(read.effect, inner.run(post.effect, { repeatable: false }))))
      expect([result, post.runs, read.runs]).toEqual(["Lost", 1, 2])
    }
  })

  test("may still start in a fiber that the winner left running", function* () {
    const [hedge, inner] = yield* Effect.all([Hedge.make({ after: 100 }), Policy.make([])])
    const later = Effect.forkDaemon(Effect.delay(inner.run(Effect.succeed("sent"), { repeatable: false }), 500))
    expect(yield* Fiber.join(yield* hedge(script(Effect.never, later).effect))).toBe("sent")
  })
})

describe("Hedge: delay and budget", () => {
  test("hedges 5% of calls when all are late, and a few for a quiet caller", function* () {
    for (const [calls, hedges] of [
      [1000, 50],
      [20, 6]
    ]) {
      const hedge = yield* Hedge.make({ after: 10 })
      const work = script(ok(1000))
      yield* Effect.all(Array(calls).fill(hedge(work.effect)), { concurrency: "unbounded" })
      expect(work.runs).toBe(calls + hedges)
    }
  })

  test("hedges a late call as soon as the budget has room again", function* () {
    const hedge = yield* Hedge.make({ after: 100, budget: { ratio: 0.5, minPerSecond: 0 } })
    yield* Effect.fork(Effect.delay(hedge(Effect.void), 250))
    expect(yield* ending(hedge(script(Effect.never, ok(1, "hedge")).effect))).toEqual([301, "hedge"])
  })

  test("waits for enough calls, and then hedges just past the percentile", function* () {
    const hedge = yield* Hedge.make({ after: { percentile: 0.95 } })
    const work = script(ok(50))
    expect((yield* stateOf(hedge)).delayMillis).toBeUndefined()
    yield* Effect.replicateEffect(hedge(work.effect), 100)
    expect(work.runs).toBe(100)
    expect(yield* ending(hedge(script(Effect.never, ok(50, "hedge")).effect))).toEqual([101, "hedge"])
  })

  test("counts cancelled losers in the percentile, and quick failures not", function* () {
    const hedge = yield* Hedge.make({ after: { percentile: 0.9, max: 500 }, budget: false })
    yield* Effect.replicateEffect(hedge(ok(50)), 20)
    yield* Effect.replicateEffect(Effect.ignore(hedge(bad(1, "refused"))), 300)
    expect((yield* stateOf(hedge)).delayMillis).toBe(51)
    for (let call = 0; call < 3; call++) yield* hedge(script(Effect.never, ok(10)).effect)
    expect((yield* stateOf(hedge)).delayMillis).toBe(62)
  })

  test("keeps a spent budget spent through a reload", function* () {
    const hedge = yield* Hedge.make({ after: 10 })
    yield* Effect.replicateEffect(hedge(ok(50)), 4)
    prepareChange(hedge, { after: 20, budget: { minPerSecond: 0.5 } })()
    expect(yield* stateOf(hedge)).toEqual({ delayMillis: 20, budgetLeft: 11 })
  })

  it.effect.each([
    ["after", {}],
    ["after.percentile", { after: { percentile: 95 } }],
    ["after.max", { after: { percentile: 0.9, min: 10, max: 5 } }],
    ["times", { after: 1, times: -1 }],
    ["budget", { after: 1, budget: RetryBudget.make() }],
    ["budget.ratio", { after: 1, budget: { ratio: NaN } }]
  ])("is a defect when built with a bad %s", ([option, options]) =>
    Effect.map(defectOf(Hedge.make(options)), ({ message }) => expect(message).toContain(`Hedge.make: ${option} must`))
  )
})
