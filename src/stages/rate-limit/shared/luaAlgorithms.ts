/**
 * The rate algorithms in Lua. They follow the meters step for step, so that both round alike.
 *
 * Each has three functions, which work on a rule's table `r`. `load` reads the rule's field into it, and returns when a
 * cost fits. `charge` spends a cost, and returns when the allowance is full again. `credit` takes an amount back.
 */
import { OFFSET_CHANGE_MICROS } from "../algorithms/calendar.js"
import type { Algorithm } from "../algorithms/meter.js"

/** A turn under a calendar is reserved at most this many periods ahead. */
export const PERIODS_AHEAD = 2

/** A field of 24 bytes has no terms. Its debt arose under a limit that repays it before the key expires. */
const BUCKET = `
local function loadBucket(_, r, field, t, cost, expiresAt)
  local limit, capacity = r.limit, r.capacity
  r.asideUntil, r.asideRate, r.rewriteUntil = 0, 0, false
  if not field then r.at, r.used, r.previous = t, 0, 0
  elseif #field > 24 then r.at, r.used, r.previous, limit, capacity, r.asideUntil, r.asideRate = decode("<ddddddd", field)
  else
    r.at, r.used, r.previous = decode("<ddd", field)
    limit = math.max(limit, r.used * r.per / math.max(1, expiresAt - r.at))
  end
  if limit ~= r.limit or capacity ~= r.capacity then
    local max = math.max
    local at = max(r.at, t)
    local aside = max(0, r.asideUntil - at) * r.asideRate / r.per
    local debt = max(0, r.used - (at - r.at) * limit / r.per) + aside
    r.asideRate = aside > 0 and max(limit, r.asideRate) or limit
    r.at, r.used = at, math.min(debt, r.leaks and max(r.limit, r.capacity) or r.capacity)
    r.asideUntil, r.rewriteUntil = at + (debt - r.used) * r.per / r.asideRate, at + r.used * r.per / r.limit
  end
  local excess = r.used + (cost < r.capacity and cost or r.capacity) - r.capacity - r.tolerance
  return excess <= 0 and r.at or r.at + excess * r.per / r.limit
end

local function chargeBucket(_, r, turn, cost)
  local left = r.used - (turn - r.at) * r.limit / r.per
  if left <= 2 * r.tolerance then r.previous = turn end
  r.at, r.used = turn, (left > 0 and left or 0) + cost
  return turn + r.used * r.per / r.limit
end`

const WINDOW = `
local floor, ceil = math.floor, math.ceil

local function loadWindow(_, r, field, t, cost)
  if field then r.at, r.used, r.previous = decode("<ddd", field) else r.at, r.used, r.previous = t, 0, 0 end
  local at, used, previous, per = r.at, r.used, r.previous, r.per
  r.start = floor(ceil(at) / per) * per
  if not r.slides then return used <= r.limit - cost + r.tolerance and at or r.start + per end
  local spare = r.limit - cost - used
  if previous <= spare + r.tolerance then return at end
  if spare + r.tolerance < 0 then return r.start + per + per - floor(per * (r.limit - cost) / used) end
  return math.max(at, r.start + per - floor(per * math.max(0, spare) / previous))
end

local function chargeWindow(_, r, turn, cost)
  local start = floor(ceil(turn) / r.per) * r.per
  if start > r.start then r.previous, r.used = r.slides and start - r.start == r.per and r.used or 0, 0 end
  r.at, r.used = turn, r.used + cost
  return start + (r.slides and 2 or 1) * r.per
end`

const CALENDAR = `
local function endOf(r, instant)
  for position = 1, #r.boundaries, 8 do
    local boundary = decode("<d", r.boundaries, position)
    if boundary > instant then return boundary end
  end
  return 1 / 0
end

local function loadCalendar(_, r, field, t, cost)
  if t < endOf(r, -1 / 0) or endOf(r, t + ${PERIODS_AHEAD} * r.per) == 1 / 0 then error("the clock is outside the calendar") end
  if field then r.at, r.used, r.previous = decode("<ddd", field) else r.at, r.used, r.previous = t, 0, 0 end
  r.ends = math.min(endOf(r, r.previous), r.at + r.per + ${OFFSET_CHANGE_MICROS})
  return r.used <= r.limit - cost + r.tolerance and r.at or math.max(r.at, r.ends)
end

local function chargeCalendar(_, r, turn, cost)
  local date = math.ceil(turn)
  local used = date < r.ends and r.used or 0
  r.at, r.used, r.previous = turn, used + cost, math.max(used > 0 and r.previous or 0, date)
  return math.min(endOf(r, r.previous), turn + 2 * r.per)
end`

