import { Cause, Effect, Exit, Fiber, Layer, Logger } from "effect"
import { describe, expect, it } from "vitest"
import { awaiting, makeRunner, thrownBy, unwrapRejection } from "../../src/compat/promise.js"
import { ambient, linkFibers, within } from "../../src/kernel/ambient.js"
import { currentContext, NO_CONTEXT } from "../../src/kernel/context.js"
import { AttemptContext } from "../../src/promise/ambient.js"

describe("what the bridge assumes of Effect", () => {
  it("a layer that needs no wait is built at once, and its fibers start at once with the refs that it set", async () => {
    const [lines, exits] = [[], []]
    const logger = Logger.replace(
      Logger.defaultLogger,
      Logger.make(({ message }) => lines.push(...message))
    )
    const runner = makeRunner(Effect.void, logger)
    runner.run(Effect.log("hello"), (exit) => exits.push(exit))
    expect([lines, exits]).toEqual([["hello"], [Exit.void]])
    await runner.dispose()
  })

  it("a layer that cannot be built fails each run", async () => {
    const runner = makeRunner(Effect.void, Layer.fail("no store"))
    const exit = await new Promise((resolve) => runner.run(Effect.void, resolve))
    expect(thrownBy(exit.cause)).toBe("no store")
  })

  it("a fiber that awaits can be interrupted", async () => {
    const fiber = Effect.runFork(awaiting(() => {}))
    expect(Cause.isInterruptedOnly((await Effect.runPromise(Fiber.interrupt(fiber))).cause)).toBe(true)
  })

  it("runPromise's wrapper holds the error itself", async () => {
    const error = new Error("own")
    expect(await Effect.runPromise(Effect.die(error)).catch(unwrapRejection)).toBe(error)
  })

  it("a fiber that starts at the root takes an attempt's context", () => {
    linkFibers()
    const context = new AttemptContext(NO_CONTEXT)
    const read = Effect.withFiberRuntime((fiber) => Effect.succeed(currentContext.get(fiber)))
    expect(within(context, () => Effect.runSync(read))).toBe(context)
  })

  it("a promise takes the context that its fiber has just set, and the fiber's starter does not", async () => {
    linkFibers()
    const context = { ...NO_CONTEXT }
    const read = Effect.promise(() => Promise.resolve().then(ambient))
    const seen = Effect.runPromise(Effect.zipRight(currentContext.set(context), Effect.all([read, read])))
    expect(ambient()).toBe(NO_CONTEXT)
    for (const each of await seen) expect(each).toBe(context)
  })
})
