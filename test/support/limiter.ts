/** What every rate limiter promises on `TestClock`, wherever its state is kept. */
import { describe, expect, it } from "@effect/vitest"
import { Clock, Duration, Effect, Fiber, TestClock } from "effect"
import { Policy, Timeout } from "effect-resilience"
import { algorithms } from "../../src/stages/rate-limit/algorithms/meter.js"

export { algorithms }

export const plain = ({ allowed, remaining, resetAfter, retryAfter }) => ({
  allowed,
  remaining,
  retryAfter: Duration.toMillis(retryAfter),
  resetAfter: Duration.toMillis(resetAfter)
})

/** How many of so many takes in a row are allowed. */
export const admitted = (limiter, count, request?) =>
  Effect.map(
    Effect.replicateEffect(limiter.take(request), count),
    (decisions) => decisions.filter(({ allowed }) => allowed).length
  )

/** Starts a call, whose result is the time at which it ran, or its refusal. */
export const start = (policy, call?) =>
  policy.run(Clock.currentTimeMillis, call).pipe(
    Effect.catchTag("RateLimited", ({ retryAfter }) =>
      Effect.map(Clock.currentTimeMillis, (refusedAt) => ({ refusedAt, retryAfter: Duration.toMillis(retryAfter) }))
    ),
    Effect.fork,
    Effect.zipLeft(Effect.yieldNow())
  )

/** These need no control of the clock, so they hold against a real server too. */
export const describeCounting = (title, make, test = it.effect) =>
  describe(`${title}, counting`, () => {
    // A window this long does not end during a test.
    const per = Duration.days(36_500)
    const bursting = (algorithm, limit) => make({ algorithm, limit, burst: limit, per })

    test.each(algorithms)("%s counts down to its limit, for each key apart", (algorithm) =>
      Effect.gen(function* () {
        const limiter = yield* bursting(algorithm, 3)
        const decisions = yield* Effect.replicateEffect(limiter.take({ key: "a" }), 4)
        expect(decisions.map(({ allowed, remaining }) => allowed && remaining)).toEqual([2, 1, 0, false])
        for (const key of ["b", "", undefined]) expect(yield* admitted(limiter, 4, { key })).toBe(3)
      })
    )

    test.each(algorithms)("%s spends nothing on a refusal, and gains nothing from a bad cost", (algorithm) =>
      Effect.gen(function* () {
        const limiter = yield* bursting(algorithm, 10)
        yield* limiter.take({ cost: 8 })
        expect(yield* limiter.take({ cost: 5 })).toMatchObject({ allowed: false, remaining: 2 })
        for (const cost of [-5, NaN, Infinity, -Infinity, 11]) {
          const decision = plain(yield* limiter.take({ cost }))
          expect(decision).toMatchObject({ allowed: false, remaining: 2, retryAfter: Infinity })
          expect((yield* Effect.flip(limiter.run(Effect.void, { cost }))).message).toContain("can never fit")
        }
        expect(yield* admitted(limiter, 5)).toBe(2)
        expect(yield* limiter.take({ cost: 0 })).toMatchObject({ allowed: true, remaining: 0 })
      })
    )

    test.each(algorithms)("%s fits thirty costs of 0.1 into a limit of 3", (algorithm) =>
      Effect.gen(function* () {
        expect(yield* admitted(yield* bursting(algorithm, 3), 40, { cost: 0.1 })).toBe(30)
      })
    )

    test("serves all keys together with perKey: false", () =>
      Effect.gen(function* () {
        const limiter = yield* make({ limit: 2, per, perKey: false })
        yield* limiter.run(Effect.void, { key: "a" })
        expect(yield* admitted(limiter, 3, { key: "b" })).toBe(1)
      }))

    test("keeps any two keys apart", () =>
      Effect.gen(function* () {
        const limiter = yield* make({ limit: 1, per })
        const long = "x".repeat(100_000)
        const keys = ["{a}", "{}", "a:b", "a%3Ab", "a b\r\n", "\0", "é", "\ud800", "\ud801", "\ufffd", "__proto__"]
        for (const key of [...keys, `${long}1`, `${long}2`]) expect(yield* admitted(limiter, 2, { key })).toBe(1)
      }))

    test("charges several limits all or nothing, and tells the transport how each stands", () =>
      Effect.gen(function* () {
        const limits = [
          { limit: 10, per },
          { algorithm: "sliding-log", limit: 4, per },
          { limit: 7, per }
        ]
        const limiter = yield* make({ limits })
        const quotas = []
        const transport = { onQuota: ({ limit, remaining }) => quotas.push(`${remaining}/${limit}`) }
        yield* limiter.run(Effect.void, { cost: 3, transport })
        yield* Effect.flip(limiter.run(Effect.void, { cost: 3, transport }))
        yield* limiter.run(Effect.void, { transport })
        expect(quotas.join(" ")).toBe("7/10 1/4 4/7 7/10 1/4 4/7 6/10 0/4 3/7")
      }))
  })

