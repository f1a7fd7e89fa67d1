/**
 * Work that is not one request and its answer: calls inside calls, results that stay open, and one tenant among many.
 */
import { describe, expect, it } from "@effect/vitest"
import { Clock, Effect, Fiber, Stream } from "effect"
import { Auto, Deadline, LoadShed, Policy } from "effect-resilience"
import { seeded } from "../../support/auto/dependency.js"
import { Quota } from "../../support/auto/quota.js"
import {
  answer,
  callEvery,
  dependency,
  down,
  outcomeOf,
  resultsOf,
  shareOk,
  simulate,
  stateOf
} from "../../support/auto/timeline.js"

const timeout = 2000
const together = (effects) => Effect.all(effects, { concurrency: "unbounded" })

const quotaOf = (size) => {
  const quota = new Quota({ kind: "fixed window", size, window: 1000, countsRefused: false, wait: "unsaid" }, seeded(1))
  const tooMany = Effect.delay(Effect.fail({ status: 429 }), 5)
  return dependency((now) => (quota.take(now) === undefined ? Effect.sleep(30) : tooMany)).work
}

const roomFor = (most) => {
  let running = 0
  const leave = Effect.sync(() => running--)
  return Effect.suspend(() => (running < most ? (running++, Effect.ensuring(Effect.sleep(100), leave)) : down))
}

describe.each([
  ["hangs", Effect.never],
  ["fails", down]
])("after a dependency %s for five timeouts, Auto", (_, fault) => {
  it.each([
    ["wraps one", (auto, work) => auto(auto(work))],
    ["wraps one at two depths", (auto, work) => auto(auto(auto(work)))],
    ["makes one after a request of its own", (auto, work) => auto(Effect.zipRight(work, auto(work)))],
    ["makes several at once", (auto, work) => auto(together([auto(work), auto(work), auto(work)]))]
  ])("recovers if each call %s in the same policy", (_, shape) =>
    simulate(function* () {
      const auto = yield* Auto.make({ timeout })
      const { work } = dependency((now) => (now > 3000 && now < 13_000 ? fault : answer))
      const outcomes = yield* callEvery(100, 200, () => shape(auto, work))
      expect(resultsOf(outcomes)).toContain("BreakerOpen")
      expect(shareOk(outcomes.filter(({ at }) => at > 15_000))).toBe(1)
      expect(yield* stateOf(auto, "auto")).toMatchObject({ inFlight: 0, queued: 0, state: "closed" })
    })
  )

  it.each([20, 100])("recovers if calls come in pairs every %i ms, and one's failure interrupts the other", (gap) =>
    simulate(function* () {
      const auto = yield* Auto.make({ timeout })
      const { sent, work } = dependency((now) => (now > 1000 && now < 11_000 ? fault : answer))
      const outcomes = yield* callEvery(gap, 15_000 / gap, () => together([auto(work), auto(work)]))
      expect(shareOk(outcomes.filter(({ at }) => at > 13_000))).toBe(1)
      expect(sent.filter((at) => at > 5000 && at < 11_000).length).toBeLessThan(6000 / gap)
    })
  )

  it("recovers if every answer is an error that it does not know", () =>
    simulate(function* () {
      const auto = yield* Auto.make({ timeout })
      const notReady = Effect.zipRight(answer, Effect.fail({ _tag: "NotReady" }))
      const { work } = dependency((now) => (now > 3000 && now < 13_000 ? fault : notReady))
      const outcomes = yield* callEvery(100, 200, () => auto(work))
      expect(new Set(resultsOf(outcomes.filter(({ at }) => at > 15_000)))).toEqual(new Set(["NotReady"]))
    }))
})

