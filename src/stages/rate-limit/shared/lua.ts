/**
 * The rate algorithms for Redis: `ledger.ts` and the meters, step for step, so that both round alike.
 *
 * A key is one hash of packed doubles, since Lua's own conversions keep 14 digits and text is slow. Its fields:
 * - `clock`: the time of the last write, how far the server's clock has stepped back, and when the key expires
 * - `marks`, once it has been reset or blocked: how often it was reset, and when its block ends
 * - one for each rule: `at, used, previous`, or for a log `at, total, head, tail`
 * - `RULE@` for a bucket: its terms, as in `terms.ts`
 * - `RULE#N` for each entry of a log from `head` up to `tail`: `time, totalBefore`
 *
 * Each algorithm has two functions to decide with. `load` reads a rule's field into its table and returns when the cost fits. `charge`
 * returns the field before and after, and when all is back. A third, `credit`, returns the field after a refund. Redis
 * defines them anew on every run, so a script holds only those that it uses.
 */
import { OFFSET_CHANGE_MICROS } from "../algorithms/calendar.js"
import type { Algorithm } from "../algorithms/meter.js"

/** A turn under a calendar is reserved at most this many periods ahead. */
export const PERIODS_AHEAD = 2

const BUCKET = `
local function loadBucket(_, r, field, t, cost)
  if field then r.at, r.used, r.previous = decode("<ddd", field) else r.at, r.used, r.previous = t, 0, 0 end
  local excess = r.used + (cost < r.capacity and cost or r.capacity) - r.capacity - r.tolerance
  return excess <= 0 and r.at or r.at + excess * r.per / r.limit
end

local function chargeBucket(_, r, field, turn, cost)
  local left = r.used - (turn - r.at) * r.limit / r.per
  local before = field or encode("<ddd", r.at, 0, 0)
  if left <= 2 * r.tolerance then r.previous = turn end
  r.at, r.used = turn, (left > 0 and left or 0) + cost
  return before, encode("<ddd", turn, r.used, r.previous), turn + r.used * r.per / r.limit
end

-- Returns the field under this rule's limit, and sets r.terms if they must be written.
local function followTerms(r, field, terms, t)
  r.terms = false
  if not (field and terms) then
    r.terms = encode("<dddd", r.limit, r.capacity, 0, 0)
    return field
  end
  local limit, capacity, asideUntil, asideRate = decode("<dddd", terms)
  if limit == r.limit and capacity == r.capacity then return field end
  local max, was, used, previous = math.max, decode("<ddd", field)
  local at = max(was, t)
  local aside = max(0, asideUntil - at) * asideRate / r.per
  local debt = max(0, used - (at - was) * limit / r.per) + aside
  asideRate = aside > 0 and max(limit, asideRate) or limit
  used = math.min(debt, r.leaks and max(r.limit, r.capacity) or r.capacity)
  r.terms = encode("<dddd", r.limit, r.capacity, at + (debt - used) * r.per / asideRate, asideRate)
  return encode("<ddd", at, used, previous)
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

local function chargeCalendar(_, r, field, turn, cost)
  local before, date = field or encode("<ddd", r.at, 0, 0), math.ceil(turn)
  local used = date < r.ends and r.used or 0
  r.at, r.used, r.previous = turn, used + cost, math.max(used > 0 and r.previous or 0, date)
  return before, encode("<ddd", turn, r.used, r.previous), math.min(endOf(r, r.previous), turn + 2 * r.per)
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

local function chargeLog(key, r, _, turn, cost)
  local head = math.min(r.live, r.head + MOST_PRUNED)
  for index = r.head, head - 1 do call("HDEL", key, r.id .. "#" .. index) end
  local total = head == r.tail and 0 or r.total
  call("HSET", key, r.id .. "#" .. r.tail, encode("<dd", turn, total))
  local before = encode("<dddd", r.at, total, head, r.tail)
  r.at, r.used, r.total, r.tail = turn, r.used + cost, total + cost, r.tail + 1
  return before, encode("<dddd", turn, r.total, head, r.tail), turn + r.per
end`

const CREDIT_BUCKET = `
local function creditBucket(_, r, amount, chargedAt)
  if chargedAt >= r.previous then r.used = math.max(0, r.used - amount) end
  return encode("<ddd", r.at, r.used, r.previous)
end`

const CREDIT_WINDOW = `
local function creditWindow(_, r, amount, chargedAt)
  local age = r.start - floor(ceil(chargedAt) / r.per) * r.per
  local fromPrevious = age == r.per and amount or chargedAt == 1 / 0 and amount - r.used or 0
  if age <= 0 then r.used = math.max(0, r.used - amount) end
  if fromPrevious > 0 then r.previous = math.max(0, r.previous - fromPrevious) end
  return encode("<ddd", r.at, r.used, r.previous)
end`

