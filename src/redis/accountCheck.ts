/**
 * Finds out at the start whether the client, the server and the account can serve each kind of stage. It also spares
 * the first calls the wait for a connection, and learns Redis's clock.
 */
import * as Effect from "effect/Effect"
import { type Kind, type Operation, StoreFailure, UnusableStore } from "../store/operation.js"
import type { RedisBackend } from "./backend.js"
import type { Connection } from "./connection.js"
import { Forbidden } from "./failure.js"

const START_WAIT_MILLIS = 250

/** What each kind's scripts call, besides `TIME`, and the `SET` and `DEL` of the probe that ends an outage. */
const COMMANDS: Record<Kind, ReadonlyArray<string>> = {
  rate: ["HGET", "HMGET", "HSET", "HDEL", "PEXPIRE"],
  concurrency: ["HGET", "HGETALL", "HLEN", "HSET", "HDEL", "PEXPIRE"],
  breaker: ["HGET", "HGETALL", "HSET", "HDEL", "PEXPIRE"],
  budget: ["GET"]
}

/** It runs each command once and leaves nothing behind. Its reply is the first command that was denied, if any. */
const LUA = `
local operands = { SET = { "", "XX" }, HSET = { "f", "" }, HGET = { "f" }, HMGET = { "f" }, HDEL = { "f" }, PEXPIRE = { 1 } }
local function apply(key)
  for command in parameters:gmatch("%S+") do
    local reply = redis.pcall(command, key, unpack(operands[command] or {}))
    if type(reply) == "table" and reply.err then
      if reply.err:find("user executing the script") then error({ err = "NOPERM to run '" .. command .. "'" }) end
      error(reply)
    end
    if command == "HSET" then redis.call("DEL", key) end
  end
  return ""
end`

const checkOf = (kind: Kind): Operation<undefined, undefined> => ({
  inMemory: () => undefined,
  lua: LUA,
  parameters: ["DEL", "SET", ...COMMANDS[kind]].join(" "),
  encode: () => [],
  decode: () => undefined
})

/**
 * The kinds that an ACL forbids, with the reason. It dies if no kind can be served, and learns nothing from a Redis
 * that is down or slow. Sockets keep real time, and so does this.
 */
export const checkAccount = (
  backend: RedisBackend,
  connection: Connection
): Effect.Effect<ReadonlyMap<Kind, StoreFailure>> =>
  Effect.async((resume) => {
    const kinds = Object.keys(COMMANDS) as Array<Kind>
    const forbidden = new Map<Kind, StoreFailure>()
    const { onChange } = connection
    const giveUpAt = performance.now() + START_WAIT_MILLIS
    const end = (failure?: StoreFailure) => {
      for (const request of requests) request.isSettled = true
      clearTimeout(timer)
      connection.onChange = onChange
      resume(failure === undefined ? Effect.succeed(new Map(forbidden)) : Effect.die(new UnusableStore(failure)))
    }
    const timer = setTimeout(end, START_WAIT_MILLIS)
    connection.onChange = () => {
      onChange()
      if (connection.failure() !== undefined) end()
    }
    // The first is asked twice, since a script's first run is an `EVAL` and its next an `EVALSHA`.
    const requests = [kinds[0]!, ...kinds].map((kind) => {
      const request = {
        operation: checkOf(kind),
        // No stage has an empty name.
        key: { kind, name: "", key: undefined },
        input: undefined,
        now: 0,
        isSettled: false,
        millisLeft: () => giveUpAt - performance.now(),
        settle: (result: unknown) => {
          if (request.isSettled) return
          request.isSettled = true
          if (result instanceof StoreFailure && result.misconfiguration !== undefined) {
            forbidden.set(kind, result)
            if (!(result instanceof Forbidden) || forbidden.size === kinds.length) return end(result)
          }
          if (requests.every(({ isSettled }) => isSettled)) end()
        }
      }
      return request
    })
    for (const request of requests) backend.execute(request)
    return Effect.sync(end)
  })
