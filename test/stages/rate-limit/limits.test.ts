import { describe, expect, it } from "@effect/vitest"
import fc from "fast-check"
import { Limits } from "../../../src/stages/rate-limit/algorithms/limits.js"
import { Line, LineTicket } from "../../../src/stages/rate-limit/line.js"
import { algorithms } from "../../../src/stages/rate-limit/algorithms/meter.js"
import { ruleArbitrary } from "../../support/rules.js"

/** What is in use, times the period so that it stays whole, from the full history of admitted calls. */
const scaledUse = ({ algorithm, limit, perMicros }, history, now) => {
  const sum = (keep) => history.filter(({ at }) => keep(at)).reduce((total, { cost }) => total + cost, 0)
  const start = now - (now % perMicros)
  switch (algorithm) {
    case "fixed-window":
      return perMicros * sum((at) => at >= start)
    case "sliding-log":
      return perMicros * sum((at) => at > now - perMicros)
    case "sliding-window":
      return (
        perMicros * sum((at) => at >= start) +
        (start + perMicros - now) * sum((at) => at < start && at >= start - perMicros)
      )
    default:
      return Math.max(0, ...history.map((from) => perMicros * sum((at) => at >= from.at) - limit * (now - from.at)))
  }
}

const fits = (rules, history, now, cost) =>
  rules.every(
    (rule) =>
      scaledUse(rule, history, now) + Math.min(cost, rule.capacity) * rule.perMicros <= rule.capacity * rule.perMicros
  )

const steps = fc.array(
  fc.record({
    pause: fc.oneof(
      fc.constant(0),
      fc.nat(700),
      fc.nat(40).map((n) => n * 250)
    ),
    cost: fc.integer({ min: 1, max: 5 })
  }),
  { maxLength: 50, size: "max" }
)

describe("the rate algorithms", () => {
  const cases = [
    ...algorithms.map((name) => [name, fc.tuple(ruleArbitrary(fc.constant(name)))]),
    ["several at once", fc.array(ruleArbitrary(), { minLength: 2, maxLength: 3 })]
  ]

  it.each(cases)("%s: decides as a model with the whole history does, to the microsecond", (_, rulesArbitrary) => {
    const property = fc.property(rulesArbitrary, steps, fc.constantFrom(0, 1.7e15), (rules, calls, origin) => {
      const limits = new Limits(rules)
      const history = []
      let now = origin
      const usage = limits.create(now)
      // At today's Unix time, a double is no finer than a quarter of a microsecond.
      const blur = origin === 0 ? 0 : 1
      for (const { cost, pause } of calls.filter((call) => limits.canEverFit(call.cost))) {
        now += pause
        const turn = limits.turnOf(usage, cost, now)
        expect(fits(rules, history, Math.ceil(turn) + blur, cost)).toBe(true)
        if (turn > now) expect(fits(rules, history, Math.ceil(turn) - 1, cost)).toBe(false)
        else {
          limits.charge(usage, now, cost, now)
          history.push({ at: now, cost })
        }
        const left = rules.map((rule) => rule.capacity - Math.ceil(scaledUse(rule, history, now) / rule.perMicros))
        expect(limits.remaining(usage, now)).toBe(Math.max(0, Math.min(...left)))
        const fullAt = Math.max(now, Math.ceil(limits.fullAt(usage)) + blur)
        expect(rules.map((rule) => scaledUse(rule, history, fullAt))).toEqual(rules.map(() => 0))
      }
    })
    fc.assert(property, { seed: 7, numRuns: 120 })
  })

  it.each(algorithms)("%s: settles as a model whose history is corrected does", (algorithm) => {
    const corrections = fc.array(fc.tuple(fc.nat(3), fc.integer({ min: -5, max: 3 })), { minLength: 50, maxLength: 50 })
    const property = fc.property(ruleArbitrary(fc.constant(algorithm)), steps, corrections, (rule, calls, changes) => {
      const limits = new Limits([rule])
      const usage = limits.create(0)
      const history = []
      let now = 0
      let credited = 0
      for (const [index, { cost, pause }] of calls.entries()) {
        now += pause + 1
        const [back, change] = changes[index]
        const entry = history.at(-1 - back)
        const amount = change > 0 ? change : -Math.min(-change, entry?.cost ?? 0)
        limits.amend(usage, amount, entry?.at ?? now, now)
        if (amount > 0) history.push({ at: now, cost: amount })
        else if (amount < 0) entry.cost += amount
        credited -= Math.min(0, amount)
        const shortfall = scaledUse(rule, history, now) / rule.perMicros - limits.usedIn(0, usage, now)
        // A bucket does not know how low its debt has been, and so may credit a charge that had partly come back.
        expect(shortfall).toBeGreaterThan(-1e-6)
        expect(shortfall).toBeLessThan(1e-6 + (algorithm.endsWith("bucket") ? credited : 0))
        if (!limits.canEverFit(cost) || limits.turnOf(usage, cost, now) > now) continue
        limits.charge(usage, ++now, cost, now)
        history.push({ at: now, cost })
      }
    })
    fc.assert(property, { seed: 3, numRuns: 60 })
  })

  it("does not grow a log whose calls are refunded", () => {
    const limits = new Limits([{ algorithm: "sliding-log", limit: 5, capacity: 5, perMicros: 1e9 }])
    const usage = limits.create(0)
    for (let now = 1; now < 1000; now++) {
      limits.charge(usage, now, 1, now)
      limits.amend(usage, -1, now - 1, now)
    }
    expect((usage as Array<number>).length).toBeLessThan(10)
  })

  it("keeps a busy sliding log to twice its limit", () => {
    const limits = new Limits([{ algorithm: "sliding-log", limit: 100, capacity: 100, perMicros: 100 }])
    const usage = limits.create(0)
    for (let now = 0; now < 10_000; now++) limits.charge(usage, now, 1, now)
    expect((usage as Array<number>).length).toBeLessThanOrEqual(2 * 2 * 101)
  })
})

