import { describe, expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { RateLimit } from "effect-resilience"
import { execFile } from "node:child_process"
import { promisify } from "node:util"
import { admitted, algorithms } from "../../support/limiter.js"

const runScript = (...args) => promisify(execFile)(process.execPath, ["--expose-gc", "--import", "tsx", ...args])

describe("RateLimit.make", () => {
  it.effect.each(algorithms)("%s keeps limiting a busy key among 100,000 one-off keys", (algorithm) =>
    Effect.gen(function* () {
      const limiter = yield* RateLimit.make({ algorithm, limit: 3, per: "1 hour", maxKeys: 1000 })
      yield* admitted(limiter, 3, { key: "busy" })
      yield* limiter.take({ key: "heavy", cost: 3 })
      for (let index = 0; index < 100_000; index++) yield* limiter.take({ key: `once-${index}` })
      expect((yield* admitted(limiter, 1, { key: "busy" })) + (yield* admitted(limiter, 1, { key: "heavy" }))).toBe(0)
      expect((yield* limiter.snapshot).stages[0].state.keys).toBe(1000)
    })
  )

  it("lets a script end at once, unless a call is waiting", async () => {
    const { stdout } = await runScript("test/support/limiterScript.ts", "exit")
    expect(stdout).toBe("waited\n")
  })

  it("retains little for long keys, and for short ones cut from long text", async () => {
    const { stdout } = await runScript("test/support/limiterScript.ts", "long-keys")
    expect(Number(stdout)).toBeLessThan(4 * 2 ** 20)
  })
})
