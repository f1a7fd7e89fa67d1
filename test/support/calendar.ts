/** Calendar quotas against a model that keeps a count for each name that Luxon gives a period. */
import { expect } from "@effect/vitest"
import { Effect } from "effect"
import { RateLimit } from "effect-resilience"
import fc from "fast-check"
import { DateTime } from "luxon"
import { plain } from "./limiter.js"

const NAME_FORMATS = { day: "yyyy-MM-dd", week: "kkkk-WW", month: "yyyy-MM" }
const HOUR = 3_600_000

/** Days on which a zone skipped or repeated its midnight, moved by half an hour or a day, or ended a February. */
const AWKWARD = [
  ["America/Santiago", "2027-09-05"],
  ["America/Santiago", "2027-04-04"],
  ["America/Havana", "2027-03-14"],
  ["America/Havana", "2026-11-01"],
  ["America/Asuncion", "2017-10-01"],
  ["Asia/Beirut", "2027-03-28"],
  ["Africa/Cairo", "2027-04-30"],
  ["Atlantic/Azores", "2027-10-31"],
  ["Asia/Tehran", "2021-03-22"],
  ["Australia/Lord_Howe", "2027-10-03"],
  ["Pacific/Apia", "2011-12-31"],
  ["Pacific/Chatham", "2028-02-29"],
  ["Europe/London", "2100-02-28"]
]

const anywhere = fc.tuple(
  fc.constantFrom(...Intl.supportedValuesOf("timeZone")),
  fc.integer({ min: 2012, max: 2037 }).chain((year) => fc.integer({ min: 10, max: 12 }).map((m) => `${year}-${m}-01`))
)

const timeline = fc.record({
  place: fc.oneof(fc.constantFrom(...AWKWARD), anywhere),
  every: fc.constantFrom("day", "day", "week", "month"),
  steps: fc.array(
    fc.record({
      move: fc.oneof(fc.nat(2), fc.nat(9 * HOUR), fc.constantFrom(0, "to the last instant", "to the next period")),
      key: fc.constantFrom("a", "a", "b", "c"),
      cost: fc.constantFrom(1, 2, 3),
      settled: fc.option(fc.nat(4), { freq: 2 }),
      limit: fc.constantFrom(4, 4, 4, 2, 6)
    }),
    { minLength: 20, maxLength: 20 }
  )
})

const play = ({ every, place, steps }, open, seen) =>
  Effect.gen(function* () {
    const [timeZone, date] = place
    const nameOf = (millis) => DateTime.fromMillis(millis, { zone: timeZone }).toFormat(NAME_FORMATS[every])
    const limiterAt = yield* open
    const spent = new Map()
    let now = Date.parse(date) - 40 * HOUR
    let end = now
    for (const { cost, key, limit, move, settled } of steps) {
      now = typeof move === "number" ? now + move : Math.max(now, move === "to the next period" ? end : end - 1)
      const limiter = yield* limiterAt(now, { algorithm: "calendar", limit, every, timeZone })
      const id = `${key} ${nameOf(now)}`
      const fits = cost <= limit - (spent.get(id) ?? 0)
      const work = settled === null ? Effect.void : RateLimit.settle({ cost: settled })
      expect(yield* Effect.isSuccess(limiter.run(work, { key, cost })), `${timeZone} ${id}`).toBe(fits)
      if (fits) spent.set(id, (spent.get(id) ?? 0) + (settled ?? cost))
      seen[fits ? "allowed" : "refused"]++

      const { remaining, resetAfter } = plain(yield* limiter.take({ key, cost: 0 }))
      expect(remaining, `${timeZone} ${id}`).toBe(Math.max(0, limit - (spent.get(id) ?? 0)))
      if (remaining === limit) continue
      end = now + resetAfter
      expect([nameOf(end - 1), nameOf(end) > nameOf(now)], `${timeZone} ${id}`).toEqual([nameOf(now), true])
    }
  })

/**
 * Plays random timelines. `open` starts one, and yields a function that sets the clock and gives the limiter, which by
 * then has the given options. `around` wraps each timeline.
 */
export const expectCalendar = (count: number, open, around = (effect) => effect) =>
  Effect.gen(function* () {
    const seen = { allowed: 0, refused: 0 }
    for (const each of fc.sample(timeline, { seed: 25, numRuns: count })) yield* around(play(each, open, seen))
    expect(Math.min(seen.allowed, seen.refused)).toBeGreaterThan(2 * count)
  })