describe("a line", () => {
  /** Nothing is due while the tests' waiters join, at 0. */
  const OPENS_AT = 1

  it("serves in order, at the turns that a line without the leavers would have promised", () => {
    const callers = fc.array(fc.record({ cost: fc.integer({ min: 1, max: 3 }), leaves: fc.boolean() }), {
      maxLength: 40
    })
    const property = fc.property(fc.array(ruleArbitrary(), { minLength: 1, maxLength: 3 }), callers, (rules, all) => {
      const limits = new Limits(rules)
      const waiters = all
        .filter(({ cost }) => limits.canEverFit(cost))
        .map(({ cost, leaves }) => Object.assign(new LineTicket(cost, Infinity), { leaves }))
      const [line, ideal] = [0, 1].map(() => new Line(limits, limits.create(0), OPENS_AT))
      for (const waiter of waiters) line.join(waiter, line.turnOf(waiter.cost, 0), 0)
      for (const waiter of waiters) if (waiter.leaves) line.gate.leave(waiter, 0)
      const promised = waiters
        .filter(({ leaves }) => !leaves)
        .map((waiter) => {
          const turn = ideal.turnOf(waiter.cost, 0)
          ideal.join(new LineTicket(waiter.cost, Infinity), turn, 0)
          return [waiters.indexOf(waiter), turn]
        })
      expect(line.turnOf(1, 0)).toBe(ideal.turnOf(1, 0))
      const served = []
      for (let turn = line.nextTurn; turn !== undefined; turn = line.nextTurn) {
        const waiter = line.gate.next(0)
        line.charge(waiter, turn)
        line.gate.end(waiter, "admitted")
        served.push([waiters.indexOf(waiter), turn])
      }
      expect(served).toEqual(promised)
    })
    fc.assert(property, { seed: 11, numRuns: 300 })
  })

  it("does constant work for each waiter while a long line churns, and never promises too early", () => {
    const limits = new Limits([{ algorithm: "leaky-bucket", limit: 1, capacity: 1, perMicros: 1000 }])
    const charge = limits.charge.bind(limits)
    let charges = 0
    limits.charge = (...args) => (charges++, charge(...args))
    const line = new Line(limits, limits.create(0), OPENS_AT)
    const join = () => {
      const waiter = new LineTicket(1, Infinity)
      line.join(waiter, line.turnOf(1, 0), 0)
      return waiter
    }
    for (const waiter of Array.from({ length: 10_000 }, join)) {
      line.gate.leave(waiter, 0)
      join()
    }
    expect(charges).toBeLessThan(8 * 20_000)
    expect(line.turnOf(1, 0) / 1e7).toSatisfy((ratio) => ratio > 0.9999 && ratio < 1.13)
  })

  it.each([
    ["leaky-bucket", 1],
    ["sliding-log", 10]
  ])("%s resumes at its pace after the process stalls", (algorithm, capacity) => {
    const limits = new Limits([{ algorithm, limit: 10, capacity, perMicros: 1e6 }])
    const line = new Line(limits, limits.create(0), OPENS_AT)
    for (let count = 0; count < 100; count++) line.join(new LineTicket(1, Infinity), line.turnOf(1, 0), 0)
    line.gate.drain(5000)
    expect(100 - line.gate.queued).toBe(capacity)
  })
})
