import { Clock, Duration, Effect, Fiber, Stream } from "effect"
import { Auto, LoadShed, Policy, Priority } from "effect-resilience"
import { describe, expect, it } from "vitest"
import { prepareChange } from "../../../src/kernel/reconfigure.js"
import {
  answer,
  callEvery,
  dependency,
  down,
  outcomeOf,
  resultsOf,
  simulate,
  stateOf,
  withMovingClock
} from "../../support/auto/timeline.js"

const timeout = 4000
const downUntil = (until: number) => dependency((now) => (now < until ? down : answer))

/** Fails enough calls for the next ones to be held back. */
const findOutage = (auto: Policy.Policy<unknown>, key?: string) =>
  callEvery(1, 4, () => auto.run(down, { key, repeatable: false })).pipe(
    Effect.zipRight(callEvery(600, 3, () => auto.run(down, { key, repeatable: false }))),
    Effect.zipRight(Effect.ignore(auto.run(down, { key, repeatable: false })))
  )

describe("Auto", () => {
  it("gets every call through a short outage, and reports the breaker and the waiting", () =>
    simulate(function* () {
      const auto = yield* Auto.make({ timeout, repeatable: true })
      const events: Array<string> = []
      yield* Effect.fork(Stream.runForEach(auto.events, (e: any) => Effect.sync(() => events.push(e.to ?? e._tag))))
      const during = yield* Effect.fork(Effect.delay(stateOf(auto, "auto"), 2500))
      const { sent, work } = downUntil(3000)
      expect(new Set(resultsOf(yield* callEvery(20, 200, () => auto(work))))).toEqual(new Set(["ok"]))
      expect(sent.filter((at) => at < 3000).length).toBeLessThan(30)
      expect((yield* Fiber.join(during)).queued).toBeGreaterThan(100)
      expect(events.filter((event) => event === "open" || event === "closed")).toEqual(["open", "closed"])
      expect(events).toContain("Queued")
      expect(yield* stateOf(auto, "auto")).toMatchObject({ state: "closed", inFlight: 0, queued: 0 })
    }))

  it("keeps trying a lone call until just before its deadline", () =>
    simulate(function* () {
      const auto = yield* Auto.make({ timeout })
      yield* auto(answer)
      expect((yield* outcomeOf(auto(downUntil(3000).work))).result).toBe("ok")
    }))

  it("scatters the retries of instances that fail together", () =>
    simulate(function* () {
      const { sent, work } = downUntil(2000)
      yield* callEvery(0, 50, () => Effect.flatMap(Auto.make({ timeout }), (auto) => auto(work)))
      const later = sent.filter((at) => at > 200)
      expect(Math.max(...later.map((at) => later.filter((other) => Math.abs(other - at) < 10).length))).toBeLessThan(15)
    }))

  it("gives calls that always fail their own error, and delays no other call", () =>
    simulate(function* () {
      const auto = yield* Auto.make({ timeout })
      const outcomes = yield* callEvery(20, 200, (index) => auto(index % 10 === 9 ? down : answer))
      expect(outcomes.filter(({ result }: any) => result === "Down")).toHaveLength(20)
      expect(outcomes.filter(({ result, took }: any) => result === "ok" && took === 50)).toHaveLength(180)
    }))

  const toldToWait = (retryAfter: number) => Effect.fail({ _tag: "Quota", transient: true, retryAfter })

  it("loses no call to one early retryAfter", () =>
    simulate(function* () {
      const auto = yield* Auto.make({ timeout })
      const { work } = dependency((_, attempt) => (attempt === 1 ? toldToWait(2000) : answer))
      expect(new Set(resultsOf(yield* callEvery(50, 200, () => auto(work))))).toEqual(new Set(["ok"]))
    }))

  it("holds other calls only briefly for one long retryAfter, and its own call in full", () =>
    simulate(function* () {
      const auto = yield* Auto.make({ timeout: "30 seconds" })
      const { work } = dependency((_, attempt) => (attempt === 20 ? toldToWait(10_000) : answer))
      const took = (yield* callEvery(200, 100, () => auto(work))).map((outcome) => outcome.took)
      expect(took.splice(19, 1)[0]).toBeGreaterThanOrEqual(10_000)
      expect(Math.max(...took)).toBeGreaterThan(1500)
      expect(Math.max(...took)).toBeLessThan(2500)
    }))

  it("loses no other call when one in twenty is told to wait at any load, on a clock that moves between readings", () =>
    simulate(function* () {
      const outcomes = yield* withMovingClock(
        Effect.flatMap(Auto.make({ timeout }), (auto) =>
          callEvery(50, 800, (index) => auto.run(index % 20 === 10 ? toldToWait(2000) : answer, { repeatable: false }))
        )
      )
      expect(resultsOf(outcomes).filter((result) => result === "ok")).toHaveLength(760)
    }))

  it("keeps away when every call is told to wait for long, and says for how long", () =>
    simulate(function* () {
      const auto = yield* Auto.make({ timeout })
      const { sent, work } = dependency((now) => toldToWait(60_000 - now))
      yield* callEvery(50, 600, () => auto(work))
      expect(sent.length).toBeLessThan(50)
      const error = yield* Effect.flip(auto(work))
      expect(error._tag).toBe("Overloaded")
      expect(Duration.toMillis(error.retryAfter) + (yield* Clock.currentTimeMillis)).toBeCloseTo(60_000, -1)
    }))

  it("refuses the calls that wait when it is forced open, and sends them when it is forced closed", () =>
    simulate(function* () {
      for (const [lever, result] of [
        ["forceOpen", "BreakerOpen"],
        ["forceClosed", "ok"]
      ]) {
        const auto = yield* Auto.make({ timeout })
        yield* Effect.ignore(auto.run(toldToWait(1500), { repeatable: false }))
        yield* Effect.fork(Effect.delay(auto[lever], 100))
        const outcomes = yield* callEvery(0, 5, () => auto(Effect.void))
        expect(outcomes).toEqual(Array(5).fill(expect.objectContaining({ result, took: 100 })))
        expect(yield* stateOf(auto, "auto")).toMatchObject({ forced: true, inFlight: 0, queued: 0 })
      }
    }))

  it("takes the calls that wait for its rate limit by key in turn", () =>
    simulate(function* () {
      const auto = yield* Auto.make({ timeout, rateLimit: { limit: 1, per: 100, perKey: false } })
      const outcomes = yield* callEvery(0, 21, (index) => auto.run(Effect.void, { key: index < 20 ? "busy" : "quiet" }))
      expect(outcomes[20].took).toBeLessThanOrEqual(200)
    }))

  it("runs unrepeatable work once, whether it fails or hangs", () =>
    simulate(function* () {
      const auto = yield* Auto.make({ timeout })
      const once = dependency((_, attempt) => (attempt === 1 ? down : Effect.never))
      const outcomes = yield* callEvery(20, 50, (index) =>
        index === 10 || index === 20 ? auto(auto.run(once.work, { repeatable: false })) : auto(answer)
      )
      expect([outcomes[10].result, outcomes[20].result]).toEqual(["Down", "TimedOut"])
      expect(once.sent).toHaveLength(2)
    }))

  it("does not multiply the retries of a policy inside it", () =>
    simulate(function* () {
      const [outer, inner] = yield* Effect.replicateEffect(Auto.make({ timeout }), 2)
      const doomed = dependency(() => down)
      yield* callEvery(20, 50, (index) => outer(inner(index === 10 ? doomed.work : answer)))
      expect(doomed.sent.length).toBeLessThanOrEqual(5)
    }))

  it("bounds its waiters, and makes room for a more important call", () =>
    simulate(function* () {
      const auto = yield* Auto.make({ timeout, maxWaiting: 2 })
      yield* findOutage(auto)
      const outcomes = yield* callEvery(1, 4, (index) =>
        Priority.withLevel(auto(answer), index === 3 ? "critical" : "normal")
      )
      expect(resultsOf(outcomes)).toEqual(["ok", "Overloaded", "Overloaded", "ok"])
    }))

  it("refuses instead of waiting under LoadShed", () =>
    simulate(function* () {
      const auto = yield* Auto.make({ timeout })
      const shedding = yield* Policy.make([LoadShed.make(), Effect.succeed(auto)])
      yield* findOutage(auto)
      expect(yield* outcomeOf(shedding(answer))).toMatchObject({ result: "BreakerOpen", took: 0 })
    }))

  it("keeps keys apart, and lets no key take every place", () =>
    simulate(function* () {
      const auto = yield* Auto.make({ timeout, perKey: true, maxWaiting: 4 })
      yield* Effect.all([findOutage(auto, "a"), findOutage(auto, "b")], { concurrency: 2 })
      const outcomes = yield* callEvery(1, 6, (index) => auto.run(answer, { key: "aaaabc"[index] }))
      expect(resultsOf(outcomes)).toEqual(["ok", "ok", "ok", "Overloaded", "ok", "ok"])
      expect(outcomes[5].took).toBe(50)
    }))

  it("keeps a backlog and its retries to the rate limit", () =>
    simulate(function* () {
      const auto = yield* Auto.make({ timeout, rateLimit: { algorithm: "sliding-log", limit: 10, per: 1000 } })
      const { sent, work } = downUntil(1000)
      const outcomes = yield* callEvery(20, 100, () => auto(work))
      expect(sent.filter((at, index) => (sent[index + 10] ?? Infinity) - at < 999.99)).toEqual([])
      expect(resultsOf(outcomes).filter((result) => result === "ok").length).toBeGreaterThanOrEqual(30)
      expect(resultsOf(outcomes)).toContain("RateLimited")
    }))

  it("keeps its state through a reload, which may add a rate limit", () =>
    simulate(function* () {
      const auto = yield* Auto.make({ timeout })
      yield* findOutage(auto)
      prepareChange(auto, { timeout: 3000, rateLimit: { limit: 1, per: "1 hour" } })!()
      const shedding = yield* Policy.make([LoadShed.make(), Effect.succeed(auto)])
      expect((yield* outcomeOf(shedding(answer))).result).toBe("BreakerOpen")
      yield* Effect.sleep(2000)
      expect(yield* outcomeOf(auto(Effect.never))).toMatchObject({ result: "TimedOut", took: 3000 })
      expect((yield* outcomeOf(auto(answer))).result).toBe("RateLimited")
    }))

  it("learns nothing from callers that leave", () =>
    simulate(function* () {
      const auto = yield* Auto.make({ timeout })
      yield* callEvery(5, 50, () => Effect.timeout(auto(answer), 10))
      expect((yield* callEvery(1, 20, () => auto(answer))).map(({ took }: any) => took)).toEqual(Array(20).fill(50))
    }))

  it("holds a permit while a scoped result is open, and frees the attempt that a retry drops", () =>
    simulate(function* () {
      const auto = yield* Auto.make({ timeout })
      let open = 0
      const { work } = dependency((_, attempt) => (attempt === 1 ? down : answer))
      const held = Effect.acquireRelease(
        Effect.sync(() => open++),
        () => Effect.sync(() => open--)
      )
      const inside = yield* Effect.scoped(
        Effect.map(Effect.zipRight(auto.scoped(Effect.zipRight(held, work)), stateOf(auto, "auto")), (state: any) => [
          open,
          state.inFlight
        ])
      )
      expect(inside).toEqual([1, 1])
      expect([open, (yield* stateOf(auto, "auto")).inFlight]).toEqual([0, 0])
    }))

  it("holds no timer once its calls have ended", async () => {
    const run = simulate(function* () {
      const auto = yield* Auto.make({ timeout })
      const works = [Effect.never, ...Array(10).fill(down)]
      const calls = Effect.forEach(works, (work) => Effect.exit(auto(work)), { concurrency: "unbounded" })
      yield* Effect.ignore(Effect.timeout(calls, 200))
      yield* Effect.async(() => {})
    })
    // Simulated time would have moved on to any timer that was left.
    await expect(run).rejects.toThrow("at 200ms): the program is stuck")
  })

  it("names a bad option", async () => {
    await expect(Effect.runPromise(Auto.make({ timeout: 0 }))).rejects.toThrow("Auto.make: timeout must be")
    await expect(Effect.runPromise(Auto.make({ timeout, rateLimit: { limit: 0, per: 1 } }))).rejects.toThrow(
      "limit must"
    )
  })
})
