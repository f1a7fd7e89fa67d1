/**
 * The one thing that a shared concurrency limit asks of its store. The Lua is `leases.ts`, step for step.
 *
 * A key is one hash of packed doubles. Its fields:
 * - `book`: the time of the last write, how far the server's clock has stepped back, `total, sweepAt, expiresAt`, and
 *   the turn's `permits, since, expiresAt` and holder
 * - one for each holder: `expiresAt, sequence, held, unheardPermits`, and `sequence, permits` for each unheard grant
 */
import { type Grant, LeaseTable, PERMIT_ROUNDING, type Statement, TURN_MICROS } from "./leases.js"
import type { Operation } from "./operation.js"
import { doublesOf, packDoubles } from "./luaNumbers.js"

const LUA = `
local call, encode, decode, min, max = redis.call, struct.pack, struct.unpack, math.min, math.max

local function sweep(key, t)
  local total, sweepAt, fields = 0, 1 / 0, call("HGETALL", key)
  for index = 1, #fields, 2 do
    if fields[index] ~= "book" then
      local expiresAt, _, held, unheardPermits = decode("<dddd", fields[index + 1])
      if expiresAt <= t then
        call("HDEL", key, fields[index])
      else
        total, sweepAt = total + (held + unheardPermits), min(sweepAt, expiresAt)
      end
    end
  end
  return total, sweepAt
end

local function apply(key, holder, statement)
  local sequence, stated, heardBelow, limit, life, waiting, asksAt = decode("<dddddd", statement)
  local book = call("HGET", key, "book")
  local seen, skew, total, sweepAt, expiresAt, turnPermits, turnSince, turnEnd, turnHolder = now, 0, 0, 1 / 0, 0, 0, 0, 0, ""
  if book then
    seen, skew, total, sweepAt, expiresAt, turnPermits, turnSince, turnEnd, turnHolder = decode("<ddddddddBc0", book)
  end
  if now + skew < seen then skew = seen - now end
  local t = now + skew
  if t >= sweepAt then total, sweepAt = sweep(key, t) end

  local lease = call("HGET", key, holder) or encode("<dddd", 0, 0, 0, 0)
  local _, latest, held, unheardPermits, unheardAt = decode("<dddd", lease)
  local others = total - (held + unheardPermits)
  if sequence > latest then
    latest, held = sequence, stated
    while unheardAt <= #lease do
      local grantSequence, permits, nextAt = decode("<dd", lease, unheardAt)
      if grantSequence >= heardBelow then break end
      unheardPermits, unheardAt = unheardPermits - permits, nextAt
    end
    if unheardAt > #lease then unheardPermits = 0 end
  end

  if turnEnd <= t or (turnHolder == holder and (asksAt <= #statement or waiting == 0)) then
    turnPermits, turnSince, turnEnd, turnHolder = 0, 0, 0, ""
  end
  local used, granted = others + held + unheardPermits, 0
  while asksAt <= #statement do
    local permits, waited
    permits, waited, asksAt = decode("<dd", statement, asksAt)
    local kept = turnSince <= t - waited and turnPermits or 0
    if used + granted + kept + permits > limit + ${PERMIT_ROUNDING} then
      if waiting == 1 and kept == 0 then
        turnPermits, turnSince, turnEnd, turnHolder = permits, t - waited, t + ${TURN_MICROS}, holder
      end
      break
    end
    granted = granted + permits
  end
  unheardPermits = unheardPermits + granted

  local holding = held + unheardPermits
  if holding > 0 then
    local unheard = lease:sub(unheardAt) .. (granted > 0 and encode("<dd", sequence, granted) or "")
    call("HSET", key, holder, encode("<dddd", t + life, latest, held, unheardPermits) .. unheard)
    sweepAt, expiresAt = min(sweepAt, t + life), max(expiresAt, t + life)
  else
    call("HDEL", key, holder)
  end
  local isEmpty = holding <= 0 and call("HLEN", key) <= (book and 1 or 0)
  total, expiresAt = isEmpty and 0 or others + holding, max(isEmpty and t or expiresAt, turnEnd)
  if expiresAt > t then
    book = encode("<ddddddddBc0", t, skew, total, sweepAt, expiresAt, turnPermits, turnSince, turnEnd, #turnHolder, turnHolder)
    call("HSET", key, "book", book)
    call("PEXPIRE", key, string.format("%d", math.ceil((expiresAt - t) / 1000) + 1))
  else
    call("DEL", key)
  end
  return encode("<dd", granted, holding)
end`

export const stateLease: Operation<Statement, Grant> = {
  inMemory: (cell, statement, now) => {
    const table = (cell.value ??= new LeaseTable()) as LeaseTable
    const grant = table.apply(statement, now)
    cell.expiresAt = table.expiresAt
    return grant
  },
  lua: LUA,
  parameters: "",
  encode: ({ asks, heardBelow, held, holder, isWaiting, life, limit, sequence }) => {
    const numbers = [sequence, held, heardBelow, limit, life, Number(isWaiting)]
    for (const { permits, waited } of asks) numbers.push(permits, waited)
    return [holder, packDoubles(numbers)]
  },
  decode: (reply) => {
    const read = doublesOf(reply)
    return { granted: read(0), holding: read(1) }
  }
}