export const describeLimiter = (title, make) => {
  describeCounting(title, make)
  describe(`${title}, over time`, () => {
    it.effect.each([
      ["token-bucket", 250, 1000],
      ["leaky-bucket", 1000, 1000],
      ["fixed-window", 600, 600],
      ["sliding-window", 850, 1600],
      ["sliding-log", 1000, 1000]
    ])("says when a cost fits and when all is back: %j", ([algorithm, retryAfter, resetAfter]) =>
      Effect.gen(function* () {
        const limiter = yield* make({ algorithm, limit: 4, per: "1 second" })
        yield* TestClock.adjust(400)
        yield* limiter.take({ cost: 4 })
        expect(plain(yield* limiter.take())).toEqual({ allowed: false, remaining: 0, retryAfter, resetAfter })
      })
    )

    it.effect.each([
      ["token-bucket", [0, 250, 150]],
      ["leaky-bucket", [0, 250, 150]],
      ["fixed-window", [0, 600, 500]],
      ["sliding-window", [0, 1600, 834]],
      ["sliding-log", [0, 1000, 900]]
    ])("tells the transport when the next whole unit comes: %j", ([algorithm, expected]) =>
      Effect.gen(function* () {
        const limiter = yield* make({ algorithm, limit: 4, burst: 4, per: "1 second" })
        const waits = []
        const transport = { onQuota: ({ moreAfterMillis }) => waits.push(moreAfterMillis) }
        yield* TestClock.adjust(400)
        for (const cost of [0, 1]) yield* limiter.run(Effect.void, { cost, transport })
        yield* TestClock.adjust(100)
        yield* limiter.run(Effect.void, { cost: 2, transport })
        expect(waits).toEqual(expected)
      })
    )

    const rates = [
      [5, Duration.days(365)],
      [7, 1000],
      [900, 1000],
      [1_000_000, 1000]
    ]
    it.effect.each(algorithms.flatMap((algorithm) => rates.map((rate) => [algorithm, ...rate])))(
      "refuses until retryAfter and admits at it: %j",
      ([algorithm, limit, per]) =>
        Effect.gen(function* () {
          const limiter = yield* make({ algorithm, limit, per })
          yield* limiter.take({ cost: limit })
          const cost = Math.ceil(limit * 0.7)
          for (let round = 0; round < 3; round++) {
            const { retryAfter } = plain(yield* limiter.take({ cost }))
            yield* TestClock.adjust(retryAfter - 1)
            expect(plain(yield* limiter.take({ cost }))).toMatchObject({ allowed: false, retryAfter: 1 })
            yield* TestClock.adjust(1)
            expect((yield* limiter.take({ cost })).allowed).toBe(true)
          }
        })
    )

    it.effect("refills a million a second exactly, and never past the burst", () =>
      Effect.gen(function* () {
        const limiter = yield* make({ limit: 1_000_000, per: "1 second", burst: 1500 })
        expect(yield* admitted(limiter, 2000)).toBe(1500)
        yield* TestClock.adjust(1)
        expect(yield* admitted(limiter, 2000)).toBe(1000)
        yield* TestClock.adjust("1 hour")
        expect(yield* admitted(limiter, 2000)).toBe(1500)
      })
    )
  })
}

