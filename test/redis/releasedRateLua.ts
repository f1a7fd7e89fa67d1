/** The rate script as first released, whose instances share keys with these. It must not be edited. */
import type { Algorithm } from "../../src/stages/rate-limit/algorithms/meter.js"

const BUCKET = `
local function loadBucket(_, r, field, t, cost)
  if field then r.at, r.used = decode("<dd", field) else r.at, r.used = t, 0 end
  local excess = r.used + (cost < r.capacity and cost or r.capacity) - r.capacity - r.tolerance
  return excess <= 0 and r.at or r.at + excess * r.per / r.limit
end

local function chargeBucket(_, r, field, turn, cost)
  local left = r.used - (turn - r.at) * r.limit / r.per
  local before = field or encode("<ddd", r.at, 0, 0)
  r.at, r.used = turn, (left > 0 and left or 0) + cost
  return before, encode("<ddd", turn, r.used, 0), turn + r.used * r.per / r.limit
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

local function chargeWindow(_, r, field, turn, cost)
  local before, start = field or encode("<ddd", r.at, 0, 0), floor(ceil(turn) / r.per) * r.per
  if start > r.start then r.previous, r.used = r.slides and start - r.start == r.per and r.used or 0, 0 end
  r.at, r.used = turn, r.used + cost
  return before, encode("<ddd", turn, r.used, r.previous), start + (r.slides and 2 or 1) * r.per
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
  local mustExpire = r.total - (r.limit - cost + r.tolerance)
  if expired >= mustExpire then return r.at end
  local firstKept = search(key, r, r.live + 1, function(_, before) return before >= mustExpire end)
  return math.max(r.at, entryOf(key, r, firstKept - 1) + r.per)
end

local function chargeLog(key, r, _, turn, cost)
  local head = math.min(r.live, r.head + MOST_PRUNED)
  for index = r.head, head - 1 do call("HDEL", key, r.id .. "#" .. index) end
  local total = head == r.tail and 0 or r.total
  call("HSET", key, r.id .. "#" .. r.tail, encode("<dd", turn, total))
  local before = encode("<dddd", r.at, total, head, r.tail)
  r.at, r.used = turn, r.used + cost
  return before, encode("<dddd", turn, total + cost, head, r.tail + 1), turn + r.per
end`

/**
 * A key outlives its state by an eighth, from 50 ms to a second, so that a busy one is not given a new expiry on every
 * call. The reply is `isGranted, now, turn`, each rule's tally, and for a turn that lies ahead its ticket.
 */
const APPLY = `
local function apply(key, cost, patience)
  cost = cost + 0
  local stored = call("HMGET", key, unpack(fields))
  local seen, skew, expiresAt = now, 0, 0
  if stored[1] then seen, skew, expiresAt = decode("<ddd", stored[1]) end
  local steppedBack = now + skew < seen
  if steppedBack then skew = seen - now end
  local t = now + skew

  local turn = t
  for index = 1, #rules do
    local r = rules[index]
    local fitsAt = r.load(key, r, stored[index + 1], t, cost)
    if cost > 0 and fitsAt > turn then turn = fitsAt end
  end

  local isGranted, tallies, ticket, fullAt, written = turn - t <= patience + 0, "", "", t, 0
  for index = 1, #rules do
    local r = rules[index]
    if isGranted and cost > 0 then
      local before, after, backAt = r.charge(key, r, stored[index + 1], turn, cost)
      writes[written + 1], writes[written + 2], written = r.id, after, written + 2
      if backAt > fullAt then fullAt = backAt end
      if turn > t then ticket = ticket .. encode("Bc0Bc0Bc0", #r.id, r.id, #after, after, #before, before) end
    end
    tallies = tallies .. encode("<ddd", r.at, r.used, r.previous)
  end

  if written > 0 or steppedBack then
    local lifeMillis
    if fullAt >= expiresAt or steppedBack then
      local life = math.min(math.max(fullAt, expiresAt) - t, 2 ^ 52)
      lifeMillis = math.ceil((life + math.max(50000, math.min(life / 8, 1000000))) / 1000)
      expiresAt = t + (lifeMillis - 2) * 1000
    end
    call("HSET", key, "clock", encode("<ddd", t, skew, expiresAt), unpack(writes, 1, written))
    if lifeMillis then call("PEXPIRE", key, string.format("%d", lifeMillis)) end
  end
  return encode("<ddd", isGranted and 1 or 0, t, turn) .. tallies .. ticket
end`

const parts: Record<Algorithm, readonly [name: string, source: string]> = {
  "token-bucket": ["Bucket", BUCKET],
  "leaky-bucket": ["Bucket", BUCKET],
  "fixed-window": ["Window", WINDOW],
  "sliding-window": ["Window", WINDOW],
  "sliding-log": ["Log", LOG]
}

const ruleTable = (algorithm: Algorithm, index: number): string => {
  const [name] = parts[algorithm]
  const [id, limit, per, capacity, tolerance] = [1, 2, 3, 4, 5].map((offset) => `parameters[${5 * index + offset}]`)
  return `{
  id = ${id}, limit = ${limit} + 0, per = ${per} + 0, capacity = ${capacity} + 0, tolerance = ${tolerance} + 0,
  load = load${name}, charge = charge${name}, slides = ${algorithm === "sliding-window"}, at = 0, used = 0, previous = 0
}`
}

/** Its parameters are each rule's id, limit, period, capacity and tolerance, so one script serves all sizes of limit. */
export const reserveLua = (algorithms: ReadonlyArray<Algorithm>): string => `
local call, encode, decode = redis.call, struct.pack, struct.unpack
${[...new Set(algorithms.map((algorithm) => parts[algorithm][1]))].join("\n")}

local rules = { ${algorithms.map(ruleTable).join(", ")} }
local fields = { "clock", ${algorithms.map((_, index) => `rules[${index + 1}].id`).join(", ")} }
local writes = { "", "" }
${APPLY}`
