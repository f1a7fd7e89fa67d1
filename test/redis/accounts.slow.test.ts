import { afterAll, beforeAll, describe, expect, it } from "@effect/vitest"
import { Cause, Config, Effect, Layer } from "effect"
import { RateLimit } from "effect-resilience"
import { RedisStore } from "effect-resilience/redis"
import { Redis } from "ioredis"
import { readFileSync } from "node:fs"
import { describeFleet } from "../fleet/contract.js"
import { hasRedis, scopedRedis, startRedis, until } from "../support/redis.js"
import { describeSharing } from "../support/sharing.js"
import { expectSharing, instanceOn, refusalOf } from "./support.js"

const act = Effect.promise
const leastRules = /ACL SETUSER app on >PASSWORD (.+)/.exec(readFileSync("docs/redis.md", "utf8"))[1].split(" ")

const addAccount = async (server, ...changes) => {
  expect(await server.cli("ACL", "SETUSER", "app", "reset", "on", ">secret", ...leastRules, ...changes)).toBe("OK")
  return `redis://app:secret@127.0.0.1:${server.port}`
}
const reasonFor = (store) =>
  Effect.map(refusalOf(instanceOn(store, { name: "api" })), (cause) => (Cause.squash(cause) as Error).message)

describe.skipIf(!hasRedis)("the least ACL of the docs", () => {
  let server, url
  beforeAll(async () => void (url = await addAccount((server = await startRedis()))))
  afterAll(() => server.stop())

  describeSharing("its account", () => RedisStore.layer({ url }))
  describeFleet("its account", () => RedisStore.layer({ url }), it.live, Effect.sleep)

  it.scopedLive("serves ioredis, and ends an outage", () =>
    Effect.gen(function* () {
      const client = new Redis(url, { enableReadyCheck: false })
      yield* Effect.addFinalizer(() => Effect.sync(() => client.disconnect()))
      yield* expectSharing({ client })
      const { rate } = yield* instanceOn({ client }, { name: "outage" })
      yield* act(() => server.cli("CONFIG", "SET", "maxmemory", 1))
      expect(yield* Effect.isSuccess(rate.take())).toBe(false)
      yield* act(() => server.cli("CONFIG", "SET", "maxmemory", 0))
      yield* until("the store is back", Effect.isSuccess(rate.take()))
    })
  )
})

describe.skipIf(!hasRedis)("an account that cannot be used", () => {
  let server
  beforeAll(async () => void (server = await startRedis()))
  afterAll(() => server.stop())

  const commands = leastRules.filter((rule) => rule.startsWith("+")).map((rule) => rule.slice(1))

  it.scopedLive.each(commands)("is refused at the start without %s", (command) =>
    Effect.gen(function* () {
      yield* act(() => server.cli("SCRIPT", "FLUSH"))
      const url = yield* act(() => addAccount(server, `-${command}`))
      // Redis 7.0 does not say which command a script was denied, and every script begins with this one.
      const named = command === "time" ? "(TIME|a command)" : command.toUpperCase()
      expect(yield* reasonFor({ url })).toMatch(new RegExp(`may not use ${named} `))
      expect(yield* act(() => server.cli("KEYS", "*:"))).toBe("")
    })
  )

  it.scopedLive("serves the kinds of stage whose keys it may use, and no other", () =>
    Effect.gen(function* () {
      const url = yield* act(() => addAccount(server, "resetkeys", "~resilience:v1:rate:*"))
      const limiter = RateLimit.shared({
        name: "api",
        limit: 1,
        per: 1000,
        storeTimeout: 30_000,
        onStoreFailure: "reject"
      })
      const take = Effect.flatMap(limiter, ({ take }) => take())
      expect((yield* Effect.provide(take, RedisStore.layer({ url }))).allowed).toBe(true)
      expect(yield* reasonFor({ url })).toContain("may not use our keys")
      const cause = yield* refusalOf(
        Layer.build(RedisStore.layerConfig({ url: Config.succeed(url), prefix: Config.succeed("other") }))
      )
      expect(Cause.squash(cause)).toMatchObject({ _tag: "ConfigError", message: expect.stringContaining("our keys") })
    })
  )

  it.scopedLive.each([
    { cause: "scripting is turned off", options: ["--rename-command", "EVAL", ""] },
    { cause: "it needs a password", options: ["--requirepass", "secret"] },
    { cause: "no such database", options: ["--databases", "1"], path: "/3" }
  ])("is refused when $cause", ({ cause, options, path = "" }) =>
    Effect.gen(function* () {
      const { url } = yield* scopedRedis(...options)
      expect(yield* reasonFor({ url: url + path })).toContain(cause)
    })
  )

  it.scopedLive("is refused through a client that was given a wrong password", () =>
    Effect.gen(function* () {
      const client = new Redis(server.url, { username: "nobody", password: "x", retryStrategy: () => 20 })
      yield* Effect.addFinalizer(() => Effect.sync(() => client.on("error", () => {}).disconnect()))
      expect(yield* reasonFor({ client })).toContain("password is wrong")
    })
  )

  it.scopedLive("is logged once as an error if it turns up later, even after an outage, and may be mended", () =>
    Effect.gen(function* () {
      const redis = yield* scopedRedis()
      const url = yield* act(() => addAccount(redis))
      const { logs, rate } = yield* instanceOn({ url }, { name: "api" })
      const take = Effect.isSuccess(rate.take({ key: "a" }))
      yield* act(() => redis.cli("CONFIG", "SET", "maxmemory", 1))
      expect(yield* take).toBe(false)
      yield* act(() => addAccount(redis, "resetkeys"))
      yield* act(() => redis.cli("CONFIG", "SET", "maxmemory", 0))
      const errors = () => logs.filter((line) => line.startsWith("ERROR"))
      yield* until(
        "the cause is logged",
        Effect.map(take, () => errors().length >= 2)
      )
      yield* act(() => addAccount(redis))
      yield* until("the store is back", take)
      // One from the rate limiter, and one from the breaker's reads.
      expect(errors()).toEqual(Array(2).fill(expect.stringContaining("the account may not use our keys")))
    })
  )
})