const LOG = `
local MOST_PRUNED = 100

local function entryOf(key, r, index)
  if index >= r.tail then return 1 / 0, r.total end
  local time, before = decode("<dd", call("HGET", key, r.id .. "#" .. index))
  return time, before
end

-- The first entry from low on that passes. It gallops, as that entry is nearly always close.
local function search(key, r, low, passes)
  local high, step = low, 1
  while high < r.tail and not passes(entryOf(key, r, high)) do
    low, high, step = high + 1, math.min(r.tail, high + step), step * 2
  end
  while low < high do
    local middle = math.floor((low + high) / 2)
    if passes(entryOf(key, r, middle)) then high = middle else low = middle + 1 end
  end
  return low
end

-- The time of the last entry that must expire before a cost fits. There must be one.
local function lastInTheWay(key, r, cost)
  local mustExpire = r.total - (r.limit - cost + r.tolerance)
  return (entryOf(key, r, search(key, r, r.live + 1, function(_, before) return before >= mustExpire end) - 1))
end

local function summarizeLog(key, r)
  local nextUnit = math.min(math.max(0, math.floor(r.limit - r.used + r.tolerance)) + 1, r.limit)
  r.previous = r.used > r.tolerance and r.at - lastInTheWay(key, r, nextUnit) or 0
end

local function loadLog(key, r, field, t, cost)
  if field then r.at, r.total, r.head, r.tail = decode("<dddd", field) else r.total, r.head, r.tail = 0, 0, 0 end
  -- The last entry to pass is the one that is found, so its total need not be read again.
  local expired = r.total
  r.live = search(key, r, r.head, function(time, before)
    if time + r.per > t then expired = before end
    return time + r.per > t
  end)
  r.used = r.total - expired
  if r.used <= 0 then r.at = t end
  if expired >= r.total - (r.limit - cost + r.tolerance) then return r.at end
  return math.max(r.at, lastInTheWay(key, r, cost) + r.per)
end

local function pruneLog(key, r)
  local head = math.min(r.live, r.head + MOST_PRUNED)
  for index = r.head, head - 1 do call("HDEL", key, r.id .. "#" .. index) end
  r.head, r.total = head, head == r.tail and 0 or r.total
end

local function chargeLog(key, r, turn, cost)
  call("HSET", key, r.id .. "#" .. r.tail, encode("<dd", turn, r.total))
  r.at, r.used, r.total, r.tail = turn, r.used + cost, r.total + cost, r.tail + 1
  return turn + r.per
end`

const CREDIT_BUCKET = `
local function creditBucket(_, r, amount, chargedAt)
  if chargedAt >= r.previous then r.used = math.max(0, r.used - amount) end
end`

const CREDIT_WINDOW = `
local function creditWindow(_, r, amount, chargedAt)
  local age = r.start - floor(ceil(chargedAt) / r.per) * r.per
  local fromPrevious = age == r.per and amount or chargedAt == 1 / 0 and amount - r.used or 0
  if age <= 0 then r.used = math.max(0, r.used - amount) end
  if fromPrevious > 0 then r.previous = math.max(0, r.previous - fromPrevious) end
end`

const CREDIT_CALENDAR = `
local function creditCalendar(_, r, amount, chargedAt)
  if endOf(r, math.ceil(chargedAt)) >= r.ends then r.used = math.max(0, r.used - amount) end
end`

const CREDIT_LOG = `
local function creditLog(key, r, left, chargedAt, t)
  local times, costs, oldTail = {}, {}, r.tail
  while left > 0 and r.tail > r.live and chargedAt + r.per > t do
    local time, before = entryOf(key, r, r.tail - 1)
    local cost = r.total - before
    local taken = time <= chargedAt and cost > r.tolerance and math.min(left, cost) or 0
    if taken == 0 or cost - taken > r.tolerance then times[#times + 1], costs[#costs + 1] = time, cost - taken end
    left, r.total, r.tail = left - taken, before, r.tail - 1
  end
  for index = #times, 1, -1 do
    call("HSET", key, r.id .. "#" .. r.tail, encode("<dd", times[index], r.total))
    r.total, r.tail = r.total + costs[index], r.tail + 1
  end
  for index = r.tail, oldTail - 1 do call("HDEL", key, r.id .. "#" .. index) end
  if r.tail > r.head then r.at = entryOf(key, r, r.tail - 1) end
end`

export interface LuaAlgorithm {
  /** The end of its functions' names. */
  readonly name: string
  readonly source: string
  readonly creditSource: string
  /** The members of `r` that its field holds, in order. */
  readonly stored: ReadonlyArray<string>
  /** The other members, with their first values. A table that must grow is slow. */
  readonly members: string
}

const TALLY = ["at", "used", "previous"]

const bucket = (leaks: boolean): LuaAlgorithm => ({
  name: "Bucket",
  source: BUCKET,
  creditSource: CREDIT_BUCKET,
  stored: [...TALLY, "limit", "capacity", "asideUntil", "asideRate"],
  members: `leaks = ${leaks}, asideUntil = 0, asideRate = 0, rewriteUntil = false`
})

const window = (slides: boolean): LuaAlgorithm => ({
  name: "Window",
  source: WINDOW,
  creditSource: CREDIT_WINDOW,
  stored: TALLY,
  members: `slides = ${slides}, start = 0`
})

export const luaAlgorithms: Record<Algorithm, LuaAlgorithm> = {
  "token-bucket": bucket(false),
  "leaky-bucket": bucket(true),
  "fixed-window": window(false),
  "sliding-window": window(true),
  "sliding-log": {
    name: "Log",
    source: LOG,
    creditSource: CREDIT_LOG,
    stored: ["at", "total", "head", "tail"],
    members: "total = 0, head = 0, tail = 0, live = 0"
  },
  calendar: { name: "Calendar", source: CALENDAR, creditSource: CREDIT_CALENDAR, stored: TALLY, members: "ends = 0" }
}