const CREDIT_CALENDAR = `
local function creditCalendar(_, r, amount, chargedAt)
  if endOf(r, math.ceil(chargedAt)) >= r.ends then r.used = math.max(0, r.used - amount) end
  return encode("<ddd", r.at, r.used, r.previous)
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
  return encode("<dddd", r.at, r.total, r.head, r.tail)
end`

const READ = `
  local stored = call("HMGET", key, "clock", "marks", FIELDS)
  local seen, skew, expiresAt, resets, openAt = now, 0, 0, 0, 0
  if stored[1] then seen, skew, expiresAt = decode("<ddd", stored[1]) end
  if stored[2] then resets, openAt = decode("<dd", stored[2]) end
  local steppedBack = now + skew < seen
  if steppedBack then skew = seen - now end
  local t = now + skew
  local fullAt, written, mustExpire = t, 0, steppedBack`

const FOLLOW_TERMS = `
    if r.termsAt then stored[index + 2] = followTerms(r, stored[index + 2], stored[r.termsAt], t) end`

/** Queues a rule's writes. `after` is its new field, if it was charged or credited. */
const STORE_RULE = `
    if r.terms and (after or stored[index + 2]) then
      writes[written + 1], writes[written + 2], written = r.id .. "@", r.terms, written + 2
      after, backAt = after or stored[index + 2], r.at + r.used * r.per / r.limit
    end
    if after then writes[written + 1], writes[written + 2], written = r.id, after, written + 2 end
    if backAt and backAt > fullAt then fullAt = backAt end`

/** A key outlives its state by an eighth, from 50 ms to a second, so that a busy one is not given a new expiry on every call. */
const WRITE = `
  if written > 0 or steppedBack then
    local lifeMillis
    if fullAt >= expiresAt or mustExpire then
      local life = math.min(math.max(fullAt, expiresAt) - t, 2 ^ 52)
      lifeMillis = math.ceil((life + math.max(50000, math.min(life / 8, 1000000))) / 1000)
      expiresAt = t + (lifeMillis - 2) * 1000
    end
    call("HSET", key, "clock", encode("<ddd", t, skew, expiresAt), unpack(writes, 1, written))
    if lifeMillis then call("PEXPIRE", key, string.format("%d", lifeMillis)) end
  end`

/** The reply is `now, resets, openAt, turn, isGranted`, each rule's tally, and for a turn that lies ahead its reversal. */
const RESERVE = `
local function apply(key, patience, INPUTS)
  ${READ}
  SET_INPUTS
  local turn, isFree = openAt > t and openAt or t, IS_FREE
  for index = 1, #rules do
    local r = rules[index]
    ${FOLLOW_TERMS}
    local fitsAt = r.load(key, r, stored[index + 2], t, r.amount)
    if fitsAt > turn and not isFree then turn = fitsAt end
  end

  local isGranted, tallies, reversal = turn - t <= patience + 0, "", ""
  for index = 1, #rules do
    local r = rules[index]
    local before, after, backAt
    if isGranted and r.amount > 0 then
      before, after, backAt = r.charge(key, r, stored[index + 2], turn, r.amount)
      if turn > t then reversal = reversal .. encode("Bc0Bc0Bc0", #r.id, r.id, #after, after, #before, before) end
    end
    ${STORE_RULE}
    if r.summarize then r.summarize(key, r) end
    tallies = tallies .. encode("<ddd", r.at, r.used, r.previous)
  end
  ${WRITE}
  return encode("<ddddd", t, resets, openAt, turn, isGranted and 1 or 0) .. tallies .. reversal
end`

/** A `chargedAt` and a `generation` of -1 stand for no stamp. The reply is `now, resets, openAt`. */
const AMEND = `
local function apply(key, chargedAt, generation, block, isReset, INPUTS)
  ${READ}
  SET_INPUTS
  chargedAt, generation, block = chargedAt + 0, generation + 0, block + 0
  local mayCredit = generation < 0 or generation == resets
  if generation < 0 then chargedAt = 1 / 0 end
  isReset = isReset == "1" and stored[1]
  if isReset then
    call("DEL", key)
    stored, resets, openAt, mustExpire = {}, resets + 1, 0, true
  end
  if block > 0 then openAt = math.max(openAt, t + block) end
  if isReset or block > 0 then writes[1], writes[2], written = "marks", encode("<dd", resets, openAt), 2 end

  for index = 1, #rules do
    local r = rules[index]
    ${FOLLOW_TERMS}
    local field = stored[index + 2]
    r.load(key, r, field, t, 0)
    local _, after, backAt
    if r.amount > 0 then _, after, backAt = r.charge(key, r, field, math.max(t, r.at), r.amount)
    elseif r.amount < 0 and field and mayCredit then after = r.credit(key, r, -r.amount, chargedAt, t) end
    ${STORE_RULE}
  end
  fullAt = math.max(fullAt, openAt)
  ${WRITE}
  return encode("<ddd", t, resets, openAt)
end`

