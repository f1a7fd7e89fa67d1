import { describe, expect, it } from "@effect/vitest"
import fc from "fast-check"
import { KeyTable } from "../../src/lib/keyTable.js"
import { shortKey } from "../../src/lib/shortKey.js"

const tableOf = (maxKeys, onEvict?) => new KeyTable<any>({ maxKeys, idleAt: (value) => value.idleAt, onEvict })

describe("KeyTable", () => {
  it("holds what a plain map holds, less evictions, and evicts a live key only when none is idle", () => {
    const step = fc.record({
      action: fc.constantFrom("use", "use", "use", "delete", "resize"),
      key: fc.nat(20),
      life: fc.nat(40),
      pause: fc.nat(3)
    })
    const property = fc.property(fc.array(step, { maxLength: 200, size: "max" }), (steps) => {
      const model = new Map()
      let [now, maxKeys] = [0, 6]
      const table = tableOf(maxKeys, (value, wasIdle) => {
        expect(wasIdle).toBe([...model.values()].some(({ idleAt }) => idleAt <= now))
        expect(model.size).toBeGreaterThanOrEqual(maxKeys)
        model.delete(value.key)
      })
      for (const { action, life, pause, ...rest } of steps) {
        const key = `k${rest.key}`
        now += pause
        if (action === "delete") expect(table.delete(key)).toBe(model.delete(key))
        else if (action === "resize") table.resize((maxKeys = 1 + (life % 12)), now)
        else if (model.has(key)) table.get(key).idleAt = now + life
        else {
          const value = { key, idleAt: now + life }
          table.set(key, value, now)
          model.set(key, value)
        }
        expect(table.size).toBeLessThanOrEqual(maxKeys)
        expect([...table.values()]).toEqual([...model.values()])
      }
    })
    fc.assert(property, { seed: 1, numRuns: 100 })
  })

  it.each([2, 10, 1000])("keeps a key that was used twice through a flood of one-off keys, at maxKeys %i", (max) => {
    const table = tableOf(max)
    table.set("busy", { idleAt: 1 }, 0)
    table.get("busy")
    for (let index = 0; index < 10_000; index++) table.set(`once-${index}`, { idleAt: 100 }, 0)
    expect(table.peek("busy")).toEqual({ idleAt: 1 })
  })

  it("leaves new keys room to prove busy when it is full of regulars", () => {
    const table = tableOf(100)
    for (let index = 0; index < 100; index++) {
      table.set(`old-${index}`, { idleAt: 1 }, 0)
      table.get(`old-${index}`)
    }
    for (const key of ["a", "b", "c"]) table.set(key, { idleAt: 1 }, 0)
    expect(["a", "b", "c"].filter((key) => table.get(key))).toHaveLength(3)
  })

  it("keeps a key that stays in use through a flood of keys that are used twice", () => {
    const table = tableOf(100)
    table.set("busy", { idleAt: 1 }, 0)
    for (let index = 0; index < 5000; index++) {
      table.set(`twice-${index}`, { idleAt: 1 }, 0)
      table.get(`twice-${index}`)
      if (index % 50 === 0) expect(table.get("busy")).toBeDefined()
    }
  })

  /** A full table of live keys, of which one has then become idle with no use of its key. */
  const withUnseenIdleKey = () => {
    const table = tableOf(10)
    const values = Array.from({ length: 11 }, (_, index) => ({ idleAt: 100 + index }))
    for (const [index, value] of values.entries()) table.set(`k${index}`, value, 0)
    for (let index = 5; index <= 10; index++) table.get(`k${index}`)
    table.set("first", { idleAt: 200 }, 0)
    values[8].idleAt = 0
    return table
  }

  it("finds at once, when it is resized, a key that new options have made idle", () => {
    const table = withUnseenIdleKey()
    table.resize(9, 0)
    expect([table.size, table.peek("k8")]).toEqual([9, undefined])
  })

  it("finds in time a key that became idle without being used", () => {
    const table = withUnseenIdleKey()
    for (let index = 0; index < 100; index++) table.set(`once-${index}`, { idleAt: 200 }, 0)
    expect([table.peek("k7"), table.peek("k8")]).toEqual([{ idleAt: 107 }, undefined])
  })

  it("tells long keys apart wherever they differ, and keeps them short", () => {
    const filler = "x".repeat(200)
    const keys = Array.from({ length: 10_000 }, (_, index) => [`${filler}${index}`, `${filler}${index}${filler}`])
    const short = keys.flat().map(shortKey)
    expect(new Set(short).size).toBe(20_000)
    expect(new Set(short.map((key) => key.length))).toEqual(new Set([65]))
  })
})
