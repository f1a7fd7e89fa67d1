/**
 * Failures that look like an outage and are none: a pool's dead connections, and calls that fail by themselves.
 */
import { describe, expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { Auto } from "effect-resilience"
import { seeded } from "../../support/auto/dependency.js"
import { answer, callEvery, dependency, down, outcomeOf, shareOk, simulate } from "../../support/auto/timeline.js"

const timeout = 2000
const reset = Effect.delay(Effect.fail({ code: "ECONNRESET", syscall: "read" }), 1)

describe("Auto", () => {
  it.each([
    [10, 20],
    [10, 500],
    [50, 10],
    [100, 20]
  ])("loses one call for each of %i dead connections, with a call every %i ms", (size, gap) =>
    simulate(function* () {
      const auto = yield* Auto.make({ timeout })
      let dead = size
      const { work } = dependency((now) => (now > 1000 && dead-- > 0 ? reset : Effect.sleep(10)))
      const outcomes = yield* callEvery(gap, Math.max(40, 8000 / gap), () => auto(work))
      expect(outcomes.filter(({ result }) => result !== "ok")).toHaveLength(size)
    })
  )

  it("still spares a dependency that goes on resetting every connection", () =>
    simulate(function* () {
      const auto = yield* Auto.make({ timeout })
      const { sent, work } = dependency((now) => (now < 1000 ? answer : reset))
      yield* callEvery(10, 1500, () => auto(work))
      expect(sent.filter((at) => at > 7000).length).toBeLessThan(60)
    }))

  it("stops retrying queries that always meet their statement timeout", () =>
    simulate(function* () {
      const auto = yield* Auto.make({ timeout, repeatable: true, resend: false })
      const doomed = dependency(() => Effect.delay(Effect.fail({ code: "57014", severity: "ERROR" }), 500))
      yield* callEvery(10, 1000, (index) => auto(index % 10 === 0 ? doomed.work : Effect.sleep(5)))
      expect(doomed.sent.length).toBeLessThan(120)
    }))

  it("goes on retrying slow failures while retries succeed", () =>
    simulate(function* () {
      const [auto, random] = [yield* Auto.make({ timeout: 4000, repeatable: true }), seeded(3)]
      const { work } = dependency(() => (random() < 0.3 ? Effect.delay(down, 500) : answer))
      expect(shareOk(yield* callEvery(20, 1000, () => auto(work)))).toBeGreaterThan(0.98)
    }))

  it("serves other calls at once behind a burst of writes that always fail", () =>
    simulate(function* () {
      const auto = yield* Auto.make({ timeout: 1000 })
      const write = auto(Effect.delay(Effect.fail({ status: 503 }), 2))
      const bad = callEvery(2000, 5, () => callEvery(0, 100, () => write))
      const good = callEvery(250, 50, () => auto(answer))
      const [outcomes] = yield* Effect.all([good, Effect.delay(bad, 2100)], { concurrency: 2 })
      expect(shareOk(outcomes)).toBe(1)
    }))

  it.each([10, 50, 500])(
    "serves the rest of each minute's batch of %i workers, whose first host asks for a minute",
    (concurrency) =>
      simulate(function* () {
        const auto = yield* Auto.make({ timeout: 5000 })
        const limited = Effect.delay(Effect.fail({ status: 429, headers: { "retry-after": "60" } }), 20)
        const item = (index) => outcomeOf(auto(index < 50 ? limited : Effect.sleep(300)))
        const batch = Effect.zipLeft(Effect.forEach(Array(500).keys(), item, { concurrency }), Effect.sleep(40_000))
        const outcomes = yield* Effect.replicateEffect(batch, 3)
        expect(shareOk(outcomes.flatMap((run) => run.slice(50)))).toBeGreaterThan(0.97)
      })
  )

  it("holds other calls only briefly after a burst of calls that always fail", () =>
    simulate(function* () {
      const auto = yield* Auto.make({ timeout, repeatable: true })
      const bad = callEvery(0, 12, () => auto(Effect.delay(down, 5)))
      const good = callEvery(30, 150, () => auto(Effect.sleep(200)))
      const [outcomes] = yield* Effect.all([good, Effect.delay(bad, 2000)], { concurrency: 2 })
      expect(Math.max(...outcomes.map(({ took }) => took))).toBeLessThan(600)
    }))
})
