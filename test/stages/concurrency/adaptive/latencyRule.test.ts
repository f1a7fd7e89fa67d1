import { describe, expect, it } from "@effect/vitest"
import { LatencyRule } from "../../../../src/stages/concurrency/adaptive/latencyRule.js"
import { AdaptiveLimitSource } from "../../../../src/stages/concurrency/adaptive/adaptiveLimit.js"
import { adaptiveSettingsOf } from "../../../../src/stages/concurrency/adaptive/options.js"
import { RecentLatency, Round } from "../../../../src/stages/concurrency/adaptive/round.js"
import { isMuchSlower, queueingShare } from "../../../../src/stages/concurrency/adaptive/sample.js"
import { UsualErrors } from "../../../../src/stages/concurrency/adaptive/usualErrors.js"

const DAY = 86_400_000

/** Fills the limit at once, again and again, with calls that take `millis`. It returns the time at the end. */
const fill = (rule, from, times, millis, ending = "good", each = (_now) => {}) => {
  for (let now = from; now < from + times * millis; now += millis) {
    each(now)
    const load = rule.enforced
    for (const report of Array.from({ length: load }, () => rule.started(now, load))) report(now + millis, ending)
  }
  return from + times * millis
}
const settled = (from = 0) => {
  const rule = new LatencyRule(20, { minLimit: 2, maxLimit: 20 })
  return { rule, now: fill(rule, from, 10, 100) }
}

describe("the latency rule", () => {
  it("probes at the same times of day, whenever its process started", () => {
    const probes = (from, day) => {
      const { now, rule } = settled(day + from)
      const times = []
      fill(rule, now, (20_000 - from) / 100, 100, "good", (at) => rule.enforced < 20 && times.push(at - day))
      return times.filter((at) => at > 5000)
    }
    expect(probes(0, 0).length).toBeGreaterThan(3)
    expect(probes(1700, 3 * DAY)).toEqual(probes(0, 0))
  })

  it("is not moved by calls that are not to be timed, or by callers that leave early", () => {
    const { now, rule } = settled()
    fill(rule, fill(rule, now, 5, 5000, "untimed"), 5, 50, "ignored")
    expect([rule.limit, rule.typicalMillis]).toEqual([20, 101])
  })

  it("falls when callers wait for longer than calls take, and none is answered", () => {
    const { now, rule } = settled()
    fill(rule, now, 20, 500, "ignored")
    expect([rule.limit, rule.typicalMillis]).toEqual([2, 101])
  })

  it("does not take a quick failure for the fastest call", () => {
    const recent = new RecentLatency()
    recent.add(100)
    const round = new Round(recent)
    for (const [millis, ending] of [
      [1, "bad"],
      [100, "good"],
      [300, "bad"]
    ]) {
      round.join(0, 1)
      round.record(0, millis, ending)
    }
    expect(round.sample(300)).toMatchObject({ count: 2, fastestMillis: 101, meanMillis: 201 })
  })
})

describe("samples", () => {
  const mix = { load: 10, count: 100, fastestMillis: 5, meanMillis: 55, variance: 7, noise: 0.2 }

  it("show a queue when every call is delayed, and none when more calls are slow", () => {
    expect(queueingShare({ ...mix, fastestMillis: 60, meanMillis: 110, variance: 2 }, mix)).toBeCloseTo(0.5, 1)
    const slowerMix = { ...mix, meanMillis: 300, variance: 0.65 }
    expect(queueingShare(slowerMix, mix)).toBeLessThan(0.1)
    expect(isMuchSlower(slowerMix, mix)).toBe(false)
  })

  it("show no queue when a round merely lacks a rare quick call", () => {
    const usual = { ...mix, meanMillis: 480, variance: 0.5, noise: 0.05 }
    expect(queueingShare({ ...usual, fastestMillis: 400 }, usual)).toBeLessThan(0.15)
  })
})

describe("the usual errors", () => {
  it("are exceeded only beyond chance, and are never most calls", () => {
    const usual = new UsualErrors()
    usual.learn({ errorRate: 0.2, results: 100 })
    expect([10, 200].map((results) => usual.isExceededBy({ errorRate: 0.5, results }))).toEqual([false, true])
    usual.learn({ errorRate: 1, results: 10_000 })
    expect(usual.isExceededBy({ errorRate: 0.9, results: 100 })).toBe(true)
  })
})

describe("the regulator", () => {
  const regulatorOf = () => new AdaptiveLimitSource(adaptiveSettingsOf({ maxLimit: 16 }), () => {})

  it.each([
    [{}, 101],
    [{ pausedMillis: 80 }, undefined],
    [{ isPacedByCaller: true }, undefined],
    [{ verdict: "ignore" }, undefined]
  ])("given calls with %j, takes %s for the typical latency", (facts, typicalMillis) => {
    const { isPacedByCaller = false, pausedMillis = 0, verdict = "success" } = facts
    const regulator = regulatorOf()
    let now = 0
    const state = { time: { pausedMillisSince: () => pausedMillis } }
    const call = { now: () => now, verdict: () => verdict, isPacedByCaller, state }
    const reports = Array.from({ length: 16 }, () => regulator.watch(call, 16))
    now = 100
    for (const report of reports) report()
    expect(regulator.rule.typicalMillis).toBe(typicalMillis)
  })

  it("shortens the default queue only while a backlog has lasted 5 seconds", () => {
    const regulator = regulatorOf()
    const queueAt = (now) => {
      for (let call = 0; call < 10; call++) regulator.started(now, 1)(now + 99, "good")
      return [regulator.places, regulator.standingWaitMillis]
    }
    expect([queueAt(0), queueAt(4000), queueAt(6000)]).toEqual([
      [2016, Infinity],
      [2016, Infinity],
      [48, 1000]
    ])
    regulator.changed({ queued: 0 })
    expect(queueAt(7000)).toEqual([2016, Infinity])
  })
})
