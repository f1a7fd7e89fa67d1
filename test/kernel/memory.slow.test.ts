import { expect, it } from "@effect/vitest"
import { Effect, Fiber } from "effect"
import { Deadline, Policy, Retry, Timeout } from "effect-resilience"
import { setFlagsFromString } from "node:v8"
import { runInNewContext } from "node:vm"

setFlagsFromString("--expose-gc")
const collectGarbage = runInNewContext("gc")

const idle = Effect.async(() => {})
const job = Effect.flatMap(Policy.make([]), (policy) => policy(idle))

/** Whether what a call's work refers to is still in memory, while a fiber that it forked runs on. */
const isKeptBy = async (background) => {
  const policy = await Effect.runPromise(Policy.make([Timeout.make("1 minute"), Retry.make({ times: 1 })]))
  const call = () => {
    const payload = { background }
    const forked = Effect.runPromise(policy(Effect.suspend(() => payload.background)))
    return [new WeakRef(payload), forked]
  }
  const [payload, forked] = call()
  const fiber = await forked
  for (let round = 0; round < 3; round++) {
    await new Promise((resolve) => setTimeout(resolve, 5))
    collectGarbage()
  }
  const isKept = payload.deref() !== undefined
  await Effect.runPromise(Fiber.interrupt(fiber))
  return isKept
}

it("background work under Deadline.clear does not keep its call in memory, as a plain fork does", async () => {
  expect(await isKeptBy(Effect.forkDaemon(job))).toBe(true)
  expect(await isKeptBy(job.pipe(Deadline.clear, Effect.forkDaemon))).toBe(false)
  expect(await isKeptBy(job.pipe(Effect.forkDaemon, Deadline.clear))).toBe(false)
})
