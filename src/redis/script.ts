/**
 * Wraps an operation's Lua in a script that applies it to each of several keys, and only if it arrives in time.
 *
 * `ARGV` is the last acceptable instant (0 for any), the parameters, and each key's input.
 * The reply is the server's time and then, unless the script came too late, a string for each key, or an error in a list.
 */
import { createHash } from "node:crypto"

export interface Script {
  readonly source: string
  readonly sha: string
}

export const scriptOf = (lua: string): Script => {
  const source = `
local time = redis.call("TIME")
local now = time[1] * 1000000 + time[2]
local replies, notAfter, parameters = { now, "" }, ARGV[1] + 0, ARGV[2]
if notAfter > 0 and now > notAfter then return { now } end
${lua}
local width = (#ARGV - 2) / #KEYS
for index = 1, #KEYS do
  local first = 3 + (index - 1) * width
  local ok, reply = pcall(apply, KEYS[index], unpack(ARGV, first, first + width - 1))
  replies[index + 1] = ok and reply or { type(reply) == "table" and reply.err or reply }
end
return replies`
  return { source, sha: createHash("sha1").update(source).digest("hex") }
}
