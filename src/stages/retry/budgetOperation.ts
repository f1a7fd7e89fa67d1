/**
 * The one thing that a shared retry budget asks of its store. The Lua is `RatioBudget` of `lib/budget.ts`.
 *
 * A key is one string of packed doubles: the number of the newest bucket, then `calls, retries` for each, newest first.
 */
import { allowance, BUCKETS, type RatioSettings, ROUNDING } from "../../lib/budget.js"
import { WindowedSum } from "../../lib/window.js"
import type { Operation } from "../../store/operation.js"
import { doublesOf, packDoubles } from "../../store/luaNumbers.js"

export interface BudgetUpdate {
  readonly settings: RatioSettings
  /** First attempts since the last update. */
  readonly calls: number
  readonly wantsRetry: boolean
}

export interface BudgetAnswer {
  readonly isPaid: boolean
  readonly balance: number
}

/** Buckets are stored by age, so a step back of the server's clock only delays their ageing once. */
const LUA = `
local function apply(key, update)
  local ratio, minPerSecond, windowMillis, calls, wanted = struct.unpack("<ddddd", update)
  local newest, buckets, hasSteppedBack = math.floor(now / (windowMillis * 1000 / ${BUCKETS})), "", false
  local stored = redis.call("GET", key)
  if stored then
    local passed = newest - struct.unpack("<d", stored)
    hasSteppedBack = passed < 0
    buckets = string.rep("\\0", 16 * math.min(math.max(passed, 0), ${BUCKETS})) .. stored:sub(9)
  end
  buckets = (stored and buckets or string.rep("\\0", 16)):sub(1, 16 * ${BUCKETS})

  local allCalls, allRetries = calls, 0
  for position = 1, #buckets, 16 do
    local bucketCalls, bucketRetries = struct.unpack("<dd", buckets, position)
    allCalls, allRetries = allCalls + bucketCalls, allRetries + bucketRetries
  end
  local allowance = math.floor(math.max(ratio * allCalls, minPerSecond * windowMillis / 1000) + ${ROUNDING})
  local balance = math.max(0, allowance - allRetries)
  local paid = balance >= 1 and wanted or 0
  if calls + paid > 0 or hasSteppedBack then
    local newCalls, newRetries = struct.unpack("<dd", buckets)
    local value = struct.pack("<ddd", newest, newCalls + calls, newRetries + paid) .. buckets:sub(17)
    redis.call("SET", key, value, "PX", string.format("%d", math.min(math.ceil(windowMillis) + 1, 2 ^ 50)))
  end
  return struct.pack("<dd", paid, balance - paid)
end`

interface Sums {
  readonly calls: WindowedSum
  readonly retries: WindowedSum
}

export const updateBudget: Operation<BudgetUpdate, BudgetAnswer> = {
  inMemory: (cell, { calls, settings, wantsRetry }, now) => {
    const windowMicros = settings.windowMillis * 1000
    const sums = (cell.value ??= {
      calls: new WindowedSum(windowMicros, BUCKETS),
      retries: new WindowedSum(windowMicros, BUCKETS)
    }) as Sums
    sums.calls.add(now, calls)
    const balance = Math.max(0, allowance(settings, sums.calls.sum(now)) - sums.retries.sum(now))
    const isPaid = wantsRetry && balance >= 1
    if (isPaid) sums.retries.add(now, 1)
    if (isPaid || calls > 0) cell.expiresAt = now + windowMicros
    return { isPaid, balance: balance - Number(isPaid) }
  },
  lua: LUA,
  parameters: "",
  encode: ({ calls, settings: { minPerSecond, ratio, windowMillis }, wantsRetry }) => [
    packDoubles([ratio, minPerSecond, windowMillis, calls, Number(wantsRetry)])
  ],
  decode: (reply) => {
    const read = doublesOf(reply)
    return { isPaid: read(0) === 1, balance: read(1) }
  }
}
