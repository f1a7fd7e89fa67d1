/**
 * `ledger.ts` for Redis. Redis defines a script's functions and tables anew on every run, so each script is written
 * out for its rules, and holds only the algorithms that they use.
 *
 * A key is one hash of packed doubles, since Lua's own conversions keep 14 digits and text is slow. Its fields:
 * - `clock`: the time of the last write, how far the server's clock has stepped back, and when the key expires
 * - `marks`, once it has been reset or blocked: how often it was reset, and when its block ends
 * - one for each rule, with its algorithm's `stored` members
 * - `RULE#N` for each entry of a log from `head` up to `tail`: `time, totalBefore`
 */
import type { Algorithm } from "../algorithms/meter.js"
import { type LuaAlgorithm, luaAlgorithms } from "./luaAlgorithms.js"

/** What a script must know of a rule. `unit` is the position of its amount among the inputs. */
export interface Shape {
  readonly algorithm: Algorithm
  readonly unit: number
}

/** A rule's algorithm, and the Lua expressions for its table, its field as read, its field as it now is, and its amount. */
interface LuaRule extends LuaAlgorithm {
  readonly r: string
  readonly field: string
  readonly packed: string
  readonly amount: string
}

const encoded = (values: ReadonlyArray<string>): string =>
  `encode("<${"d".repeat(values.length)}", ${values.join(", ")})`

const ruleOf = ({ algorithm, unit }: Shape, index: number): LuaRule => {
  const r = `r${index}`
  const packed = encoded(luaAlgorithms[algorithm].stored.map((member) => `${r}.${member}`))
  return { ...luaAlgorithms[algorithm], r, field: `stored[${index + 3}]`, packed, amount: `amount${unit}` }
}

const amountsOf = (unitCount: number): Array<string> => Array.from({ length: unitCount }, (_, unit) => `amount${unit}`)

/** The parameters are each rule's id, limit, period and capacity, so one script serves all sizes of limit. */
const tableOf = ({ members, r }: LuaRule): string => `
id, limit, per, capacity, position = parameters:match("(%S+) (%S+) (%S+) (%S+)()", position)
capacity = capacity + 0
local ${r} = {
  id = id, limit = limit + 0, per = per + 0, capacity = capacity, tolerance = math.min(capacity * 2 ^ -40, 1e-6),
  at = 0, used = 0, previous = 0, ${members}
}`

/** All that comes before a decision. The inputs are the operation's own, each unit's amount, and each calendar's dates. */
const opening = (rules: ReadonlyArray<LuaRule>, ownInputs: string, amounts: ReadonlyArray<string>): string => {
  const calendars = rules.filter(({ name }) => name === "Calendar").map(({ r }) => r)
  return `
local position, id, limit, per, capacity = 1
${rules.map(tableOf).join("")}
local writes = { "", "" }

local function apply(key, ${[ownInputs, ...amounts, ...calendars.map((r) => `${r}Boundaries`)].join(", ")})
  ${amounts.map((amount) => `${amount} = ${amount} + 0`).join("\n")}
  ${calendars.map((r) => `${r}.boundaries = ${r}Boundaries`).join("\n")}
  local stored = call("HMGET", key, "clock", "marks", ${rules.map(({ r }) => `${r}.id`).join(", ")})
  local seen, skew, expiresAt, resets, openAt = now, 0, 0, 0, 0
  if stored[1] then seen, skew, expiresAt = decode("<ddd", stored[1]) end
  if stored[2] then resets, openAt = decode("<dd", stored[2]) end
  local steppedBack = now + skew < seen
  if steppedBack then skew = seen - now end
  local t = now + skew
  local fullAt, written, mustExpire, backAt = t, 0, steppedBack, false`
}

const definitions = (sources: ReadonlyArray<string>): string => `
local call, encode, decode = redis.call, struct.pack, struct.unpack
${[...new Set(sources)].join("\n")}`

const prune = ({ name, r }: LuaRule): string => (name === "Log" ? `pruneLog(key, ${r})` : "")