describe("Auto", () => {
  it("still holds back the later calls of a job that runs in the same policy", () =>
    simulate(function* () {
      const auto = yield* Auto.make({ timeout: 10_000, repeatable: true })
      const { sent, work } = dependency((now) => (now < 3000 ? down : answer))
      const outcomes = yield* auto(callEvery(20, 100, () => auto(work)))
      expect([shareOk(outcomes), sent.filter((at) => at < 3000).length < 40]).toEqual([1, true])
    }))

  it("recovers from an outage as soon beside idle streams as without them", () =>
    simulate(function* () {
      const shareBeside = (streams) =>
        Effect.gen(function* () {
          const [auto, start] = [yield* Auto.make({ timeout }), yield* Clock.currentTimeMillis]
          const idle = auto.stream(Stream.concat(Stream.fromEffect(answer), Stream.never))
          yield* callEvery(10, streams, () => Effect.forkDaemon(Stream.runDrain(idle)))
          yield* Effect.sleep(2000 - 10 * streams)
          const { work } = dependency((now) => (now > start + 5000 && now < start + 8000 ? down : answer))
          return shareOk(yield* callEvery(100, 120, () => auto(work)))
        })
      expect(yield* shareBeside(200)).toBeGreaterThanOrEqual((yield* shareBeside(0)) - 0.02)
    }))

  it("takes no queue from quick calls in turn that alternate with a fan-out of slow ones", () =>
    simulate(function* () {
      const [auto, random] = [yield* Auto.make({ timeout: 60_000 }), seeded(3)]
      const taking = (millis) => outcomeOf(auto(Effect.suspend(() => Effect.sleep(millis * (0.4 + 1.2 * random())))))
      const fanOut = Effect.replicateEffect(taking(18_000), 50, { concurrency: "unbounded" })
      const rounds = yield* Effect.replicateEffect(Effect.zipRight(Effect.replicateEffect(taking(750), 20), fanOut), 15)
      expect(shareOk(rounds.flat())).toBeGreaterThan(0.99)
    }))

  it("comes to fail at once though callers leave while their calls probe", () =>
    simulate(function* () {
      const [auto, random] = [yield* Auto.make({ timeout: 10_000 }), seeded(5)]
      const call = Effect.timeout(Effect.ignore(auto(Effect.delay(Effect.fail({ status: 503 }), 50))), 1900)
      const outcomes = yield* callEvery(100, 900, () => Effect.delay(call, 300 * random()))
      expect(shareOk(outcomes.filter(({ at }) => at > 50_000))).toBe(1)
    }))

  it.each([
    [4000, 1200],
    [1000, 100]
  ])("spends a known quota only on calls that can finish, with %i ms for work of %i", (deadline, millis) =>
    simulate(function* () {
      const auto = yield* Auto.make({ timeout: 4000, rateLimit: { limit: 20, per: "1 second" } })
      const outcomes = yield* callEvery(33, 900, () => Deadline.set(auto(Effect.sleep(millis)), deadline))
      expect(shareOk(outcomes)).toBeGreaterThan(2 / 3)
    })
  )

  it("finishes a batch of uneven calls whose turns under a known quota leave the usual time", () =>
    simulate(function* () {
      const auto = yield* Auto.make({ timeout: 4000, rateLimit: { limit: 20, per: "1 second" } })
      const random = seeded(3)
      const item = () => outcomeOf(auto(Effect.sleep(random() < 0.1 ? 1000 : 200)))
      expect(shareOk(yield* Effect.forEach(Array(600).keys(), item, { concurrency: 64 }))).toBeGreaterThan(0.99)
    }))

  it("lets quick calls wait for a known quota after a few slow ones, or many long ago", () =>
    simulate(function* () {
      for (const [slowCalls, gap] of [
        [2, 0],
        [20, 60_000]
      ]) {
        const auto = yield* Auto.make({ timeout: 4000, rateLimit: { limit: 10, per: "1 second" } })
        yield* Effect.replicateEffect(auto(Effect.sleep(3800)), slowCalls)
        yield* Effect.sleep(gap)
        expect(shareOk(yield* together(Array(30).fill(outcomeOf(auto(answer)))))).toBe(1)
      }
    }))

  it.each([
    ["find no place to wait", () => Auto.make({ timeout, maxWaiting: 100 })],
    ["may not wait", () => Policy.make([LoadShed.make(), Auto.make({ timeout })])]
  ])("sends the calls of a harmless burst that %s", (_, make) =>
    simulate(function* () {
      const auto = yield* make()
      yield* callEvery(100, 50, () => auto(answer))
      expect(shareOk(yield* together(Array(1000).fill(outcomeOf(auto(answer)))))).toBe(1)
    })
  )

  it("refuses no other call under LoadShed for one route's retryAfter", () =>
    simulate(function* () {
      const auto = yield* Policy.make([LoadShed.make(), Auto.make({ timeout })])
      const limited = Effect.fail({ _tag: "Limited", transient: true, retryAfter: 500 })
      const outcomes = yield* callEvery(20, 1000, (index) => auto(index % 50 === 25 ? limited : answer))
      expect(shareOk(outcomes)).toBe(0.98)
    }))

  it("still spares a spent quota under LoadShed", () =>
    simulate(function* () {
      const [auto, quota] = [yield* Policy.make([LoadShed.make(), Auto.make({ timeout })]), quotaOf(50)]
      const { sent, work } = dependency(() => quota)
      expect(shareOk(yield* callEvery(5, 4000, () => auto.run(work, { repeatable: true })))).toBeGreaterThan(0.2)
      expect(sent.length).toBeLessThan(2000)
    }))

  it("takes a few calls that hang in a lull for no queue", () =>
    simulate(function* () {
      const auto = yield* Auto.make({ timeout })
      yield* Effect.replicateEffect(auto(Effect.sleep(500)), 30)
      yield* together(Array(3).fill(outcomeOf(auto(Effect.never))))
      yield* Effect.sleep(500)
      expect(shareOk(yield* together(Array(100).fill(outcomeOf(auto(Effect.sleep(500))))))).toBe(1)
    }))

  it("spreads a burst of slow calls over few rounds under a long timeout", () =>
    simulate(function* () {
      const call = outcomeOf((yield* Auto.make({ timeout: "1 minute" }))(Effect.sleep(3000)))
      yield* Effect.replicateEffect(call, 10)
      const outcomes = yield* together(Array(200).fill(call))
      expect(Math.max(...outcomes.map(({ took }) => took))).toBeLessThanOrEqual(9000)
    }))

  it("keeps a server full that refuses streams beyond a number", () =>
    simulate(function* () {
      const auto = yield* Auto.make({ timeout })
      let open = 0
      const slot = Effect.acquireRelease(
        Effect.sync(() => open++),
        () => Effect.sync(() => open--)
      )
      const elements = Stream.concat(Stream.fromEffect(answer), Stream.fromEffect(Effect.sleep(950)))
      const source = Stream.unwrapScoped(Effect.suspend(() => (open < 10 ? Effect.as(slot, elements) : down)))
      // It has room for half of them.
      expect(shareOk(yield* callEvery(50, 400, () => Stream.runDrain(auto.stream(source))))).toBeGreaterThan(0.47)
    }))

  it("spends one timeout on a lone worker's bad items, and still waits out an outage afterwards", () =>
    simulate(function* () {
      const auto = yield* Auto.make({ timeout: 30_000, repeatable: true })
      const inTurn = (workOf) => Effect.forEach(Array(100).keys(), (item) => outcomeOf(auto(workOf(item))))
      const withBadItems = yield* inTurn((item) => (item % 10 === 5 ? down : answer))
      expect(withBadItems.filter(({ took }) => took > 1000)).toHaveLength(1)

      const healsAt = (yield* Clock.currentTimeMillis) + 10_000
      const { work } = dependency((now) => (now < healsAt ? down : answer))
      expect(shareOk(yield* inTurn(() => work))).toBe(0.97)
    }))

  it.each([
    ["of other keys while every call of a busy key fails", down, { key: "busy" }, { key: "rare" }],
    ["of other keys while every call of a busy key hangs", Effect.never, { key: "busy" }, { key: "rare" }],
    ["that read while every write fails", down, { repeatable: false }, { repeatable: true }]
  ])("serves rare calls %s", (_, fault, busyFacts, rareFacts) =>
    simulate(function* () {
      const auto = yield* Auto.make({ timeout })
      const [, rare] = yield* together([
        callEvery(100, 900, () => auto.run(fault, busyFacts)),
        callEvery(15_000, 6, () => auto.run(answer, rareFacts))
      ])
      expect(rare.map(({ result, took }) => [result, took < 200])).toEqual(Array(6).fill(["ok", true]))
    })
  )

  it("keeps waiting writes back when a read is sent into their outage", () =>
    simulate(function* () {
      const auto = yield* Auto.make({ timeout: 4000 })
      const { sent, work } = dependency((now) => (now < 1500 ? down : answer))
      const read = Effect.delay(Effect.ignore(auto.run(down, { repeatable: true })), 1000)
      yield* together([callEvery(20, 100, () => auto.run(work, { repeatable: false })), read])
      expect(sent.filter((at) => at >= 1000 && at < 1100).length).toBeLessThan(3)
    }))

  it.each([
    ["an outage", down],
    ["a pause", Effect.fail({ status: 429, headers: { "retry-after": "2" } })]
  ])("keeps writes out of %s that only another key has met", (_, fault) =>
    simulate(function* () {
      const auto = yield* Auto.make({ timeout: 10_000 })
      const { work } = dependency((now) => (now < 2000 ? Effect.delay(fault, 5) : answer))
      const reads = yield* Effect.fork(callEvery(0, 10, () => auto.run(work, { repeatable: true })))
      yield* Effect.sleep(100)
      const writes = yield* callEvery(0, 100, () => auto.run(work, { repeatable: false, key: "other" }))
      expect(shareOk(writes)).toBeGreaterThanOrEqual(0.95)
      yield* Fiber.join(reads)
    })
  )

  it("still notices a hang when some calls fail locally with an error that it does not know", () =>
    simulate(function* () {
      const auto = yield* Auto.make({ timeout })
      const { sent, work } = dependency((now) => (now < 2000 ? answer : Effect.never))
      const invalid = Effect.delay(Effect.fail({ _tag: "Invalid" }), 2)
      yield* callEvery(20, 1000, (index) => auto(index % 20 === 7 ? invalid : work))
      expect(sent.filter((at) => at > 6000).length).toBeLessThan(100)
    }))

  it("goes on retrying at light traffic while half of all attempts fail", () =>
    simulate(function* () {
      const auto = yield* Auto.make({ timeout: 4000, repeatable: true })
      const random = seeded(7)
      const { work } = dependency(() => (random() < 0.5 ? Effect.delay(down, 20) : answer))
      // That is what two retries for each call would get.
      expect(shareOk(yield* callEvery(100, 600, () => auto(work)))).toBeGreaterThan(0.875)
    }))

  it("holds nothing back when a few attempts hang among answers that are errors which it does not know", () =>
    simulate(function* () {
      const auto = yield* Auto.make({ timeout })
      const notFound = Effect.zipRight(answer, Effect.fail({ _tag: "NotFound" }))
      const outcomes = yield* callEvery(50, 600, (index) => auto(index % 10 < 3 ? Effect.never : notFound))
      expect(outcomes.filter(({ result, took }) => result === "NotFound" && took === 50)).toHaveLength(420)
    }))

  it.each([
    ["answers 429 beyond 30 a second", () => quotaOf(30), 0.45],
    ["refuses more than three at once", () => roomFor(3), 0.4]
  ])("finishes requests of five calls in turn, 50 calls a second, where the dependency %s", (_, make, least) =>
    simulate(function* () {
      const [auto, work] = [yield* Auto.make({ timeout, repeatable: true }), make()]
      const request = () => Deadline.set(Effect.replicateEffect(auto(work), 5), timeout)
      expect(shareOk(yield* callEvery(100, 300, request))).toBeGreaterThan(least)
    })
  )
})
