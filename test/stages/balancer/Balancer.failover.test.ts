import { describe, expect } from "@effect/vitest"
import { Cause, Effect, Random } from "effect"
import { Backoff, Balancer, Policy, Retry } from "effect-resilience"
import { fed, picks, simulate, statuses } from "../../support/balancer.js"

/** Endpoints named "a1" are in tier 0, "b1" in tier 1 and "c1" in tier 2. */
const tier = (name) => name.charCodeAt(0) - 97

/** A call takes 10 ms, and fails on the endpoints in `down`. */
const fleet = (endpoints, options = {}) =>
  Effect.gen(function* () {
    const balancer = yield* Balancer.make({ endpoints, tier, ...options })
    const down = new Set()
    const visits = []
    const call = balancer.use((name) => {
      visits.push(name)
      return Effect.delay(down.has(name) ? Effect.fail({ transient: true }) : Effect.succeed(name), 10)
    })
    const retry = yield* Policy.make([Retry.make({ times: 2, backoff: Backoff.fixed(1), budget: false })])
    const calls = (count) => Effect.replicateEffect(Effect.delay(retry(call), 90), count)
    return { balancer, call, calls, down, visits }
  })

const tiersOf = (names) => [...new Set(names.map(tier))]
const shareOf = (names, name) => names.filter((each) => each === name).length / names.length

describe("tiers", () => {
  for (const endpoints of [
    ["a1", "b1"],
    ["a1", "a2", "b1"],
    ["a1", "b1", "b2", "c1"]
  ]) {
    simulate(`${endpoints.join(" ")}: calls stay, fail over without loss, and come back`, function* () {
      const { calls, down, visits } = yield* fleet(endpoints)
      expect(tiersOf(yield* calls(30))).toEqual([0])

      for (const name of endpoints) if (tier(name) === 0) down.add(name)
      expect(tiersOf(yield* calls(20))).toEqual([1])
      visits.length = 0
      yield* calls(50)
      expect(tiersOf(visits)).toEqual([1])

      down.clear()
      yield* calls(50)
      expect(tiersOf(yield* calls(30))).toEqual([0])
    })
  }

  simulate("a whole tier is ejected, though it is most of the endpoints", function* () {
    const { balancer, call, down } = yield* fleet(["a1", "a2", "a3", "b1"])
    for (const name of ["a1", "a2", "a3"]) down.add(name)
    yield* Effect.replicateEffect(Effect.ignore(call), 15)
    expect(yield* statuses(balancer)).toEqual({ a1: "ejected", a2: "ejected", a3: "ejected", b1: "ready" })
  })

  simulate("a retry stays in its tier while another endpoint there is well", function* () {
    const { calls, down, visits } = yield* fleet(["a1", "a2", "b1"])
    down.add("a1")
    yield* calls(40)
    expect(tiersOf(visits)).toEqual([0])
  })

  simulate("only the calls that do not fit spill over", function* () {
    const { call } = yield* fleet(["a1", "b1", "c1"], { concurrency: 3 })
    const served = yield* Effect.replicateEffect(call, 7, { concurrency: "unbounded" })
    expect(served).toEqual(["a1", "a1", "a1", "b1", "b1", "b1", "c1"])
    expect(yield* call).toBe("a1")
  })

  simulate("when the last tier fails too, a healed endpoint is found before its ejection ends", function* () {
    const { call, calls, down } = yield* fleet(["a1", "b1"], { ejection: { base: "1 hour" } })
    down.add("a1").add("b1")
    yield* Effect.replicateEffect(Effect.ignore(call), 20)
    down.delete("a1")
    expect(tiersOf(yield* calls(20))).toEqual([0])
  })
})

describe("weights", () => {
  const weights = { big: 6, middle: 3, small: 1 }
  const options = { endpoints: Object.keys(weights), weight: (name) => weights[name] }

  for (const concurrency of [1, 4, 50]) {
    simulate(`share out the calls of ${concurrency} callers`, function* () {
      const balancer = yield* Balancer.make(options)
      const call = balancer.use((name) =>
        Effect.flatMap(Random.nextRange(8, 12), (ms) => Effect.delay(Effect.succeed(name), ms))
      )
      const served = yield* Effect.replicateEffect(call, 1500, { concurrency })
      for (const name of options.endpoints) expect(shareOf(served, name)).toBeCloseTo(weights[name] / 10, 1)
    })
  }

  simulate("give way when the heaviest endpoint is ten times slower", function* () {
    const balancer = yield* Balancer.make(options)
    const call = balancer.use((name) => Effect.delay(Effect.succeed(name), name === "big" ? 100 : 10))
    expect(shareOf(yield* Effect.replicateEffect(call, 600, { concurrency: 4 }), "big")).toBeLessThan(0.1)
  })

  simulate("of 0 mean no calls", function* () {
    const balancer = yield* Balancer.make({ endpoints: [0, 1], weight: (weight) => weight })
    expect(new Set(yield* picks(balancer, 20))).toEqual(new Set([1]))
  })

  simulate("out of range are a defect in a list, and leave one endpoint out of a stream", function* (logs) {
    const cause = yield* Effect.cause(Balancer.make({ endpoints: ["x"], weight: () => NaN }))
    expect(String(Cause.squash(cause))).toMatch(/the weight of x.*a finite number from 0/)

    const { balancer, change } = yield* fed({ weight: (weight) => weight })
    yield* change(Balancer.insert(-1), Balancer.insert(2))
    expect(yield* statuses(balancer)).toEqual({ 2: "ready" })
    expect(logs.join()).toContain("the weight of -1")
  })
})
