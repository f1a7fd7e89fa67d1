/**
 * Runs the manual's snippets, and uses everything that they export. `.ci/manual` runs this test on the last
 * release's snippets too.
 */
import { Effect, Layer, Logger, LogLevel } from "effect"
import { readdirSync } from "node:fs"
import { Socket } from "node:net"
import { basename } from "node:path"
import { afterAll, beforeAll, describe, expect, it, vi } from "vitest"
import { hasRedis, startRedis } from "../../support/redis.js"
import { programs, uses } from "./uses.js"
import { inApp, load } from "./world.js"

/** test/config/stages.test.ts runs `cooldown.ts`, the one other file that the manual shows. */
const files = [
  ...readdirSync("examples/docs").flatMap((name) => (/(?<!\.test)\.ts$/.test(name) ? `examples/docs/${name}` : [])),
  "examples/fleet/server.ts",
  "examples/incident/protection.ts",
  "examples/observability/endpoint.ts"
]

/** A layer must build, an effect must succeed, and a policy must let a call through. */
const useByKind = (value) =>
  Effect.gen(function* () {
    if (Layer.isLayer(value)) return yield* Layer.build(value)
    if (Effect.isEffect(value)) {
      const result = yield* value
      if (typeof result === "function" && "snapshot" in result)
        expect(yield* result(Effect.succeed("through"))).toBe("through")
    } else if (typeof value === "function" && value.prototype === undefined) {
      throw new Error("Say in test/examples/snippets/uses.ts how to call this function")
    }
  })

describe.skipIf(!hasRedis)("the manual's snippets", () => {
  let redis
  beforeAll(async () => {
    redis = await startRedis()
    // An SDK has its maker's address built in, which no change to a snippet's text would catch.
    const connect = Reflect.get(Socket.prototype, "connect")
    vi.spyOn(Socket.prototype, "connect").mockImplementation(function (this: Socket, ...args) {
      const [first, second] = args.flat()
      const host = first?.host ?? (typeof second === "string" ? second : "localhost")
      if (!["127.0.0.1", "localhost"].includes(host)) throw new Error(`A snippet may not connect to ${host}`)
      return connect.apply(this, args)
    })
  })
  afterAll(() => redis.stop())

  it.each(files)("%s runs", (file) =>
    Effect.gen(function* () {
      const name = basename(file)
      const world = { ...(yield* load(file, redis.url)), redisUrl: redis.url }
      for (const program of world.programs) {
        yield* inApp({}, redis.url)(Effect.raceFirst(program, programs[name]!(world)))
      }
      for (const [key, value] of Object.entries(world.exported)) {
        const use = uses[name]?.[key] ?? useByKind
        const exit = yield* Effect.exit(inApp(world.everything, redis.url)(use(value, world)))
        expect.soft(exit._tag === "Success" ? "works" : String(exit.cause), key).toBe("works")
      }
    }).pipe(Effect.scoped, Logger.withMinimumLogLevel(LogLevel.Error), Effect.runPromise)
  )
})
