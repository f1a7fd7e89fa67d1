/** What every rate limiter promises of units, settlements, plans, blocks and priorities, wherever its state is kept. */
import { describe, expect, it } from "@effect/vitest"
import { Clock, Duration, Effect, Fiber, Stream, TestClock } from "effect"
import { Backoff, Policy, Priority, RateLimit, Retry } from "effect-resilience"
import { admitted, algorithms, plain, start } from "./limiter.js"

const per = Duration.days(36_500)
const tokens = (amount) => ({ costs: { tokens: amount } })
const left = (limiter, key?) => Effect.map(limiter.take({ key, cost: 0 }), ({ remaining }) => remaining)
const queued = (limiter, count) =>
  Effect.repeat(Effect.zipRight(Effect.yieldNow(), limiter.snapshot), {
    until: ({ stages }: any) => stages[0].state.queued === count
  })

/** These need no control of the clock, so they hold against a real server too. */
export const describeQuotas = (title, make, test = it.effect, whenQueued = queued) =>
  describe(`${title}, quotas`, () => {
    const rule = (algorithm, limit, more?) => ({ algorithm, limit, burst: limit, per, ...more })
    const metered = (algorithm, more?) => make(rule(algorithm, 100, { unit: "tokens", maxWait: 0, ...more }))

    test.each(algorithms)("%s charges several units all or nothing", (algorithm) =>
      Effect.gen(function* () {
        const limiter = yield* make({ limits: [rule(algorithm, 3), rule(algorithm, 100, { unit: "tokens" })] })
        expect(yield* admitted(limiter, 3, tokens(60))).toBe(1)
        for (const costs of [{ tokens: -1 }, { tokens: NaN }, { tokens: "1" }, { tokens: 101 }, 5, [1]]) {
          expect(plain(yield* limiter.take({ costs })).retryAfter).toBe(Infinity)
        }
        expect(yield* admitted(limiter, 2, tokens(40))).toBe(1)
        expect(yield* admitted(limiter, 2, { costs: { images: 9 } })).toBe(1)
      })
    )

    test.each(["token-bucket", "leaky-bucket"])("%s owes no more than its capacity on a smaller plan", (algorithm) =>
      Effect.gen(function* () {
        const sized = (limit) => ({ algorithm, limit, burst: limit, per: "1 day" })
        let plan = sized(1000)
        const limiter = yield* make({ ...sized(10), forKey: () => plan })
        yield* limiter.take({ key: "a", cost: 900 })
        plan = sized(1)
        expect(plain(yield* limiter.take({ key: "a" })).retryAfter / 86_400_000).toBeCloseTo(1)
        plan = sized(1000)
        expect(yield* left(limiter, "a")).toBe(100)
      })
    )

    test("charges, settles and refunds sixteen limits, each with a unit of its own", () =>
      Effect.gen(function* () {
        const limits = Array.from({ length: 16 }, (_, index) =>
          index < 5
            ? rule(algorithms[index], 10, { unit: `u${index}` })
            : { limit: 10, every: "month", unit: `u${index}` }
        )
        const each = (amount) => ({ costs: Object.fromEntries(limits.map(({ unit }) => [unit, amount])) })
        const limiter = yield* make({ limits })
        yield* limiter.run(RateLimit.settle(each(7)), each(9))
        yield* limiter.refund(each(1))
        expect(yield* admitted(limiter, 5, each(1))).toBe(4)
      }))

    test("a calendar counts, settles and resets", () =>
      Effect.gen(function* () {
        const limiter = yield* make({ algorithm: "calendar", limit: 100, every: "month", timeZone: "Asia/Kathmandu" })
        yield* limiter.run(RateLimit.settle({ cost: 30 }), { key: "a", cost: 80 })
        const { remaining, retryAfter } = plain(yield* limiter.take({ key: "a", cost: 71 }))
        const end = (yield* Clock.currentTimeMillis) + retryAfter + 30_000
        const format = { timeZone: "Asia/Kathmandu", day: "numeric", hour: "numeric", minute: "numeric" } as const
        expect([remaining, new Date(end).toLocaleString("en-US", format).replace(/\s/g, " ")]).toEqual([
          70,
          "1, 12:00 AM"
        ])
        yield* limiter.reset({ key: "a" })
        expect(yield* left(limiter, "a")).toBe(100)
      }))

    test.each(algorithms)("%s replaces an estimate, however often it is settled", (algorithm) =>
      Effect.gen(function* () {
        const limiter = yield* metered(algorithm)
        const settling = (...amounts) => Effect.forEach(amounts, (amount) => RateLimit.settle(tokens(amount)))
        yield* limiter.run(settling(10, 10), tokens(50))
        yield* limiter.run(settling(40, 70, 20), tokens(5))
        yield* limiter.run(settling(7))
        expect(yield* left(limiter)).toBe(63)
        expect((yield* Effect.flip(Effect.sandbox(limiter.run(settling(-1))))).toString()).toContain("costs.tokens")
        yield* limiter.run(settling(500), tokens(1))
        expect(yield* admitted(limiter, 1)).toBe(0)
      })
    )

    test.each(algorithms)("%s refunds up to its capacity, resets and blocks", (algorithm) =>
      Effect.gen(function* () {
        const limiter = yield* make(rule(algorithm, 3))
        const key = "a"
        expect(yield* admitted(limiter, 5, { key })).toBe(3)
        yield* limiter.refund({ key })
        expect(yield* admitted(limiter, 5, { key })).toBe(1)
        yield* limiter.refund({ key, cost: 50 })
        expect(yield* admitted(limiter, 2, { key })).toBe(2)
        yield* limiter.block({ key, duration: "1 hour" })
        yield* limiter.block({ key, duration: 1 })
        yield* limiter.refund({ key })
        expect(plain(yield* limiter.take({ key }))).toMatchObject({ allowed: false, remaining: 0 })
        expect(plain(yield* limiter.take({ key, cost: 0 })).retryAfter).toBeGreaterThan(3_500_000)
        expect(yield* admitted(limiter, 5, { key: "b" })).toBe(3)
        yield* limiter.reset({ key })
        expect(yield* admitted(limiter, 5, { key })).toBe(3)
      })
    )

    test.each(algorithms)("%s credits nothing to an allowance that was reset since", (algorithm) =>
      Effect.gen(function* () {
        const limiter = yield* metered(algorithm)
        const work = Effect.all([limiter.reset(), limiter.take(tokens(80)), RateLimit.settle(tokens(0))])
        yield* limiter.run(work, tokens(50))
        expect(yield* left(limiter)).toBe(20)
      })
    )

    test.each(algorithms)("%s wakes waiters on a refund and on a reset", (algorithm) =>
      Effect.gen(function* () {
        const limiter = yield* metered(algorithm, { maxWait: Infinity })
        const waiters = []
        const work = Effect.gen(function* () {
          for (const amount of [30, 40, 100]) {
            waiters.push(yield* Effect.forkDaemon(limiter.run(Effect.void, tokens(amount))))
            yield* whenQueued(limiter, waiters.length)
          }
          yield* RateLimit.settle(tokens(20))
        })
        yield* limiter.run(work, tokens(100))
        yield* Fiber.joinAll(waiters.slice(0, 2))
        yield* whenQueued(limiter, 1)
        yield* limiter.reset()
        yield* Fiber.join(waiters[2])
        expect(yield* left(limiter)).toBe(0)
      })
    )

    test.each(algorithms)("%s keeps what was spent when a key's plan changes", (algorithm) =>
      Effect.gen(function* () {
        const plans = { pro: rule(algorithm, 5) } as any
        const limiter = yield* make({ ...rule(algorithm, 2), forKey: (key) => plans[key] })
        expect([yield* admitted(limiter, 9, { key: "pro" }), yield* admitted(limiter, 9, { key: "a" })]).toEqual([5, 2])
        plans.a = [rule(algorithm, 7)]
        expect(yield* admitted(limiter, 9, { key: "a" })).toBe(5)
        delete plans.a
        expect(yield* admitted(limiter, 9, { key: "a" })).toBe(0)
        plans.a = { limits: [rule(algorithm, 8)] }
        expect(yield* admitted(limiter, 9, { key: "a" })).toBeLessThanOrEqual(6)
        plans.b = rule(algorithm, 7)
        yield* limiter.block({ key: "b", duration: "1 hour" })
        plans.b = { limit: 9, per: 1000 }
        expect(yield* admitted(limiter, 1, { key: "b" })).toBe(0)
      })
    )

    test.each(["inside", "outside"])("counts what each retried attempt settles, %s Retry", (place) =>
      Effect.gen(function* () {
        const limiter = yield* metered("token-bucket")
        const stages = [Retry.make({ times: 2, backoff: Backoff.fixed(0), budget: false }), Effect.succeed(limiter)]
        const policy = yield* Policy.make((place === "inside" ? stages : stages.toReversed()) as any)
        const work = Effect.zipRight(RateLimit.settle(tokens(7)), Effect.fail({ transient: true }))
        yield* Effect.flip(policy.run(work, tokens(30)))
        expect(yield* left(limiter)).toBe(79)
      })
    )

    test("settles each unit in the innermost policy that limits it, also at a stream's end", () =>
      Effect.gen(function* () {
        const outer = yield* make({ limits: [rule("sliding-log", 200), rule("sliding-log", 100, { unit: "tokens" })] })
        const inner = yield* RateLimit.make(rule("fixed-window", 10))
        const settle = inner(RateLimit.settle({ cost: 4, ...tokens(25) }))
        yield* Stream.runDrain(outer.stream(Stream.ensuring(Stream.range(1, 3, 1), settle), tokens(90)))
        expect([yield* left(outer), yield* left(inner)]).toEqual([75, 6])
        yield* RateLimit.settle({ cost: 1 })
      }))
  })

