/** What every store promises to the limiters that share it. It runs in real time, so that it holds against Redis. */
import { describe, expect, it } from "@effect/vitest"
import { Duration, Effect, Fiber } from "effect"
import { RateLimit } from "effect-resilience"
import { randomUUID } from "node:crypto"
import { admitted, algorithms, describeCounting } from "./limiter.js"

const per = Duration.days(36_500)
const shared = (options) => RateLimit.shared({ storeTimeout: "30 seconds", onStoreFailure: "reject", ...options })

export const describeSharing = (title, layer) => {
  const test = (name, body) => it.live(name, () => Effect.provide(body(), layer()))
  test.each = (cases) => (name, body) => it.live.each(cases)(name, (each) => Effect.provide(body(each), layer()))

  describeCounting(`${title} in real time`, (options) => shared({ name: randomUUID(), ...options }), test)

  describe(`${title}, shared`, () => {
    test.each(algorithms)("%s admits exactly the limit to instances that race", (algorithm) =>
      Effect.gen(function* () {
        const options = { name: randomUUID(), algorithm, limit: 20, burst: 20, per }
        const limiters = yield* Effect.replicateEffect(shared(options), 3)
        const takes = limiters.flatMap((limiter) =>
          Array.from({ length: 60 }, (_, n) => limiter.take({ key: `${n % 2}` }))
        )
        const decisions = yield* Effect.all(takes, { concurrency: "unbounded" })
        expect(decisions.filter(({ allowed }) => allowed)).toHaveLength(40)
      })
    )

    test("keeps limiters apart however their names and keys run together", () =>
      Effect.gen(function* () {
        const id = randomUUID()
        for (const [name, key] of [
          ["a:b", "c"],
          ["a", "b:c"],
          ["a:b:c", undefined],
          ["a:b:c", ""],
          ["a%3ab", "c"]
        ]) {
          expect(yield* admitted(yield* shared({ name: id + name, limit: 1, per }), 2, { key })).toBe(1)
        }
      }))

    test.each(algorithms)("%s counts together across a deploy that changes the limit and adds another", (algorithm) =>
      Effect.gen(function* () {
        const name = randomUUID()
        const old = yield* shared({ name, algorithm, limit: 10, burst: 10, per })
        const limits = [
          { limit: 100, per: Duration.days(1000) },
          { algorithm, limit: 4, burst: 4, per }
        ]
        const next = yield* shared({ name, limits })
        expect(yield* admitted(next, 3)).toBe(3)
        expect(yield* admitted(old, 3)).toBe(3)
        expect(yield* next.take()).toMatchObject({ allowed: false, remaining: 0 })
        expect(yield* admitted(old, 10)).toBe(4)
      })
    )

    test("keeps a limiter of another algorithm or period apart under the same name", () =>
      Effect.gen(function* () {
        const name = randomUUID()
        for (const rule of [...algorithms.map((algorithm) => ({ algorithm, per })), { per: "1000 days" }]) {
          expect(yield* admitted(yield* shared({ name, limit: 2, burst: 2, ...rule }), 3)).toBe(2)
        }
      }))

    test.each(algorithms)("%s admits a refused caller that has waited its retryAfter", (algorithm) =>
      Effect.gen(function* () {
        const limiter = yield* shared({ name: randomUUID(), algorithm, limit: 2, per: 60 })
        const refusal = yield* Effect.repeat(limiter.take(), { until: ({ allowed }) => !allowed, times: 1000 })
        expect(refusal.allowed).toBe(false)
        // The host's timers can wake a millisecond early.
        yield* Effect.sleep(Duration.sum(refusal.retryAfter, 1))
        expect((yield* limiter.take()).allowed).toBe(true)
      })
    )

    test("paces the waiters of two instances as one line", () =>
      Effect.gen(function* () {
        const options = { name: randomUUID(), algorithm: "leaky-bucket", limit: 1, per: 40 }
        const limiters = yield* Effect.replicateEffect(shared(options), 2)
        const from = performance.now()
        const calls = [0, 1, 0, 1, 0, 1].map((index) => limiters[index](Effect.sync(() => performance.now() - from)))
        const times = (yield* Effect.all(calls, { concurrency: "unbounded" })).toSorted((a, b) => a - b)
        times.forEach((time, index) => expect(time).toBeGreaterThanOrEqual(40 * index - 1))
      }))

    test.each(algorithms)("%s takes back the turns of interrupted waiters", (algorithm) =>
      Effect.gen(function* () {
        const options = { name: randomUUID(), algorithm, limit: 1, per: Duration.days(1000), maxWait: Infinity }
        const limiter = yield* shared(options)
        const resetDays = Effect.map(limiter.take({ cost: 0 }), ({ resetAfter }) => Duration.toDays(resetAfter))
        yield* limiter.take()
        const before = yield* resetDays
        const waiters = yield* Effect.replicateEffect(Effect.fork(limiter(Effect.void)), 3)
        yield* Effect.repeat(Effect.delay(limiter.snapshot, 1), {
          until: ({ stages }) => stages[0].state.queued === 3
        }).pipe(Effect.timeout("1 minute"))
        expect(yield* resetDays).toBeGreaterThan(before + 2999)
        yield* Fiber.interruptAll(waiters)
        expect(yield* resetDays).toBeCloseTo(before, 2)
      })
    )
  })
}