/** Queues a rule's field for writing if `backAt` is set, or if `load` has changed it. */
const store = ({ packed, r }: LuaRule): string => `
  backAt = backAt or ${r}.rewriteUntil
  if backAt then
    writes[written + 1], writes[written + 2], written = ${r}.id, ${packed}, written + 2
    if backAt > fullAt then fullAt = backAt end
    backAt = false
  end`

/** A key outlives its state by a second, so that a busy one is not given a new expiry on every call. */
const WRITE = `
  if written > 0 or steppedBack then
    local lifeMillis
    if fullAt >= expiresAt or mustExpire then
      lifeMillis = math.ceil(math.min(math.max(fullAt, expiresAt) - t, 2 ^ 52) / 1000) + 1000
      expiresAt = t + (lifeMillis - 2) * 1000
    end
    call("HSET", key, "clock", encode("<ddd", t, skew, expiresAt), unpack(writes, 1, written))
    if lifeMillis then call("PEXPIRE", key, string.format("%d", lifeMillis)) end
  end`

const findTurn = ({ amount, field, name, r }: LuaRule): string => `
  fitsAt = load${name}(key, ${r}, ${field}, t, ${amount}, expiresAt)
  if fitsAt > turn and not isFree then turn = fitsAt end`

const chargeTurn = (rule: LuaRule): string => {
  const { amount, name, packed, r } = rule
  return `
  if isGranted and ${amount} > 0 then
    ${prune(rule)}
    local before = turn > t and ${packed}
    backAt = charge${name}(key, ${r}, turn, ${amount})
    if before then reversal = reversal .. encode("Bc0Bc0Bc0", #${r}.id, ${r}.id, #before, ${packed}, #before, before) end
  end
  ${store(rule)}
  ${name === "Log" ? `summarizeLog(key, ${r})` : ""}`
}

/** The reply is `now, resets, openAt, turn, isGranted`, each rule's tally, and for a turn that lies ahead its reversal. */
export const reserveLua = (shapes: ReadonlyArray<Shape>, unitCount: number): string => {
  const [rules, amounts] = [shapes.map(ruleOf), amountsOf(unitCount)]
  const tallies = rules.flatMap(({ r }) => [`${r}.at`, `${r}.used`, `${r}.previous`])
  return `
${definitions(rules.map(({ source }) => source))}
${opening(rules, "patience", amounts)}
  local turn, fitsAt = openAt > t and openAt or t, 0
  local isFree = ${amounts.map((amount) => `${amount} == 0`).join(" and ")}
  ${rules.map(findTurn).join("")}
  local isGranted, reversal = turn - t <= patience + 0, ""
  ${rules.map(chargeTurn).join("")}
  ${WRITE}
  return ${encoded(["t", "resets", "openAt", "turn", "isGranted and 1 or 0", ...tallies])} .. reversal
end`
}

const amendRule = (rule: LuaRule): string => {
  const { amount, field, name, r } = rule
  return `
  load${name}(key, ${r}, ${field}, t, 0, expiresAt)
  if ${amount} > 0 then
    ${prune(rule)}
    backAt = charge${name}(key, ${r}, math.max(t, ${r}.at), ${amount})
  elseif ${amount} < 0 and ${field} and mayCredit then
    credit${name}(key, ${r}, -${amount}, chargedAt, t)
    backAt = ${r}.rewriteUntil or t
  end
  ${store(rule)}`
}

/** A `chargedAt` and a `generation` of -1 stand for no stamp. The reply is `now, resets, openAt`. */
export const amendLua = (shapes: ReadonlyArray<Shape>, unitCount: number): string => {
  const rules = shapes.map(ruleOf)
  return `
${definitions(rules.flatMap(({ creditSource, source }) => [source, creditSource]))}
${opening(rules, "chargedAt, generation, block, isReset", amountsOf(unitCount))}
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
  ${rules.map(amendRule).join("")}
  fullAt = math.max(fullAt, openAt)
  ${WRITE}
  return encode("<ddd", t, resets, openAt)
end`
}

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
