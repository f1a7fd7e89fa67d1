import { afterAll, beforeAll, describe, expect, it } from "@effect/vitest"
import fc from "fast-check"
import { Redis } from "ioredis"
import { Limits } from "../../src/stages/rate-limit/algorithms/limits.js"
import { giveBack, operationsOf } from "../../src/stages/rate-limit/shared/operations.js"
import { calendarOf, periodMicros, periods } from "../../src/stages/rate-limit/algorithms/calendar.js"
import { GROUPS, reportCalls } from "../../src/store/census.js"
import { scriptOf } from "../../src/redis/script.js"
import { hasRedis, startRedis } from "../support/redis.js"
import { ruleArbitrary } from "../support/rules.js"

const TODAY_MICROS = 1_800_000_000_123_456
const reserveIn = (limits) => operationsOf(limits).reserve
const HOUR = 3_600_000_000

describe.skipIf(!hasRedis)("the Lua algorithms", () => {
  let server, client
  let keys = 0
  beforeAll(async () => {
    server = await startRedis()
    client = new Redis(server.url)
  })
  afterAll(async () => {
    client.disconnect()
    await server.stop()
  })

  /** The shipped script, at a time of the test's choosing, which goes in negated as its deadline. */
  const inRedis = async (operation, key, input, now) => {
    const { source } = scriptOf(`now = -notAfter\n${operation.lua}`)
    const args = [`-${now}`, operation.parameters, ...operation.encode(input, now)]
    // Redis expires keys by its real clock, so the expiry is taken off again.
    const evaluate = ["evalBuffer", source, 1, key, ...args.map((arg) => Buffer.from(arg))]
    const [[, [, reply]]] = await client.multi([evaluate, ["persist", key]]).exec()
    return operation.decode(reply)
  }

  it("decide exactly as the TypeScript ones do, with waiting, giving back and two sets of limits on one key", async () => {
    const rules = fc.array(ruleArbitrary(undefined, [1000, 7001, 1e6]), { minLength: 1, maxLength: 3 })
    const step = fc.record({
      pause: fc.oneof(
        fc.constant(0),
        fc.nat(400),
        fc.nat(8000),
        fc.nat(4).map((n) => n * 250_000)
      ),
      cost: fc.constantFrom(0, 0.25, 1, 1, 1, 2, 5),
      patience: fc.constantFrom(0, 0, 3000, 1e7),
      instance: fc.nat(1),
      giveBackFromEnd: fc.option(fc.nat(1), { freq: 2 })
    })
    const seen = { granted: 0, refused: 0, reserved: 0, givenBack: 0 }
    const steps = fc.array(step, { minLength: 30, maxLength: 60 })
    const property = fc.asyncProperty(fc.tuple(rules, rules), steps, async (instances, calls) => {
      const key = `key-${keys++}`
      const cell = { value: undefined, expiresAt: 0 }
      const tickets = []
      let now = TODAY_MICROS
      for (const { giveBackFromEnd, instance, pause, ...ask } of calls) {
        now += pause
        const limits = new Limits(instances[instance])
        if (!limits.canEverFit(ask.cost)) continue
        const operation = reserveIn(limits)
        const { reversal: ticket, ...expected } = operation.inMemory(cell, ask, now)
        const { reversal: luaTicket, ...actual } = await inRedis(operation, key, ask, now)
        expect([actual, luaTicket === undefined]).toEqual([expected, ticket === undefined])
        seen[ticket !== undefined ? "reserved" : expected.isGranted ? "granted" : "refused"]++
        if (ticket !== undefined) tickets.push([ticket, luaTicket, expected.turn])
        if (giveBackFromEnd === null || tickets.length <= giveBackFromEnd) continue
        const [[mine, its, turn]] = tickets.splice(-1 - giveBackFromEnd, 1)
        if (turn <= now) continue
        expect(await inRedis(giveBack, key, [its], now)).toBe(giveBack.inMemory(cell, [mine], now))
        seen.givenBack++
      }
    })
    await fc.assert(property, { seed: 5, numRuns: 150, endOnFailure: true })
    expect(Math.min(...Object.values(seen))).toBeGreaterThan(200)
  })

  it("amend exactly as the TypeScript ones do, with units, refunds, overdrafts, resets and blocks", async () => {
    const rule = fc.tuple(ruleArbitrary(undefined, [1000, 7001, 1e6]), fc.constantFrom(undefined, "tokens"))
    const amount = fc.constantFrom(0, 0.5, 1, 1, 2, 5)
    const step = fc.record({
      pause: fc.oneof(fc.constant(0), fc.nat(400), fc.nat(8000)),
      amounts: fc.tuple(amount, amount),
      patience: fc.constantFrom(0, 0, 3000),
      kind: fc.constantFrom(..."take take take take settle settle overdraw refund reset block".split(" ")),
      back: fc.nat(3)
    })
    /** The two rebase a log's running totals at different times. */
    const rounded = (answer) =>
      JSON.stringify(answer, (_, value) => (typeof value === "number" ? Math.round(value * 1e6) / 1e6 : value))
    const seen = { granted: 0, refused: 0 }
    const inputs = [
      fc.array(rule, { minLength: 1, maxLength: 3 }),
      fc.array(step, { minLength: 40, maxLength: 50 })
    ] as const
    const property = fc.asyncProperty(...inputs, async (rules, steps) => {
      const key = `key-${keys++}`
      const cell = { value: undefined, expiresAt: 0 }
      const { amend, limits, reserve } = operationsOf(new Limits(rules.map(([each, unit]) => ({ ...each, unit }))))
      const stamps = []
      let now = TODAY_MICROS
      const both = async (operation, input) => {
        const { reversal: _, ...expected } = operation.inMemory(cell, input, now)
        const { reversal: __, ...actual } = await inRedis(operation, key, input, now)
        expect(rounded(actual)).toBe(rounded(expected))
        return expected
      }
      for (const { amounts, back, kind, patience, pause } of steps) {
        now += pause
        const times = (factor) => new Map([undefined, "tokens"].map((unit, index) => [unit, factor * amounts[index]]))
        const amendments = {
          settle: { cost: times(-1), stamp: stamps.at(-1 - back) },
          overdraw: { cost: times(3) },
          refund: { cost: times(-2) },
          reset: { cost: 0, isReset: true },
          block: { cost: 0, blockMicros: 500 * back }
        }
        if (kind !== "take") await both(amend, amendments[kind])
        else if (limits.canEverFit(times(1))) {
          const { isGranted, resets, turn } = await both(reserve, { cost: times(1), patience })
          if (isGranted) stamps.push({ at: turn, generation: resets })
          seen[isGranted ? "granted" : "refused"]++
        }
      }
    })
    await fc.assert(property, { seed: 9, numRuns: 100, endOnFailure: true })
    expect(Math.min(seen.granted, seen.refused)).toBeGreaterThan(200)
  })

  it("count a calendar exactly as the TypeScript one does, through changes of limit and zone", async () => {
    const step = fc.record({
      hours: fc.oneof(fc.constant(0), fc.nat(30), fc.nat(400)),
      limit: fc.constantFrom(3, 3, 3, 5),
      timeZone: fc.constantFrom("America/Santiago", "America/Santiago", "Asia/Kathmandu"),
      kind: fc.constantFrom(..."take take take take wait settle overdraw refund".split(" "))
    })
    const seen = { granted: 0, refused: 0 }
    const steps = fc.array(step, { minLength: 40, maxLength: 50 })
    const property = fc.asyncProperty(fc.constantFrom(...periods), steps, async (every, calls) => {
      const key = `key-${keys++}`
      const cell = { value: undefined, expiresAt: 0 }
      let [now, stamp] = [TODAY_MICROS, undefined]
      for (const { hours, kind, limit, timeZone } of calls) {
        now += (hours * HOUR * periodMicros[every]) / periodMicros.month
        now = Math.round(now)
        const rule = { algorithm: "calendar", limit, capacity: limit, perMicros: periodMicros[every] } as const
        const { amend, reserve } = operationsOf(new Limits([{ ...rule, calendar: calendarOf(every, timeZone) }]))
        const [operation, input] = {
          take: [reserve, { cost: 1, patience: 0 }],
          wait: [reserve, { cost: 2, patience: Infinity }],
          settle: [amend, { cost: -1, stamp }],
          overdraw: [amend, { cost: 2 }],
          refund: [amend, { cost: -1 }]
        }[kind] as any
        const { reversal: _, ...expected } = operation.inMemory(cell, input, now)
        const { reversal: __, ...actual } = await inRedis(operation, key, input, now)
        expect(actual).toEqual(expected)
        if (operation === reserve) seen[expected.isGranted ? "granted" : "refused"]++
        if (expected.isGranted === true) stamp = { at: expected.turn, generation: 0 }
      }
    })
    await fc.assert(property, { seed: 2, numRuns: 30, endOnFailure: true })
    expect(Math.min(seen.granted, seen.refused)).toBeGreaterThan(100)
  })

  it.each(["token-bucket", "fixed-window", "sliding-window", "sliding-log"])(
    "%s is unmoved when the server's clock steps back an hour",
    async (algorithm) => {
      const operation = reserveIn(new Limits([{ algorithm, limit: 2, capacity: 2, perMicros: 60e6 }]))
      const take = (now) => inRedis(operation, algorithm, { cost: 2, patience: 0 }, now)
      await take(TODAY_MICROS)
      const before = await take(TODAY_MICROS)
      expect(await take(TODAY_MICROS - HOUR)).toEqual(before)
      expect((await take(Math.ceil(before.turn) - HOUR)).isGranted).toBe(true)
    }
  )

  it("take a census of the fleet as the TypeScript one does, and stop counting a silent instance", async () => {
    const cell = { value: undefined, expiresAt: 0 }
    const rounded = ({ all, instances, own }) => [instances, ...[...own, ...all].map((count) => count.toPrecision(12))]
    const sizes = []
    for (const [instance, seconds] of [
      ["a", 0],
      ["b", 1],
      ["a", 3],
      ["c", 500],
      ["c", 602],
      ["c", 700],
      ["a", 701]
    ] as const) {
      const report = { instance, calls: Array.from({ length: GROUPS }, (_, group) => (group * (seconds + 1)) % 7) }
      const expected = reportCalls.inMemory(cell, report, TODAY_MICROS + seconds * 1e6)
      expect(rounded(await inRedis(reportCalls, "census", report, TODAY_MICROS + seconds * 1e6))).toEqual(
        rounded(expected)
      )
      sizes.push(expected.instances)
    }
    expect(sizes).toEqual([1, 2, 2, 3, 2, 1, 2])
  })

  it("prunes a long log a little at a time, and decides rightly meanwhile", async () => {
    const operation = reserveIn(new Limits([{ algorithm: "sliding-log", limit: 250, capacity: 250, perMicros: HOUR }]))
    const take = (cost, now) => inRedis(operation, "long", { cost, patience: 0 }, TODAY_MICROS + now)
    for (let now = 0; now < 250; now++) await take(1, now)
    expect((await take(200, 250)).turn).toBe(TODAY_MICROS + HOUR + 199)
    expect((await take(1, HOUR + 239)).tallies[0].used).toBe(11)
    expect(await client.hlen("long")).toBe(153)
    for (let count = 0; count < 2; count++) await take(1, HOUR + 239)
    expect(await client.hlen("long")).toBe(15)
  })
})
