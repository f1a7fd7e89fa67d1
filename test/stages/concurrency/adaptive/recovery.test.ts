/**
 * An adaptive limit before handlers with no bound of their own, which must not be left lower than their load needs.
 */
import { describe, expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { ConcurrencyLimit, Policy, Timeout } from "effect-resilience"
import { callEvery, dependency, down, shareOk, simulate } from "../../../support/auto/timeline.js"
import { randomMillis } from "../../../support/load.js"

const server = Policy.make([Timeout.make("2 seconds"), ConcurrencyLimit.adaptive()])
const handler = (millis) =>
  Effect.flatMap(randomMillis("exponential", 0.3 * millis), (extra) => Effect.sleep(0.7 * millis + extra))

describe("an adaptive limit serves", () => {
  it("a surge after an hour of rare calls", () =>
    simulate(function* () {
      const policy = yield* server
      yield* callEvery(2000, 1800, () => policy(handler(600)))
      expect(shareOk(yield* callEvery(20, 500, () => policy(handler(600))))).toBeGreaterThan(0.9)
    }))

  it("its former load soon after a long outage", () =>
    simulate(function* () {
      const policy = yield* server
      const { work } = dependency((now) => (now > 10_000 && now < 40_000 ? Effect.delay(down, 5) : handler(500)))
      const outcomes = yield* callEvery(25, 2400, () => policy(work))
      expect(shareOk(outcomes.filter(({ at }) => at > 45_000))).toBeGreaterThan(0.95)
    }))

  it("a cold start, though its first calls time out after their wait in its queue", () =>
    simulate(function* () {
      const policy = yield* server
      const outcomes = yield* callEvery(20 / 3, 2400, () => policy(handler(800)))
      expect(shareOk(outcomes.filter(({ at }) => at > 8000))).toBeGreaterThan(0.95)
    }))
})
