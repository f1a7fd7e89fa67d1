import { describe, expect, it } from "@effect/vitest"
import { Duration, Effect } from "effect"
import { ConcurrencyLimit, Policy, Timeout } from "effect-resilience"
import { poissonLoad, summarize } from "../../../support/load.js"
import { playCore } from "../../../support/overload.js"
import { simulated } from "../../../support/queueing.js"
import { shapes } from "../../../support/workloads.js"

/** A backend with room to spare, on which some calls hang from 2 s on. A call takes 20 ms. */
const frozen = (perSecond, hungShare, rest) =>
  playCore({
    workers: 1000,
    meanMillis: 20,
    load: perSecond / 50_000,
    change: { hungShare, atMillis: 2000 },
    fromMillis: 2000,
    toMillis: 2000 + 2_000_000 / perSecond,
    seed: 1,
    ...rest
  })

/** Starts `count` calls that never end, each followed by one that is answered. Yields the permits then in use. */
const hang = (limit, count) =>
  Effect.gen(function* () {
    for (let call = 0; call < count; call++) {
      yield* Effect.fork(Effect.ignore(limit(Effect.never)))
      yield* Effect.sleep(1)
      yield* Effect.ignore(limit(Effect.sleep(10)))
    }
    return (yield* limit.state).inFlight
  })

describe("an adaptive limit before calls that hang", () => {
  const cases = [0.05, 0.5, 0.8].flatMap((share) =>
    [50, 1000].flatMap((perSecond) => [400, 2000, undefined].map((timeoutMillis) => [share, perSecond, timeoutMillis]))
  )
  it.each(cases)(
    "refuses under 1 in 100 when %d of %d a second hang, timeout %s",
    (share, perSecond, timeoutMillis) => {
      for (const shape of shapes) expect(frozen(perSecond, share, { shape, timeoutMillis }).refused).toBeLessThan(0.01)
    }
  )

  it.each([
    ["the timeout is three latencies", { timeoutMillis: 60 }],
    ["callers leave", { timeoutMillis: 400, callersLeave: true }]
  ])("does so when %s", (_, rest) =>
    expect(frozen(500, 0.5, { shape: "constant", ...rest }).refused).toBeLessThan(0.01)
  )

  simulated("serves the healthy route through the whole stage", function* () {
    const policy = yield* Policy.make([Timeout.make(1000), ConcurrencyLimit.adaptive()])
    const isFrozen = (index) => index > 200 && index % 3 > 0
    const results = yield* poissonLoad({ perSecond: 150, forMillis: 6000 }, (index) =>
      policy(isFrozen(index) ? Effect.never : Effect.sleep(20))
    )
    const healthy = results.filter(({ index }) => !isFrozen(index))
    expect(summarize(healthy, 0, 6000).okShare).toBe(1)
  })

  simulated("lets a waiter overtake calls that fill the limit, with no other call to wake it", function* () {
    const limit = yield* ConcurrencyLimit.adaptive({ initialLimit: 2 })
    yield* Effect.replicateEffect(limit(Effect.sleep(10)), 100)
    yield* Effect.sleep(1)
    yield* Effect.replicateEffect(Effect.fork(limit(Effect.never)), yield* limit.limit)
    yield* Effect.sleep(1)
    const [took] = yield* Effect.timed(Effect.replicateEffect(limit(Effect.sleep(10)), 5))
    expect(Duration.toMillis(took)).toBeLessThan(150)
  })

  simulated("counts them against a maxLimit that is given", function* () {
    expect(yield* hang(yield* ConcurrencyLimit.adaptive({ initialLimit: 4, maxLimit: 12 }), 40)).toBe(12)
    expect(yield* hang(yield* ConcurrencyLimit.adaptive({ initialLimit: 4 }), 40)).toBe(40)
  })
})
