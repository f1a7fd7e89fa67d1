/**
 * The rate algorithms for Redis: `core/rate/ledger.ts` and the meters, step for step, so that both round alike.
 *
 * A key is one hash. Numbers are written with 17 digits, since Lua's own conversions keep 14. Its fields:
 * - `clock`: the time of the last write, how far the server's clock has stepped back, and when the key expires
 * - one for each rule: `at used previous`, or for a log `at total head tail`
 * - `RULE#N` for each entry of a log from `head` up to `tail`: `time totalBefore`
 */
export const RESERVE: string = `
local call, format, match, floor, ceil, max, min =
  redis.call, string.format, string.match, math.floor, math.ceil, math.max, math.min
local TALLY, MOST_PRUNED, LONGEST_LIFE = "%.17g %.17g %.17g", 100, 2 ^ 52

local rules, fields = {}, { "clock" }
for first = 1, #parameters, 6 do
  fields[#fields + 1] = parameters[first]
  rules[#rules + 1] = {
    id = parameters[first], kind = parameters[first + 1], limit = parameters[first + 2] + 0,
    per = parameters[first + 3] + 0, capacity = parameters[first + 4] + 0, tolerance = parameters[first + 5] + 0,
    at = 0, used = 0, previous = 0, text = ""
  }
end

local function startOf(r, instant) return floor(ceil(instant) / r.per) * r.per end

local function tallyFitsAt(r, cost)
  if r.kind == "bucket" then
    local excess = r.used + min(cost, r.capacity) - r.capacity - r.tolerance
    return excess <= 0 and r.at or r.at + excess * r.per / r.limit
  end
  local finish = startOf(r, r.at) + r.per
  if r.kind == "fixed-window" then return r.used <= r.limit - cost + r.tolerance and r.at or finish end
  local spare = r.limit - cost - r.used
  if r.previous <= spare + r.tolerance then return r.at end
  if spare + r.tolerance >= 0 then return max(r.at, finish - floor(r.per * max(0, spare) / r.previous)) end
  return finish + r.per - floor(r.per * (r.limit - cost) / r.used)
end

local function chargeTally(r, turn, cost)
  if r.kind == "bucket" then
    r.used = max(0, r.used - (turn - r.at) * r.limit / r.per)
  else
    local elapsed = startOf(r, turn) - startOf(r, r.at)
    if elapsed > 0 then
      r.previous = r.kind == "sliding-window" and elapsed == r.per and r.used or 0
      r.used = 0
    end
  end
  r.at, r.used = turn, r.used + cost
  r.text = format(TALLY, r.at, r.used, r.previous)
  return r.text, tallyFitsAt(r, r.capacity)
end

local function entryOf(key, r, index)
  if index >= r.tail then return 1 / 0, r.total end
  local time, before = match(call("HGET", key, r.id .. "#" .. index), "(%S+) (%S+)")
  return time + 0, before + 0
end

-- The first entry from low on that passes. It gallops, as that entry is nearly always close.
local function search(key, r, low, passes)
  local high, step = low, 1
  while high < r.tail and not passes(entryOf(key, r, high)) do
    low, high, step = high + 1, min(r.tail, high + step), step * 2
  end
  while low < high do
    local middle = floor((low + high) / 2)
    if passes(entryOf(key, r, middle)) then high = middle else low = middle + 1 end
  end
  return low
end

local function loadLog(key, r, text, t)
  local at, total, head, tail = match(text or "0 0 0 0", "(%S+) (%S+) (%S+) (%S+)")
  r.total, r.head, r.tail = total + 0, head + 0, tail + 0
  r.live = search(key, r, r.head, function(time) return time + r.per > t end)
  r.expired = select(2, entryOf(key, r, r.live))
  r.used = r.total - r.expired
  r.at = r.used > 0 and at + 0 or t
end

local function logFitsAt(key, r, cost)
  local mustExpire = r.total - (r.limit - cost + r.tolerance)
  if r.expired >= mustExpire then return r.at end
  local firstKept = search(key, r, r.live + 1, function(_, before) return before >= mustExpire end)
  return max(r.at, entryOf(key, r, firstKept - 1) + r.per)
end

local function logText(r) return format("%.17g %.17g %d %d", r.at, r.total, r.head, r.tail) end

local function pruneLog(key, r)
  local head = min(r.live, r.head + MOST_PRUNED)
  for index = r.head, head - 1 do call("HDEL", key, r.id .. "#" .. index) end
  r.head = head
  if head == r.tail then r.total = 0 end
end

local function chargeLog(key, r, turn, cost)
  call("HSET", key, r.id .. "#" .. r.tail, format("%.17g %.17g", turn, r.total))
  r.at, r.total, r.used, r.tail = turn, r.total + cost, r.used + cost, r.tail + 1
  r.text = false
  return logText(r), turn + r.per
end

local function apply(key, cost, patience)
  cost = cost + 0
  local stored = call("HMGET", key, unpack(fields))
  local t, skew, expiresAt, steppedBack = now, 0, 0, false
  if stored[1] then
    local seen
    seen, skew, expiresAt = match(stored[1], "(%S+) (%S+) (%S+)")
    seen, skew, expiresAt = seen + 0, skew + 0, expiresAt + 0
    if now + skew < seen then skew, steppedBack = seen - now, true end
    t = now + skew
  end

  local turn = t
  for index = 1, #rules do
    local r, text = rules[index], stored[index + 1]
    r.text = false
    if r.kind == "sliding-log" then
      loadLog(key, r, text, t)
    elseif text then
      local at, used, previous = match(text, "(%S+) (%S+) (%S+)")
      r.at, r.used, r.previous, r.text = at + 0, used + 0, previous + 0, text
    else
      r.at, r.used, r.previous = t, 0, 0
    end
    if cost > 0 then turn = max(turn, r.kind == "sliding-log" and logFitsAt(key, r, cost) or tallyFitsAt(r, cost)) end
  end

  local isGranted, ticket, writes = turn - t <= patience + 0, "", { "HSET", key, "clock", "" }
  if isGranted and cost > 0 then
    for index = 1, #rules do
      local r, before, after, fullAt = rules[index], nil, nil, nil
      if r.kind == "sliding-log" then
        pruneLog(key, r)
        before = turn > t and logText(r)
        after, fullAt = chargeLog(key, r, turn, cost)
      else
        before = turn > t and (r.text or format(TALLY, r.at, r.used, r.previous))
        after, fullAt = chargeTally(r, turn, cost)
      end
      writes[2 * index + 3], writes[2 * index + 4] = r.id, after
      expiresAt = max(expiresAt, min(ceil(fullAt), t + LONGEST_LIFE))
      if before then ticket = ticket .. r.id .. "," .. after .. "," .. before .. ";" end
    end
  end
  if #writes > 4 or steppedBack then
    writes[4] = format("%d %d %d", t, skew, expiresAt)
    call(unpack(writes))
    call("PEXPIRE", key, format("%d", max(0, expiresAt - t) / 1000 + 2))
  end

  local reply = format("%d|%d|", isGranted and 1 or 0, t) .. (turn > t and format("%.17g|", turn) or "|") .. ticket
  for index = 1, #rules do
    local r = rules[index]
    reply = reply .. "|" .. (r.text or format(TALLY, r.at, r.used, r.previous))
  end
  return reply
end`

/** A ticket lists, for each rule, its field after the charge and before it. */
export const GIVE_BACK: string = `
local function apply(key, ticket)
  for id, after, before in string.gmatch(ticket, "([^,]+),([^,]+),([^;]+);") do
    if redis.call("HGET", key, id) == after then
      redis.call("HSET", key, id, before)
      local tail = string.match(before, "^%S+ %S+ %S+ (%S+)")
      if tail then redis.call("HDEL", key, id .. "#" .. tail) end
    end
  end
  return ""
end`