export const describeWaiting = (title, make) =>
  describe(`${title}, waiting`, () => {
    const startAll = (policy, count) => Effect.replicateEffect(start(policy), count)
    const results = (calls) => Effect.zipRight(TestClock.adjust("1 minute"), Fiber.joinAll(calls))

    it.effect("paces a leaky bucket evenly by default, without drift", () =>
      Effect.gen(function* () {
        const limiter = yield* make({ algorithm: "leaky-bucket", limit: 3, per: "1 second" })
        expect(yield* results(yield* startAll(limiter, 7))).toEqual([0, 334, 667, 1000, 1334, 1667, 2000])
      })
    )

    it.effect("keeps a pace that is finer than a timer", () =>
      Effect.gen(function* () {
        const limiter = yield* make({ algorithm: "leaky-bucket", limit: 700_000, per: "1 second" })
        expect((yield* results(yield* startAll(limiter, 2101))).slice(-702, -699)).toEqual([2, 2, 3])
      })
    )

    it.effect("serves in order of arrival, so neither a light call nor take overtakes a heavy one", () =>
      Effect.gen(function* () {
        const limiter = yield* make({ limit: 5, per: 5000, maxWait: "1 minute" })
        yield* limiter.take({ cost: 3 })
        const calls = [yield* start(limiter, { cost: 5 }), yield* start(limiter), yield* start(limiter, { key: "b" })]
        expect(plain(yield* limiter.take())).toEqual({
          allowed: false,
          remaining: 0,
          retryAfter: 5000,
          resetAfter: 9000
        })
        expect(yield* results(calls)).toEqual([3000, 4000, 0])
      })
    )

    it.effect("waits for the slowest of several limits, and keeps to both", () =>
      Effect.gen(function* () {
        const limits = [
          { algorithm: "leaky-bucket", limit: 10, per: 1000 },
          { limit: 2, per: 5000 }
        ]
        const limiter = yield* make({ algorithm: "fixed-window", limits })
        expect(yield* results(yield* startAll(limiter, 5))).toEqual([0, 100, 5000, 5100, 10_000])
      })
    )

    it.effect("refuses at once a turn past maxWait, or past the queue's length", () =>
      Effect.gen(function* () {
        for (const bound of [{ maxWait: 2000 }, { maxWait: "1 hour", queue: 2 }]) {
          const from = yield* Clock.currentTimeMillis
          const calls = yield* startAll(yield* make({ limit: 1, per: 1000, ...bound }), 4)
          expect(yield* results(calls)).toEqual([from, from + 1000, from + 2000, { refusedAt: from, retryAfter: 3000 }])
        }
      })
    )

    it.effect("refuses at once a turn at or past the deadline", () =>
      Effect.gen(function* () {
        const policy = yield* Policy.make([Timeout.make(2000), make({ limit: 1, per: 1000, maxWait: "1 hour" })])
        expect(yield* results(yield* startAll(policy, 3))).toEqual([0, 1000, { refusedAt: 0, retryAfter: 2000 }])
      })
    )

    it.effect("refuses a call that may not wait", () =>
      Effect.gen(function* () {
        const shed = Policy.stage({ name: "shed", run: (next, call) => next(call.withoutWaiting()) })
        const policy = yield* Policy.make([Effect.succeed(shed), make({ limit: 1, per: 1000, maxWait: "1 hour" })])
        expect(yield* results(yield* startAll(policy, 2))).toEqual([0, { refusedAt: 0, retryAfter: 1000 }])
      })
    )

    it.effect.each(algorithms.flatMap((algorithm) => [1, 2, 3].map((leaver) => [algorithm, leaver])))(
      "gives an interrupted caller's place to those behind it: %j",
      ([algorithm, leaver]) =>
        Effect.gen(function* () {
          const step = algorithm === "sliding-window" ? 2000 : 1000
          const limiter = yield* make({ algorithm, limit: 1, per: 1000, maxWait: 3 * step })
          const calls = yield* startAll(limiter, 5)
          expect(yield* Fiber.join(calls.pop())).toMatchObject({ refusedAt: 0 })
          yield* Fiber.interrupt(calls.splice(leaver, 1)[0])
          calls.push(yield* start(limiter))
          expect(yield* results(calls)).toEqual([0, step, 2 * step, 3 * step])
        })
    )

    it.effect.each(algorithms)("%s is as it was once every waiter has left", (algorithm) =>
      Effect.gen(function* () {
        const limiter = yield* make({ algorithm, limit: 2, per: 1000, maxWait: Infinity })
        yield* limiter.take({ cost: 2 })
        const before = plain(yield* limiter.take())
        yield* Fiber.interruptAll(yield* startAll(limiter, 500))
        expect(plain(yield* limiter.take())).toEqual(before)
        expect((yield* limiter.snapshot).stages[0].state.queued).toBe(0)
      })
    )
  })
