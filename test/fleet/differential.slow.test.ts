import { afterAll, beforeAll, describe, expect, it } from "@effect/vitest"
import fc from "fast-check"
import { Redis } from "ioredis"
import { LeaseTable } from "../../src/store/leases.js"
import { MAX_OPEN_CIRCUITS } from "../../src/stages/breaker/sharedState.js"
import { updateBreaker } from "../../src/stages/breaker/sharedStateOperation.js"
import { updateBudget } from "../../src/stages/retry/budgetOperation.js"
import { stateLease } from "../../src/store/leaseOperation.js"
import { scriptOf } from "../../src/redis/script.js"
import { hasRedis, startRedis } from "../support/redis.js"

const TODAY = 1_800_000_000_123_456
const HOUR = 3_600_000_000
const pause = fc.oneof(fc.constant(0), fc.nat(1000), fc.constantFrom(100_000, 250_000, 500_000))
const stepsOf = (step) => fc.array(fc.record({ pause, ...step }), { minLength: 30, maxLength: 60 })
const statement = { sequence: 1, held: 0, heardBelow: 1, limit: 1, life: 1e6, isWaiting: false, asks: [] }
const one = [{ permits: 1, waited: 0 }]

it("a lease book grants what a list of running calls leaves free", () => {
  const step = { holder: fc.constantFrom("a", "b", "c"), permits: fc.constantFrom(0, 0.5, 1, 3), ends: fc.boolean() }
  const property = fc.property(stepsOf(step), (steps) => {
    const book = new LeaseTable()
    const running = { a: [], b: [], c: [] }
    const seenAt = {}
    const sum = (holder) => running[holder].reduce((total, permits) => total + permits, 0)
    let now = 0
    for (const [index, { ends, holder, pause, permits }] of steps.entries()) {
      seenAt[holder] = now += pause
      if (ends) running[holder].pop()
      const used = Object.keys(seenAt).reduce((total, each) => total + (now < seenAt[each] + 1e6 ? sum(each) : 0), 0)
      const told = { holder, sequence: index + 1, heardBelow: index + 1, held: sum(holder), limit: 4 }
      const { granted } = book.apply({ ...statement, ...told, asks: [{ permits, waited: 0 }] }, now)
      expect(granted).toBe(used + permits <= 4 ? permits : 0)
      if (granted > 0) running[holder].push(granted)
    }
  })
  fc.assert(property, { seed: 1, numRuns: 200 })
})

