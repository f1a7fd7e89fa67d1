/**
 * The calls that each instance of a shared stage has had lately, and their sum. Counts fade exponentially, so an
 * operation only touches the sum and one instance's own, however large the fleet is. Keys are counted in groups.
 *
 * In Redis it is one hash of packed doubles. The field `all`, and one for each instance, holds the time of its last
 * change and each group's count. The field `sweep` holds when silent instances are next removed.
 */
import { DOUBLE_BYTES, doublesOf, packDoubles } from "./luaNumbers.js"
import type { Operation } from "./operation.js"

export const GROUPS = 32
/** A count fades to 1/e of itself in this time. */
export const FADE_MICROS = 5_000_000
/** An instance that has been silent for this long is no longer counted. */
const SILENCE_MICROS = 600_000_000
const SWEEP_MICROS = 60_000_000

export interface Report {
  readonly instance: string
  /** Its calls since its last report, by group. */
  readonly calls: ReadonlyArray<number>
}

export interface Census {
  readonly instances: number
  readonly own: ReadonlyArray<number>
  readonly all: ReadonlyArray<number>
}

interface Counts {
  readonly at: number
  readonly calls: ReadonlyArray<number>
}

interface State {
  all: Counts | undefined
  readonly byInstance: Map<string, Counts>
  sweepAt: number
}

const add = (old: Counts | undefined, calls: ReadonlyArray<number>, now: number): Counts => {
  const kept = old === undefined ? 0 : Math.exp(Math.min(0, old.at - now) / FADE_MICROS)
  return { at: now, calls: calls.map((count, group) => count + kept * (old?.calls[group] ?? 0)) }
}

const LUA = `
local call, encode, decode = redis.call, struct.pack, struct.unpack
local GROUPS = "<" .. string.rep("d", ${GROUPS})

local function add(key, field, calls)
  local counts, old = { decode(GROUPS, calls) }, call("HGET", key, field)
  if old then
    local kept, before = math.exp(math.min(0, decode("<d", old) - now) / ${FADE_MICROS}), { decode(GROUPS, old, 9) }
    for group = 1, ${GROUPS} do counts[group] = counts[group] + kept * before[group] end
  end
  return encode(GROUPS, unpack(counts, 1, ${GROUPS}))
end

local function apply(key, instance, calls)
  local own, all, at = add(key, instance, calls), add(key, "all", calls), encode("<d", now)
  -- HLEN comes before any write, so that an account which may not run it leaves no key behind.
  local sweep, _ = call("HGET", key, "sweep"), call("HLEN", key)
  if not sweep or decode("<d", sweep) <= now then
    local fields = call("HGETALL", key)
    for index = 1, #fields, 2 do
      if decode("<d", fields[index + 1]) + ${SILENCE_MICROS} <= now then call("HDEL", key, fields[index]) end
    end
    sweep = encode("<d", now + ${SWEEP_MICROS})
  end
  call("HSET", key, instance, at .. own, "all", at .. all, "sweep", sweep)
  call("PEXPIRE", key, ${SILENCE_MICROS / 1000})
  return encode("<d", call("HLEN", key) - 2) .. own .. all
end`

export const reportCalls: Operation<Report, Census> = {
  inMemory: (cell, { calls, instance }, now) => {
    const state = (cell.value ??= { all: undefined, byInstance: new Map(), sweepAt: now }) as State
    const own = add(state.byInstance.get(instance), calls, now)
    state.all = add(state.all, calls, now)
    if (state.sweepAt <= now) {
      for (const [each, { at }] of state.byInstance) if (at + SILENCE_MICROS <= now) state.byInstance.delete(each)
      state.sweepAt = now + SWEEP_MICROS
    }
    state.byInstance.set(instance, own)
    cell.expiresAt = now + SILENCE_MICROS
    return { instances: state.byInstance.size, own: own.calls, all: state.all.calls }
  },
  lua: LUA,
  parameters: "",
  encode: ({ calls, instance }) => [instance, packDoubles(calls)],
  decode: (reply) => {
    const countsFrom = (first: number) => {
      const read = doublesOf(reply, first * DOUBLE_BYTES)
      return Array.from({ length: GROUPS }, (_, group) => read(group))
    }
    return { instances: doublesOf(reply)(0), own: countsFrom(1), all: countsFrom(1 + GROUPS) }
  }
}
