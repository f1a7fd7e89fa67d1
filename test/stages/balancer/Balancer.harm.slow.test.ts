/**
 * Fleets in which a balancer could do worse than a random choice.
 */
import { describe, expect } from "@effect/vitest"
import { Clock, Effect, Stream } from "effect"
import { Balancer, Policy, Timeout } from "effect-resilience"
import { simulate } from "../../support/balancer.js"
import { fifoBackend, poissonLoad } from "../../support/load.js"

const down = Effect.delay(Effect.fail({ status: 503 }), 2)
const at = (work) => Effect.flatMap(Clock.currentTimeMillis, work)
const shareOk = (results, fromMillis = 0) => {
  const scored = results.filter(({ startedAt }) => startedAt >= fromMillis)
  return scored.filter(({ outcome }) => outcome === "ok").length / scored.length
}
const pools = (count, workers, meanMillis) =>
  Array.from({ length: count }, () => fifoBackend({ workers, meanMillis, shape: "constant" }).call)

describe.each([1, 2, 3])("on seed %d, a balancer", (seed) => {
  const holds = (name, body) => simulate(name, body, seed)

  for (const [name, from, options] of [
    ["later", 5000, {}],
    ["from the start", 0, {}],
    ["with sticky keys", 5000, { sticky: true }]
  ]) {
    holds(`takes a healed endpoint back early when the other cannot carry the load, ${name}`, function* () {
      const [serve, timeout] = [pools(2, 5, 200), yield* Timeout.make(2000)]
      const balancer = yield* Balancer.make({ endpoints: [0, 1], ...options })
      const work = (index) => at((now) => (index === 0 && now >= from && now < from + 2000 ? down : serve[index]))
      const call = (count) => timeout(balancer.use(work, { key: `user ${count}` }))
      expect(shareOk(yield* poissonLoad({ perSecond: 35, forMillis: 20_000 }, call), from + 2000)).toBeGreaterThan(0.97)
    })
  }

  holds("sends a dead endpoint ever fewer calls while the other is overloaded", function* () {
    const [[serve], timeout] = [pools(1, 45, 200), yield* Timeout.make(60_000)]
    const balancer = yield* Balancer.make({ endpoints: ["dead", "busy"], ejection: { base: "1 hour" } })
    const sent = []
    const work = (name) => at((now) => (name === "dead" ? (sent.push(now), down) : serve))
    yield* poissonLoad({ perSecond: 300, forMillis: 10_000 }, () => timeout(balancer.use(work)))
    expect(sent.filter((now) => now > 1000).length).toSatisfy((count) => count >= 3 && count <= 8)
  })

  for (const [name, options] of [
    ["tier", { tier: (index) => Math.min(1, index) }],
    ["key", { sticky: true }],
    ["weight", { weight: (index) => (index === 0 ? 10 : 1) }]
  ]) {
    holds(`leaves a hung endpoint whatever the ${name}, though every caller leaves early`, function* () {
      const balancer = yield* Balancer.make({ endpoints: [0, 1, 2], ...options })
      const work = (index) => at((now) => (index === 0 && now > 3000 ? Effect.never : Effect.sleep(50)))
      const call = (count) => Effect.timeout(balancer.use(work, { key: `user ${count}` }), 300)
      expect(shareOk(yield* poissonLoad({ perSecond: 10, forMillis: 30_000 }, call), 6000)).toBeGreaterThan(0.95)
    })
  }

  for (const [name, notFound] of [
    ["an error", Effect.fail({ status: 404 })],
    ["a response", Effect.succeed({ status: 404, headers: {} })]
  ]) {
    holds(`is not drawn to an endpoint that answers every call at once with a 404 in ${name}`, function* () {
      const balancer = yield* Balancer.make({ endpoints: ["broken", "well"] })
      let drawn = 0
      const work = (each) => (each === "broken" ? (drawn++, Effect.delay(notFound, 2)) : Effect.sleep(100))
      const { length } = yield* poissonLoad({ perSecond: 20, forMillis: 30_000 }, () => balancer.use(work))
      expect(drawn / length).toBeLessThan(0.15)
    })
  }

  holds("tells a dead endpoint from healthy ones when all answers are 404s", function* () {
    const balancer = yield* Balancer.make({ endpoints: ["dead", "also dead", "well"] })
    let lost = 0
    const work = (name) => (name === "well" ? Effect.delay(Effect.fail({ status: 404 }), 50) : (lost++, down))
    const { length } = yield* poissonLoad({ perSecond: 30, forMillis: 30_000 }, () => balancer.use(work))
    expect(lost / length).toBeLessThan(0.02)
  })

  holds("leaves a dead endpoint ejected where calls always take over half of their time", function* () {
    const [balancer, timeout] = [yield* Balancer.make({ endpoints: [0, 1, 2] }), yield* Timeout.make(2000)]
    const call = () => timeout(balancer.use((index) => (index === 0 ? down : Effect.sleep(1200))))
    expect(shareOk(yield* poissonLoad({ perSecond: 10, forMillis: 90_000 }, call))).toBeGreaterThan(0.99)
  })

  holds("spills a key over before its queue costs calls their deadline", function* () {
    const [serve, timeout] = [pools(3, 2, 700), yield* Timeout.make(2000)]
    const balancer = yield* Balancer.make({ endpoints: [0, 1, 2], sticky: true })
    const call = () => timeout(balancer.use((index) => serve[index], { key: "one" }))
    expect(shareOk(yield* poissonLoad({ perSecond: 5, forMillis: 60_000 }, call))).toBeGreaterThan(0.9)
  })

  /** Opens a stream every 100 ms, and yields how many each endpoint then holds. */
  const streamsHeld = (firstElement, rest = () => Stream.never) =>
    Effect.gen(function* () {
      const [balancer, policy] = [yield* Balancer.make({ endpoints: ["a", "b"] }), yield* Policy.make([])]
      const watch = Stream.flatMap(
        Stream.fromEffect(balancer.use((name) => Effect.as(firstElement(name), name))),
        (name) => Stream.concat(Stream.make(name), rest(name))
      )
      const open = Effect.fork(Effect.ignore(Stream.runDrain(policy.stream(watch))))
      yield* Effect.replicateEffect(Effect.delay(open, 100), 400)
      return (yield* balancer.snapshot).map(({ inFlight }) => inFlight)
    })

  holds("gives an endpoint that holds streams its share again after an ejection", function* () {
    const [a, b] = yield* streamsHeld((name) =>
      at((now) => (name === "a" && now > 2000 && now < 4000 ? down : Effect.sleep(50)))
    )
    expect(Math.abs(a - b)).toBeLessThan(20)
  })

  holds("lets an endpoint whose streams break off hold one at a time when it returns", function* () {
    let broken = 0
    const rest = (name) => (name === "a" ? (broken++, Stream.fromEffect(Effect.delay(down, 2000))) : Stream.never)
    yield* streamsHeld(() => Effect.sleep(50), rest)
    expect(broken).toBeLessThan(30)
  })
})