describe.skipIf(!hasRedis)("the Lua of", () => {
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

  /** The shipped script, at a time of the test's choosing. Redis expires keys by its real clock, so they are kept. */
  const inRedis = async (operation, key, input, now) => {
    const { source } = scriptOf(`now = parameters + 0\n${operation.lua}`)
    const args = ["0", `${now}`, ...operation.encode(input)].map((arg) => Buffer.from(arg))
    const [[, [, reply]]] = await client
      .multi([
        ["evalBuffer", source, 1, key, ...args],
        ["persist", key]
      ])
      .exec()
    return operation.decode(reply)
  }

  const sorted = (output) =>
    output.openCircuits === undefined
      ? output
      : { ...output, openCircuits: output.openCircuits.toSorted((a, b) => a.id - b.id) }

  /** A function that applies an input to both twins of a new key, and returns the output that they agree on. */
  const twinsOf = (operation) => {
    const key = `key-${keys++}`
    let cell = { value: undefined, expiresAt: 0 }
    let now = TODAY
    return async (pause, input) => {
      now += pause
      if (cell.expiresAt <= now) cell = { value: undefined, expiresAt: now }
      const expected = operation.inMemory(cell, input, now)
      expect(sorted(await inRedis(operation, key, input, now))).toEqual(sorted(expected))
      return expected
    }
  }

  const check = async (step, run) => {
    const seen = { yes: 0, no: 0 }
    const property = fc.asyncProperty(stepsOf(step), (steps) => run(steps, (is) => seen[is ? "yes" : "no"]++))
    await fc.assert(property, { seed: 5, numRuns: 80, endOnFailure: true })
    expect(Math.min(seen.yes, seen.no)).toBeGreaterThan(100)
  }

  it("leases decides as TypeScript does, with late and unheard messages, turns and different limits", () => {
    const ask = fc.record({ permits: fc.constantFrom(0.25, 1, 1, 3), waited: fc.constantFrom(0, 500, 400_000) })
    const step = {
      holder: fc.constantFrom("a", "b", "c"),
      held: fc.constantFrom(0, 0, 0.5, 1, 2),
      late: fc.constantFrom(0, 0, 0, 4),
      unheard: fc.nat(6),
      limit: fc.constantFrom(3, 5),
      life: fc.constantFrom(250_000, 1e6),
      isWaiting: fc.boolean(),
      asks: fc.array(ask, { maxLength: 3 })
    }
    return check(step, async (steps, note) => {
      const apply = twinsOf(stateLease)
      for (const [index, { late, pause, unheard, ...rest }] of steps.entries()) {
        const sequence = index + 10 - late
        const { granted } = await apply(pause, { ...rest, sequence, heardBelow: sequence - unheard })
        if (rest.asks.length > 0) note(granted > 0)
      }
    })
  })

  it("budgets decides as TypeScript does", () => {
    const step = {
      ratio: fc.constantFrom(0, 0.1, 0.7, 2),
      minPerSecond: fc.constantFrom(0, 0, 3),
      calls: fc.nat(4),
      wantsRetry: fc.boolean()
    }
    return check(step, async (steps, note) => {
      const apply = twinsOf(updateBudget)
      const windowMillis = steps.length % 2 === 0 ? 1000 : 333.3
      for (const { calls, pause, wantsRetry, ...rates } of steps) {
        const { isPaid } = await apply(pause, { settings: { ...rates, windowMillis }, calls, wantsRetry })
        if (wantsRetry) note(isPaid)
      }
    })
  })

  it("breakers decides as TypeScript does, with stale messages and turns that expire", () => {
    const step = {
      type: fc.constantFrom("read", "open", "open", "close", "turn", "turn", "turn", "pass", "leave"),
      circuit: fc.constantFrom("null", '"é"'),
      holder: fc.constantFrom("a", "b", "c"),
      isStale: fc.constantFrom(false, false, false, true),
      length: fc.constantFrom(0, 250_000, 1e6),
      breaks: fc.integer({ min: 1, max: 3 }),
      probes: fc.integer({ min: 1, max: 3 })
    }
    return check(step, async (steps, note) => {
      const apply = twinsOf(updateBreaker)
      let known = { version: 0, openCircuits: [] }
      for (const { isStale, pause, ...action } of steps) {
        const id = isStale ? 0 : (known.openCircuits.find(({ circuit }) => circuit === action.circuit)?.id ?? 0)
        const snapshot = await apply(pause, { action: { ...action, id }, knownVersion: known.version })
        if (snapshot.openCircuits !== undefined) known = snapshot
        if (action.type === "turn") note(snapshot.hasTurn)
      }
    })
  })

  it("breakers keeps a bounded number of openCircuits, and makes room from those whose break is over", async () => {
    const apply = twinsOf(updateBreaker)
    const open = (pause, circuit, length, knownVersion) =>
      apply(pause, { action: { type: "open", circuit, id: 0, length, breaks: 1 }, knownVersion })
    // Each message claims the version that it is about to make, and so is spared the list.
    for (let index = 0; index < MAX_OPEN_CIRCUITS; index++)
      await open(0, `${index}`, index === 7 ? 5000 : HOUR, TODAY + index)
    const namesAfter = async (pause) => (await open(pause, "new", HOUR, 0)).openCircuits.map(({ circuit }) => circuit)
    expect(await namesAfter(0)).not.toContain("new")
    const names = await namesAfter(5000)
    expect([names.length, names.includes("new"), names.includes("7")]).toEqual([MAX_OPEN_CIRCUITS, true, false])
  })

  it("all three is not held up when the server's clock steps back an hour", async () => {
    const ask = async (holder, now) =>
      (await inRedis(stateLease, "lease", { ...statement, holder, asks: one }, now)).granted
    expect([await ask("a", TODAY), await ask("b", TODAY - HOUR), await ask("c", TODAY - HOUR + 1e6)]).toEqual([1, 0, 1])

    const update = { settings: { ratio: 0, minPerSecond: 1, windowMillis: 1000 }, calls: 0, wantsRetry: true }
    const pay = async (now) => (await inRedis(updateBudget, "budget", update, now)).isPaid
    expect([await pay(TODAY), await pay(TODAY - HOUR), await pay(TODAY - HOUR + 1e6)]).toEqual([true, false, true])

    const post = (action, now) =>
      inRedis(
        updateBreaker,
        "board",
        { action: { circuit: "null", length: 1e6, breaks: 1, probes: 1, ...action }, knownVersion: 0 },
        now
      )
    await post({ type: "open", id: 0 }, TODAY)
    await post({ type: "turn", id: TODAY, holder: "dead" }, TODAY)
    expect(await post({ type: "turn", id: TODAY, holder: "b" }, TODAY - HOUR)).toMatchObject({
      hasTurn: true,
      openCircuits: [{ left: 1e6 }]
    })
  })
})
