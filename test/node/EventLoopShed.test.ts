import { afterEach, beforeEach, describe, expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { Priority } from "effect-resilience"
import { EventLoopShed } from "effect-resilience/node"
import { vi } from "vitest"
import { prepareChange } from "../../src/kernel/reconfigure.js"
import { defectOf } from "../support/timeline.js"

const admitted = (shed) =>
  Effect.filter(["critical", "high", "normal", "low"], (level) =>
    Effect.isSuccess(Priority.withLevel(shed(Effect.void), level))
  )

describe("EventLoopShed on a scripted loop", () => {
  let now = 0
  const block = (millis) => (now += millis)
  const run = (millis) => {
    for (let step = 0; step < millis; step++) {
      now++
      vi.advanceTimersByTime(1)
    }
  }
  beforeEach(() => {
    vi.useFakeTimers({ toFake: ["setInterval", "clearInterval"] })
    vi.spyOn(performance, "now").mockImplementation(() => now)
  })
  afterEach(() => {
    vi.useRealTimers()
    vi.restoreAllMocks()
  })

  it.scoped("sheds one priority after another as a turn of the loop drags on", () =>
    Effect.gen(function* () {
      const shed = yield* EventLoopShed.make()
      run(1000)
      expect(yield* admitted(shed)).toHaveLength(4)
      const after = (millis) => Effect.suspend(() => (block(millis), admitted(shed)))
      expect(yield* after(80)).toEqual(["critical", "high", "normal"])
      expect(yield* after(50)).toEqual(["critical", "high"])
      expect(yield* after(100)).toEqual(["critical"])
      expect(yield* after(200)).toEqual([])
    })
  )

  it.scoped("refuses the backlog of a long stall, and soon admits again", () =>
    Effect.gen(function* () {
      const shed = yield* EventLoopShed.make()
      block(5000)
      run(40)
      expect(yield* Effect.flip(shed(Effect.void))).toMatchObject({ _tag: "Overloaded", reason: "event-loop" })
      run(250)
      expect(yield* admitted(shed)).toHaveLength(4)
    })
  )

  it.scoped("is over an hour's freeze as soon as over a short stall, and lets critical calls through", () =>
    Effect.gen(function* () {
      const shed = yield* EventLoopShed.make()
      block(3_600_000)
      run(20)
      expect(yield* admitted(shed)).toEqual(["critical"])
      run(120)
      expect(yield* admitted(shed)).toHaveLength(4)
    })
  )

  it.scoped("keeps what it has measured when its limit changes", () =>
    Effect.gen(function* () {
      const shed = yield* EventLoopShed.make({ maxDelay: "1 second" })
      block(500)
      expect(yield* admitted(shed)).toHaveLength(4)
      expect(() => prepareChange(shed, { maxDelay: 0 })).toThrow("maxDelay must be")
      prepareChange(shed, { maxDelay: 100 })()
      expect(yield* admitted(shed)).toEqual(["critical"])
      expect((yield* shed.snapshot).stages).toEqual([
        { stage: "event-loop", settings: { maxDelayMillis: 100 }, state: { delayMillis: 300 } }
      ])
      expect(vi.getTimerCount()).toBe(1)
    })
  )

  it.effect("stops its timer with its scope, and then refuses nothing", () =>
    Effect.gen(function* () {
      const shed = yield* Effect.scoped(EventLoopShed.make())
      block(5000)
      expect(vi.getTimerCount()).toBe(0)
      expect(yield* admitted(shed)).toHaveLength(4)
    })
  )
})

describe("EventLoopShed on the real loop", () => {
  it.scopedLive("refuses after the loop was blocked, and admits once it turns freely", () =>
    Effect.gen(function* () {
      const shed = yield* EventLoopShed.make()
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 200)
      expect((yield* Effect.flip(shed(Effect.void))).reason).toBe("event-loop")
      const served = Effect.eventually(Effect.delay(shed(Effect.succeed("served")), 20))
      expect(yield* Effect.timeout(served, "1 minute")).toBe("served")
    })
  )

  it.scopedLive("holds nothing that keeps the process alive", () =>
    Effect.gen(function* () {
      const timers = () => process.getActiveResourcesInfo().filter((kind) => kind === "Timeout").length
      const before = timers()
      yield* EventLoopShed.make()
      expect(timers()).toBe(before)
    })
  )

  it.scoped("refuses a bad option by name", () =>
    Effect.gen(function* () {
      expect((yield* defectOf(EventLoopShed.make({ maxDelay: -1 }))).message).toContain("maxDelay must be")
    })
  )
})