export const describeQuotasOverTime = (title, make) =>
  describe(`${title}, quotas over time`, () => {
    const results = (calls) => Effect.zipRight(TestClock.adjust("20 seconds"), Fiber.joinAll(calls))
    const startAs = (level, limiter, call?) => start(limiter, call).pipe(Priority.withLevel(level))

    it.effect.each(algorithms)("%s gives no credit for a charge that has already come back", (algorithm) =>
      Effect.gen(function* () {
        const limiter = yield* make({ algorithm, limit: 10, burst: 10, per: 1000 })
        const work = Effect.all([TestClock.adjust(2000), limiter.take({ cost: 9 }), RateLimit.settle({ cost: 0 })])
        yield* limiter.run(work, { cost: 8 })
        expect(yield* left(limiter)).toBe(1)
      })
    )

    it.effect("delays a waiter by an overdraft", () =>
      Effect.gen(function* () {
        const limiter = yield* make({ limit: 10, per: 1000, maxWait: Infinity })
        const work = Effect.zipLeft(
          Effect.tap(Effect.forkDaemon(Effect.flatMap(start(limiter, { cost: 5 }), Fiber.join)), () =>
            queued(limiter, 1)
          ),
          RateLimit.settle({ cost: 30 })
        )
        expect(yield* results([yield* limiter.run(work, { cost: 10 })])).toEqual([2500])
      })
    )

    it.effect.each(algorithms)("%s holds waiters through a block, and refuses those that cannot last", (algorithm) =>
      Effect.gen(function* () {
        const limiter = yield* make({ algorithm, limit: 1, per: 1000, maxWait: 5000 })
        yield* limiter.take()
        const calls = [yield* start(limiter), yield* start(limiter)]
        yield* limiter.block({ duration: 5000 })
        expect(yield* results(calls)).toMatchObject([5000, { refusedAt: 0 }])
      })
    )

    it.effect.each([1, 2])("serves by priority, and refuses a call that is pushed past maxWait (cost %i)", (cost) =>
      Effect.gen(function* () {
        const limiter = yield* make({ limit: 2, per: 2000, maxWait: (2 + cost) * 1000 })
        yield* limiter.take({ cost: 2 })
        const calls = [yield* startAs("low", limiter), yield* startAs("low", limiter), yield* start(limiter)]
        calls.push(yield* startAs("critical", limiter, { cost }))
        expect(yield* results(calls)).toMatchObject([
          (cost + 2) * 1000,
          { refusedAt: 0 },
          (cost + 1) * 1000,
          cost * 1000
        ])
      })
    )

    it.effect("gives the last place in a full queue to the more important call", () =>
      Effect.gen(function* () {
        const limiter = yield* make({ limit: 1, per: 1000, maxWait: Infinity, queue: 2 })
        yield* limiter.take()
        const calls = yield* Effect.forEach(["low", "low", "high", "low"], (level) => startAs(level, limiter))
        expect(yield* results(calls)).toMatchObject([2000, { refusedAt: 0 }, 1000, { refusedAt: 0 }])
      })
    )
  })