const parts: Record<Algorithm, readonly [name: string, source: string, credit: string]> = {
  "token-bucket": ["Bucket", BUCKET, CREDIT_BUCKET],
  "leaky-bucket": ["Bucket", BUCKET, CREDIT_BUCKET],
  "fixed-window": ["Window", WINDOW, CREDIT_WINDOW],
  "sliding-window": ["Window", WINDOW, CREDIT_WINDOW],
  "sliding-log": ["Log", LOG, CREDIT_LOG],
  calendar: ["Calendar", CALENDAR, CREDIT_CALENDAR]
}

/** What a script must know of a rule. `unit` is the position of its amount among the inputs. */
export interface Shape {
  readonly algorithm: Algorithm
  readonly unit: number
}

/** `termsAt` is the position of a bucket's terms among the fields that are read. */
const ruleTable = ({ algorithm }: Shape, index: number, credits: boolean, termsAt: number | false): string => {
  const [name] = parts[algorithm]
  const [id, limit, per, capacity, tolerance] = [1, 2, 3, 4, 5].map((offset) => `parameters[${5 * index + offset}]`)
  return `{
  id = ${id}, limit = ${limit} + 0, per = ${per} + 0, capacity = ${capacity} + 0, tolerance = ${tolerance} + 0,
  load = load${name}, charge = charge${name}, summarize = ${name === "Log" && "summarizeLog"},
  credit = ${credits && `credit${name}`}, slides = ${algorithm === "sliding-window"},
  leaks = ${algorithm === "leaky-bucket"}, termsAt = ${termsAt}, terms = false, amount = 0, at = 0, used = 0, previous = 0
}`
}

/** Its parameters are each rule's id, limit, period, capacity and tolerance, so one script serves all sizes of limit. */
const scriptOf = (apply: string, shapes: ReadonlyArray<Shape>, unitCount: number): string => {
  const credits = apply === AMEND
  const sources = shapes.flatMap(({ algorithm }) => parts[algorithm].slice(1, credits ? 3 : 2))
  const amounts = Array.from({ length: unitCount }, (_, unit) => `amount${unit}`)
  const indexesOf = (name: string) => [...shapes.keys()].filter((index) => parts[shapes[index]!.algorithm][0] === name)
  const [buckets, calendars] = [indexesOf("Bucket"), indexesOf("Calendar")]
  const fields = [
    ...shapes.map((_, index) => `rules[${index + 1}].id`),
    ...buckets.map((index) => `rules[${index + 1}].id .. "@"`)
  ]
  const termsAt = (index: number) => buckets.includes(index) && 3 + shapes.length + buckets.indexOf(index)
  const assignments = [
    ...shapes.map(({ unit }, index) => `rules[${index + 1}].amount = amount${unit} + 0`),
    ...calendars.map((index) => `rules[${index + 1}].boundaries = boundaries${index}`)
  ]
  const body = apply
    .replace("FIELDS", fields.join(", "))
    .replace("SET_INPUTS", assignments.join("\n"))
    .replace("INPUTS", [...amounts, ...calendars.map((index) => `boundaries${index}`)].join(", "))
    .replace("IS_FREE", amounts.map((amount) => `${amount} == "0"`).join(" and "))
  return `
local call, encode, decode = redis.call, struct.pack, struct.unpack
${[...new Set(sources)].join("\n")}

local rules = { ${shapes.map((shape, index) => ruleTable(shape, index, credits, termsAt(index))).join(", ")} }
local writes = { "", "" }
${body}`
}

export const reserveLua = (shapes: ReadonlyArray<Shape>, unitCount: number): string =>
  scriptOf(RESERVE, shapes, unitCount)

export const amendLua = (shapes: ReadonlyArray<Shape>, unitCount: number): string => scriptOf(AMEND, shapes, unitCount)

/** A reversal lists, for each rule that was charged, its id and its field after the charge and before it. */
export const GIVE_BACK: string = `
local function apply(key, reversals)
  local position, count = 1, 0
  while position <= #reversals do
    local restored = {}
    while reversals:byte(position) ~= 0 do
      local id, after, before
      id, after, before, position = struct.unpack("Bc0Bc0Bc0", reversals, position)
      if redis.call("HGET", key, id) ~= after then return struct.pack("<d", count) end
      restored[id] = before
    end
    for id, before in pairs(restored) do
      redis.call("HSET", key, id, before)
      local isLog = #before == struct.size("<dddd")
      if isLog then redis.call("HDEL", key, id .. "#" .. select(4, struct.unpack("<dddd", before))) end
    end
    position, count = position + 1, count + 1
  end
  return struct.pack("<d", count)
end`
