import { describe, expect, it } from "@effect/vitest"
import { Effect, Fiber, Layer, Stream, TestClock } from "effect"
import { Policy, RateLimit, Store } from "effect-resilience"
import { prepareChange } from "../../../src/kernel/reconfigure.js"
import { admitted, plain, start } from "../../support/limiter.js"
import { defectOf } from "../../support/timeline.js"

const at = (date) => TestClock.setTime(Date.parse(date))
const monthly = (limit, more?) => ({ algorithm: "calendar", limit, every: "month", ...more }) as const
const left = (limiter, key?) => Effect.map(limiter.take({ key, cost: 0 }), ({ remaining }: any) => remaining)
const refusalsOf = (policy) => Stream.filter(policy.events, ({ _tag }: any) => _tag === "Refused")

describe.each([
  ["RateLimit.make", RateLimit.make],
  [
    "RateLimit.shared",
    (options) =>
      Effect.flatMap(Layer.build(Store.layerMemory), (store) =>
        Effect.provide(RateLimit.shared({ name: "quota", ...options }), store)
      )
  ]
])("a calendar quota in %s", (_, make: any) => {
  it.scoped.each([
    ["a leap February", "month", undefined, "2028-02-01T00:00Z", "2028-03-01T00:00Z"],
    ["a short February", "month", "Asia/Tokyo", "2027-02-01T00:00+09:00", "2027-03-01T00:00+09:00"],
    ["December", "month", "Pacific/Kiritimati", "2027-12-01T00:00+14:00", "2028-01-01T00:00+14:00"],
    ["a day of 23 hours", "day", "America/New_York", "2027-03-14T00:00-05:00", "2027-03-15T00:00-04:00"],
    ["a day of 25 hours", "day", "Europe/Berlin", "2027-10-31T00:00+02:00", "2027-11-01T00:00+01:00"],
    ["a day without a midnight", "day", "America/Sao_Paulo", "2018-11-04T01:00-02:00", "2018-11-05T00:00-02:00"],
    ["a day with two midnights", "day", "America/Havana", "2023-11-05T00:00-04:00", "2023-11-06T00:00-05:00"],
    ["the day before a skipped one", "day", "Pacific/Apia", "2011-12-29T00:00-10:00", "2011-12-31T00:00+14:00"],
    ["a week across the new year", "week", "Asia/Kathmandu", "2026-12-28T00:00+05:45", "2027-01-04T00:00+05:45"]
  ])("lasts exactly through %s", ([, every, timeZone, from, to]) =>
    Effect.gen(function* () {
      yield* TestClock.setTime(Date.parse(from) - 1)
      const limiter = yield* make({ algorithm: "calendar", limit: 3, every, timeZone })
      expect(yield* admitted(limiter, 4)).toBe(3)
      yield* at(from)
      expect(yield* admitted(limiter, 4)).toBe(3)
      const length = Date.parse(to) - Date.parse(from)
      expect(plain(yield* limiter.take())).toMatchObject({ allowed: false, retryAfter: length, resetAfter: length })
      yield* TestClock.setTime(Date.parse(to) - 1)
      expect(yield* admitted(limiter, 1)).toBe(0)
      yield* at(to)
      expect(yield* admitted(limiter, 4)).toBe(3)
    })
  )

  it.scoped("takes its algorithm from the kind of period, in a list and in a plan", () =>
    Effect.gen(function* () {
      const limits = [
        { limit: 2, per: "1 second" },
        { limit: 3, every: "day" }
      ]
      const mixed = yield* make({ algorithm: "sliding-log", limits })
      const daily = yield* make({ limit: 1, every: "day", forKey: () => limits[0] })
      const round = Effect.all([admitted(mixed, 9), admitted(daily, 9), admitted(daily, 9, { key: "a" })])
      expect(yield* round).toEqual([2, 1, 2])
      yield* TestClock.adjust("1 hour")
      expect(yield* round).toEqual([1, 0, 2])
    })
  )

  it.scoped("refuses nothing in shadow, and reports what it would have", () =>
    Effect.gen(function* () {
      const policy = yield* Policy.make([Policy.shadow(make(monthly(2)))])
      const events = yield* Effect.fork(Stream.runCollect(Stream.take(refusalsOf(policy), 1)))
      yield* TestClock.adjust(1)
      expect(yield* Effect.replicateEffect(policy(Effect.succeed("ran")), 3)).toEqual(["ran", "ran", "ran"])
      expect([...(yield* Fiber.join(events))]).toMatchObject([{ error: "RateLimited", shadow: true }])
    })
  )

  it.scoped("gives each key its own zone, and keeps what was spent through changes of plan", () =>
    Effect.gen(function* () {
      yield* at("2027-05-31T12:00Z")
      const plans = { tokyo: monthly(10, { timeZone: "Asia/Tokyo" }), lima: monthly(10, { timeZone: "America/Lima" }) }
      const limiter = yield* make(monthly(1, { forKey: (key) => plans[key] }))
      for (const key of ["tokyo", "lima"]) yield* limiter.take({ key, cost: 8 })
      yield* at("2027-05-31T16:00Z")
      expect([yield* left(limiter, "tokyo"), yield* left(limiter, "lima")]).toEqual([10, 2])
      for (const [limit, remaining] of [
        [5, 0],
        [20, 12]
      ]) {
        plans.lima = monthly(limit, { timeZone: "America/Lima" })
        expect(yield* left(limiter, "lima")).toBe(remaining)
      }
    })
  )

  it.scoped("settles a charge in the period that paid it", () =>
    Effect.gen(function* () {
      yield* at("2027-05-31T23:59:59Z")
      const limiter = yield* make(monthly(100))
      yield* limiter.run(RateLimit.settle({ cost: 10 }), { cost: 50 })
      expect(yield* left(limiter)).toBe(90)
      const slow = yield* Effect.fork(limiter.run(Effect.delay(RateLimit.settle({ cost: 0 }), 5000), { cost: 50 }))
      yield* TestClock.adjust(2000)
      yield* limiter.take({ cost: 30 })
      yield* TestClock.adjust(3000)
      yield* Fiber.join(slow)
      expect(yield* left(limiter)).toBe(70)
    })
  )

  it.scoped("lets calls wait for the next day, beside a limit of another kind", () =>
    Effect.gen(function* () {
      yield* at("2027-05-31T23:59:58Z")
      const limits = [monthly(2, { every: "day" }), { limit: 1, per: "1 second" }]
      const limiter = yield* make({ limits, maxWait: "10 seconds" })
      yield* limiter.take()
      const calls = yield* Effect.replicateEffect(start(limiter), 4)
      yield* TestClock.adjust(10_000)
      const midnight = Date.parse("2027-06-01T00:00Z")
      const [first, second, third, fourth] = yield* Fiber.joinAll(calls)
      expect([first, second, third]).toEqual([midnight - 1000, midnight, midnight + 1000])
      expect(fourth).toMatchObject({ retryAfter: 86_402_000 })
    })
  )

  it.scoped("keeps what was spent through reloads, and when the clock steps back", () =>
    Effect.gen(function* () {
      yield* at("2027-06-01T00:30Z")
      const limiter = yield* make(monthly(10))
      yield* limiter.take({ cost: 8 })
      for (const options of [monthly(5), { limit: 5, per: "1 second" }, monthly(10, { timeZone: "Europe/Paris" })]) {
        prepareChange(limiter, { ...options, ...(make !== RateLimit.make && { name: "quota" }) })()
      }
      prepareChange(limiter, { ...monthly(10), ...(make !== RateLimit.make && { name: "quota" }) })()
      yield* at("2027-05-31T23:30Z")
      expect(yield* left(limiter)).toBe(2)
      yield* at("2027-06-01T00:30Z")
      expect(yield* left(limiter)).toBe(2)
    })
  )
})

