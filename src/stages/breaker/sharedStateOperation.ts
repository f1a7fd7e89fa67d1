/**
 * The one thing that a shared breaker asks of its store. The Lua is `sharedState.ts`, step for step.
 *
 * A key is one hash of packed doubles. Its fields:
 * - `board`: `version, expiresAt`
 * - one for each circuit that is not closed: `id, until, length, breaks, passed`, and `takenAt, length, holder` for
 *   each turn. The lengths keep a step back of the server's clock from stretching a break or a turn.
 *
 * A circuit's field is named by its key or origin, which is shortened past 256 characters.
 */
import {
  type Action,
  type BreakerSnapshot,
  KEPT_MICROS,
  MAX_OPEN_CIRCUITS,
  type OpenCircuit,
  SharedBreakerState
} from "./sharedState.js"
import type { Operation } from "../../store/operation.js"
import { DOUBLE_BYTES, doublesOf, packDoubles } from "../../store/luaNumbers.js"

const LUA = `
local call, encode, decode, min, max = redis.call, struct.pack, struct.unpack, math.min, math.max

local function eachEntry(key, visit)
  local fields = call("HGETALL", key)
  for index = 1, #fields, 2 do
    if fields[index] ~= "board" then visit(fields[index], decode("<dddd", fields[index + 1])) end
  end
end

local function makeRoom(key)
  local size, oldest, oldestId = 0, nil, 1 / 0
  eachEntry(key, function(circuit, id, ends)
    if ends + ${KEPT_MICROS} <= now then return call("HDEL", key, circuit) end
    size = size + 1
    if ends <= now and id < oldestId then oldest, oldestId = circuit, id end
  end)
  if size >= ${MAX_OPEN_CIRCUITS} and oldest then size = size - call("HDEL", key, oldest) end
  return size < ${MAX_OPEN_CIRCUITS}
end

local function otherTurns(entry, position, holder)
  local kept = {}
  while position <= #entry do
    local takenAt, length, owner, nextAt = decode("<ddBc0", entry, position)
    if owner ~= holder and math.abs(now - takenAt) < length then kept[#kept + 1] = entry:sub(position, nextAt - 1) end
    position = nextAt
  end
  return kept
end

local function apply(key, action, circuit, holder, numbers)
  local knownVersion, id, length, count = decode("<dddd", numbers)
  local header, version, expiresAt, hasTurn = call("HGET", key, "board"), 0, 0, false
  if header then version, expiresAt = decode("<dd", header) end
  local entry = action ~= "read" and call("HGET", key, circuit)
  local isCurrent = entry and decode("<d", entry) == id

  if action == "open" then
    if isCurrent or (not entry and makeRoom(key)) then
      version, expiresAt = max(now, version + 1), max(expiresAt, now + length + ${KEPT_MICROS})
      entry = encode("<ddddd", version, now + length, length, count, 0)
      call("HSET", key, "board", encode("<dd", version, expiresAt), circuit, entry)
      call("PEXPIRE", key, string.format("%d", math.ceil((expiresAt - now) / 1000)))
    end
  elseif isCurrent then
    local passed, turnsAt = decode("<d", entry, 33)
    if action == "pass" then passed = passed + 1 end
    if action == "close" or (action == "pass" and passed >= count) then
      version = max(now, version + 1)
      call("HSET", key, "board", encode("<dd", version, expiresAt))
      call("HDEL", key, circuit)
    else
      local turns = otherTurns(entry, turnsAt, holder)
      hasTurn = action == "turn" and #turns < max(1, count - passed)
      if hasTurn then turns[#turns + 1] = encode("<ddBc0", now, length, #holder, holder) end
      call("HSET", key, circuit, entry:sub(1, 32) .. encode("<d", passed) .. table.concat(turns))
    end
  end

  local reply = { encode("<ddd", hasTurn and 1 or 0, version, version == knownVersion and 0 or 1) }
  if version ~= knownVersion then
    eachEntry(key, function(name, breakId, ends, longest, breaks)
      reply[#reply + 1] = encode("<dddd", breakId, max(0, min(ends - now, longest)), breaks, #name) .. name
    end)
  end
  return table.concat(reply)
end`

export interface BreakerUpdate {
  readonly action: Action
  readonly knownVersion: number
}

const text = new TextDecoder()

const decodeOpenCircuits = (reply: Uint8Array): ReadonlyArray<OpenCircuit> => {
  const openCircuits: Array<OpenCircuit> = []
  for (let offset = 3 * DOUBLE_BYTES; offset < reply.length;) {
    const read = doublesOf(reply, offset)
    const nameAt = offset + 4 * DOUBLE_BYTES
    offset = nameAt + read(3)
    openCircuits.push({
      circuit: text.decode(reply.subarray(nameAt, offset)),
      id: read(0),
      left: read(1),
      breaks: read(2)
    })
  }
  return openCircuits
}

export const updateBreaker: Operation<BreakerUpdate, BreakerSnapshot> = {
  inMemory: (cell, { action, knownVersion }, now) => {
    const state = (cell.value ??= new SharedBreakerState()) as SharedBreakerState
    const snapshot = state.apply(action, knownVersion, now)
    cell.expiresAt = state.expiresAt
    return snapshot
  },
  validMillis: ({ action }) => (action.type === "read" ? 0 : action.type === "turn" ? action.length / 1000 : Infinity),
  lua: LUA,
  parameters: "",
  encode: ({ action, knownVersion }) => {
    const all = { circuit: "", holder: "", id: 0, length: 0, breaks: 0, probes: 0, ...action }
    const count = action.type === "open" ? all.breaks : all.probes
    return [action.type, all.circuit, all.holder, packDoubles([knownVersion, all.id, all.length, count])]
  },
  decode: (reply) => {
    const read = doublesOf(reply)
    return {
      hasTurn: read(0) === 1,
      version: read(1),
      openCircuits: read(2) === 1 ? decodeOpenCircuits(reply) : undefined
    }
  }
}
