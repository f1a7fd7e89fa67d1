/**
 * The host's timers and `performance.now()` are simulated, so that a pause is a jump of time in which no timer runs.
 */
import { afterAll, beforeAll, describe, expect, it, vi } from "vitest"
import { Effect, Exit, Fiber, Stream } from "effect"
import { Backoff, Breaker, Hedge, Policy, Retry, Timeout } from "effect-resilience"
import { PauseLog } from "../../src/lib/pauseLog.js"

let now = performance.now()
const timers = new Set()
const addTimer = (task, millis, everyMillis) => {
  const timer = { task, at: now + millis, everyMillis }
  timers.add(timer)
  return timer
}

beforeAll(() => {
  vi.spyOn(performance, "now").mockImplementation(() => now)
  vi.stubGlobal("setTimeout", (task, millis) => addTimer(task, millis))
  vi.stubGlobal("setInterval", (task, millis) => addTimer(task, millis, millis))
  for (const name of ["clearTimeout", "clearInterval"]) vi.stubGlobal(name, (timer) => timers.delete(timer))
})
afterAll(() => {
  vi.unstubAllGlobals()
  vi.restoreAllMocks()
})

/** Effect 4 takes a turn of the event loop for each fiber that it wakes. */
const settle = async () => {
  for (let turn = 0; turn < 10; turn++) await new Promise((resolve) => setImmediate(resolve))
}
const pause = (millis) => (now += millis)
const pass = async (millis) => {
  for (let step = 0; step < millis; step++) {
    now++
    for (const timer of [...timers].filter(({ at }) => at <= now)) {
      if (timer.everyMillis === undefined) timers.delete(timer)
      else timer.at = now + timer.everyMillis
      timer.task()
      await settle()
    }
  }
}

/** Starts a call whose attempts are answered by hand. */
const start = async (stages, options) => {
  const breaker = Effect.runSync(Breaker.make({ consecutiveFailures: 1, ...options }))
  const policy = Effect.runSync(Policy.make(stages(Effect.succeed(breaker))))
  const answers = []
  const fiber = Effect.runFork(policy(Effect.async((resume) => void answers.push(() => resume(Effect.void)))))
  await settle()
  const answer = () => (answers.at(-1)(), settle())
  return { answer, answers, fiber, policy, state: () => Effect.runSync(breaker.state) }
}

describe("after a pause of this process", () => {
  it("an answer that came during it is read before the timeout fires", async () => {
    const { answer, fiber } = await start((breaker) => [breaker, Timeout.make(200)])
    pause(900)
    await pass(1)
    await answer()
    expect(fiber.unsafePoll()).toEqual(Exit.void)
  })

  it.each([
    ["ends in it", 900, 20],
    ["ends after it", 150, 60]
  ])("a timeout that %s is retried and not counted", async (_, paused, after) => {
    const retry = Retry.make({ times: 1, backoff: Backoff.fixed(0) })
    const { answer, answers, state } = await start((breaker) => [retry, breaker, Timeout.make(200)])
    pause(paused)
    await pass(after)
    expect([answers.length, state()]).toEqual([2, "closed"])
    await answer()
  })

  it("a timeout that began after it counts, and so does a hang through it", async () => {
    const hung = await start((breaker) => [breaker, Timeout.make(1000)])
    pause(300)
    const late = await start((breaker) => [breaker, Timeout.make(200)])
    await pass(720)
    expect([hung.state(), late.state()]).toEqual(["open", "open"])
  })

  it("a timeout counts if the pause took under a tenth of it", async () => {
    const { state } = await start((breaker) => [Policy.make([breaker, Timeout.make(2000)], { hungAfter: "1 hour" })])
    pause(150)
    await pass(1900)
    expect(state()).toBe("open")
  })

  it("a call that its caller leaves is not hung for it", async () => {
    const { fiber, state } = await start((breaker) => [breaker])
    pause(900)
    await Effect.runPromise(Fiber.interrupt(fiber))
    expect(state()).toBe("closed")
  })

  it("a success that it held up does not make later hangs look normal", async () => {
    const { answer, policy, state } = await start((breaker) => [breaker])
    pause(5000)
    await answer()
    const hung = Effect.runFork(policy(Effect.never))
    await pass(600)
    await Effect.runPromise(Fiber.interrupt(hung))
    expect(state()).toBe("open")
  })

  it("a probe has the whole of its probeTimeout", async () => {
    const { answer, policy, state } = await start((breaker) => [breaker], { openFor: 10, probeTimeout: 200 })
    await answer()
    Effect.runSyncExit(policy(Effect.fail("down")))
    await pass(20)
    const probe = Effect.runFork(policy(Effect.never))
    await settle()
    pause(900)
    await pass(195)
    expect([state(), Effect.runSync(Effect.flip(policy(Effect.void))).retryAfter]).toEqual(["half-open", undefined])
    await pass(6)
    expect(state()).toBe("open")
    await Effect.runPromise(Fiber.interrupt(probe))
  })

  it("a stream has the whole of its idleTimeout", async () => {
    const stalls = Stream.concat(Stream.make(1), Stream.never)
    const guarded = Effect.runSync(Policy.make([])).stream(stalls, { idleTimeout: 200 })
    const fiber = Effect.runFork(Effect.flip(Stream.runDrain(guarded)))
    await settle()
    pause(900)
    await pass(190)
    expect(fiber.unsafePoll()).toBe(null)
    await pass(40)
    expect(fiber.unsafePoll()).toMatchObject({ value: { _tag: "TimedOut", limit: "read" } })
  })

  it("a call is not slow for it", async () => {
    const { answer, state } = await start((breaker) => [breaker], { slowAfter: 100, minimumCalls: 1 })
    pause(900)
    await answer()
    expect(state()).toBe("closed")
  })

  it("a call is not hedged for it, and is once it is late all the same", async () => {
    const { answer, answers } = await start(() => [Hedge.make({ after: 50 })])
    pause(900)
    await pass(40)
    expect(answers).toHaveLength(1)
    await pass(40)
    expect(answers).toHaveLength(2)
    await answer()
  })
})

it("the heartbeat stops once nothing is under way, and the time until the next call is no pause", async () => {
  await pass(50)
  expect(timers.size).toBe(0)
  pause(5000)
  const { state } = await start((breaker) => [breaker, Timeout.make(50)])
  await pass(100)
  expect([state(), timers.size]).toEqual(["open", 0])
})

it("PauseLog sums the parts of its last 64 pauses that lie after an instant", () => {
  const log = new PauseLog()
  for (const at of [0, 99, 199, 250, 1250]) log.beat(at)
  expect([0, 149, 250, 1000, 1250].map((at) => log.millisSince(at))).toEqual([1100, 1050, 1000, 250, 0])
  for (let count = 1; count <= 100; count++) log.beat(1250 + 100 * count)
  expect(log.millisSince(0)).toBe(6400)
})
