import { Cause, Effect, Exit } from "effect"
import { describe, expect, it } from "vitest"
import { withExit } from "../../src/compat/regions.js"
import { afterwards } from "../../src/kernel/chain.js"

describe("steps that follow one exit", () => {
  const seen = (exit) => Effect.succeed(Exit.isSuccess(exit) ? exit.value : `failed: ${Cause.squash(exit.cause)}`)

  it.each([Exit.succeed(1), Exit.fail(1)])("run from the inside out, at each run: $_tag", (exit) => {
    const order = []
    const effect = ["a", "b", "c"].reduce((inner, name) => afterwards(inner, () => order.push(name)), exit)
    expect([Effect.runSyncExit(effect)._tag, Effect.runSyncExit(effect)._tag]).toEqual([exit._tag, exit._tag])
    expect(order.join("")).toBe("abcabc")
  })

  it("give the outer step what the inner one returns, waits for or throws", async () => {
    const fault = () => {
      throw "defect"
    }
    const steps = [() => Exit.succeed(2), () => Effect.promise(async () => 3), () => Exit.fail("error"), fault]
    const results = steps.map((step) => Effect.runPromise(withExit(withExit(Exit.succeed(1), step), seen)))
    expect(await Promise.all(results)).toEqual([2, 3, "failed: error", "failed: defect"])
  })

  it("leave the inner effect as it was", () => {
    const inner = withExit(Exit.succeed(1), seen)
    expect([withExit(inner, () => Exit.succeed(2)), inner].map((each) => Effect.runSync(each))).toEqual([2, 1])
  })
})
