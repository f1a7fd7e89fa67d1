import { expect, it } from "@effect/vitest"
import { Clock, Duration, Effect, Exit, Fiber, Random, Scope } from "effect"
import { RateLimit, Store } from "effect-resilience"
import { Simulation } from "effect-resilience/testing"
import { timeOf } from "../../../src/kernel/time.js"
import { memoryBackend } from "../../../src/store/memory.js"
import { makeStore } from "../../../src/store/service.js"
import { admitted, algorithms } from "../../support/limiter.js"
import { peakUse } from "../../support/promises.js"

/** An instance whose store answers after 2 ms. Once `isKilled`, it sends nothing more. */
const instanceOn = (memory, options) =>
  Effect.gen(function* () {
    const link = { operations: 0, isKilled: false }
    const execute = (request) => {
      if (link.isKilled) return
      link.operations++
      const time = timeOf(request.fiber)
      const settle = (reply) => request.settle(reply)
      time.setTimer(request.fiber, 2, () => memory.execute({ ...request, now: time.now(), settle }))
    }
    const limiter = yield* RateLimit.shared({ name: "api", lease: true, ...options }).pipe(
      Effect.provideServiceEffect(Store.Store, makeStore({ execute }))
    )
    return Object.assign(link, { limiter: limiter as RateLimit.RateLimit })
  })

const simulate = (effect, seed = 1) => Effect.runPromise(Simulation.run(Effect.scoped(effect), { seed }) as any) as any

const LIMIT = 4000
const SECONDS = 3

/** Ten instances, each with half the demand of the one before. Their shares rotate, and the busiest is killed. */
const fleet = (algorithm, lease) =>
  Effect.gen(function* () {
    const memory = memoryBackend()
    const options = { algorithm, limit: LIMIT, burst: LIMIT, per: 1000, lease, onStoreFailure: "reject" }
    const instances = yield* Effect.replicateEffect(instanceOn(memory, options), 10)
    const times: Array<number> = []
    const calls = []
    const record = ({ allowed }) =>
      allowed && Effect.map(Clock.currentTimeNanos, (now) => times.push(Number(now) / 1e6))
    for (let millis = 0; millis < SECONDS * 1000; millis++) {
      const busiest = Math.floor(millis / 370)
      if (millis === 1050) instances[busiest].isKilled = true
      for (let count = yield* Random.nextIntBetween(0, 13); count > 0; count--) {
        const alive = instances.filter(({ isKilled }) => !isKilled)
        const { limiter } = alive[(busiest + Math.floor(-Math.log2(1 - (yield* Random.next)))) % alive.length]
        calls.push(yield* Effect.fork(Effect.tap(limiter.take(), (decision) => record(decision) || Effect.void)))
      }
      yield* Effect.sleep(1)
    }
    yield* Fiber.awaitAll(calls)
    return { times, operations: instances.reduce((sum, { operations }) => sum + operations, 0) }
  })

it.each(algorithms)("a fleet that leases keeps the promise of %s, and admits 95% of it", async (algorithm) => {
  const [leased, plain] = [await simulate(fleet(algorithm, true)), await simulate(fleet(algorithm, false))]
  expect(peakUse(algorithm, LIMIT, 1000, leased.times)).toBeLessThanOrEqual(LIMIT + 1e-6)
  expect(leased.times.length).toBeGreaterThan(0.95 * Math.max(plain.times.length, LIMIT * SECONDS))
  expect(leased.operations).toBeLessThan(plain.operations)
})

const hourly = (algorithm) => ({ algorithm, limit: 2000, burst: 2000, per: "30 days", storeTimeout: 10 })

it.each(algorithms)("%s gets back what a lease leaves, when it ends and when its store closes", (algorithm) =>
  simulate(
    Effect.gen(function* () {
      const memory = memoryBackend()
      const scope = yield* Scope.make()
      const holder = yield* Scope.extend(instanceOn(memory, hourly(algorithm)), scope)
      const { limiter } = yield* instanceOn(memory, { ...hourly(algorithm), lease: false })
      const used = Effect.map(limiter.take({ cost: 0 }), ({ remaining }) => 2000 - remaining)
      for (const [round, end] of [Effect.sleep(300), Scope.close(scope, Exit.void)].entries()) {
        expect(yield* admitted(holder.limiter, 500)).toBe(500)
        expect(yield* used).toBeGreaterThan(500 * (round + 1))
        yield* end
        expect(yield* used).toBe(500 * (round + 1))
      }
      expect(holder.operations).toBeLessThan(100)
    })
  )
)

it("settles a leased call, and stops at a block: its own at once, another's within a lease", () =>
  simulate(
    Effect.gen(function* () {
      const memory = memoryBackend()
      const options = { ...hourly("sliding-log"), unit: "tokens" }
      const [a, b] = yield* Effect.replicateEffect(instanceOn(memory, options), 2)
      const request = { costs: { tokens: 4 } }
      yield* Effect.replicateEffect(a.limiter.run(RateLimit.settle({ costs: { tokens: 1 } }), request), 100)
      yield* Effect.sleep(300)
      expect((yield* b.limiter.take({ cost: 0 })).remaining).toBe(1900)
      for (const { limiter } of [a, b]) yield* admitted(limiter, 50, request)
      yield* a.limiter.block({ duration: Duration.hours(1) })
      expect(yield* admitted(a.limiter, 5, request)).toBe(0)
      yield* Effect.sleep(250)
      expect(yield* admitted(b.limiter, 5, request)).toBe(0)
    })
  ))