describe("a calendar quota in a full table of keys", () => {
  const flood = (limiter, name) =>
    Effect.forEach(
      Array.from({ length: 300 }, (_, index) => `${name}${index}`),
      (key) => Effect.replicateEffect(limiter.take({ key }), 3)
    )

  it.effect("is not forgotten, takes nothing from new keys, and ends with its month", () =>
    Effect.gen(function* () {
      yield* at("2027-05-10T00:00Z")
      const limiter = yield* RateLimit.make(monthly(10, { maxKeys: 5 }))
      const [spent, long, wiped] = ["spent", "long".repeat(50), "wiped"]
      for (const key of [spent, wiped]) yield* limiter.take({ key, cost: 10 })
      yield* limiter.take({ key: long, cost: 4 })
      const decisions = yield* flood(limiter, "a")
      expect(new Set(decisions.map((three) => three[2].remaining))).toEqual(new Set([7]))
      yield* limiter.reset({ key: wiped })
      yield* limiter.take({ key: long })
      yield* flood(limiter, "b")
      expect(yield* Effect.forEach([spent, long, wiped], (key) => left(limiter, key))).toEqual([0, 5, 10])
      yield* at("2027-06-01T00:00Z")
      expect(yield* left(limiter, spent)).toBe(10)
    })
  )

  it.effect("is not forgotten when its key comes back under other limits, unless it is reset", () =>
    Effect.gen(function* () {
      let plan = monthly(10)
      const limiter = yield* RateLimit.make({ limit: 5, per: "1 second", maxKeys: 5, forKey: () => plan })
      for (const key of ["spent", "wiped"]) yield* limiter.take({ key, cost: 8 })
      yield* flood(limiter, "a")
      plan = undefined
      yield* limiter.take({ key: "spent" })
      yield* limiter.reset({ key: "wiped" })
      plan = monthly(10)
      expect([yield* left(limiter, "spent"), yield* left(limiter, "wiped")]).toEqual([2, 10])
    })
  )
})

it.effect.each([
  [monthly(1, { timeZone: "Europe/Pariss" }), /timeZone.*known time zone.*Europe\/Pariss/],
  [monthly(1, { per: "1 day" }), /per must be left out with "calendar"/],
  [{ algorithm: "calendar", limit: 1 }, /every must be one of "day", "week", "month"/],
  [{ algorithm: "fixed-window", limit: 1, every: "day" }, /every must be left out unless the algorithm is "calendar"/],
  [{ limit: 1 }, /per must be a finite duration/]
])("refuses %j", ([options, message]: any) =>
  Effect.map(defectOf(RateLimit.make(options)), (defect) => expect(String(defect)).toMatch(message))
)
