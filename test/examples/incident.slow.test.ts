import { describe, expect, it } from "@effect/vitest"
import { Effect, Fiber, Logger, LogLevel } from "effect"
import { spawn } from "node:child_process"
import { once } from "node:events"
import { createInterface } from "node:readline"
import { figuresOf, type Sample } from "../../examples/incident/figures.js"
import { type Parameters, parameters } from "../../examples/incident/parameters.js"
import { naive, policies } from "../../examples/incident/protection.js"
import { summary, timeline } from "../../examples/incident/report.js"
import { run } from "../../examples/incident/run.js"
import { until } from "../http/server/harness.js"

describe("the figures", () => {
  const given: Parameters = {
    ...parameters,
    requestsPerSecond: 10,
    durationMillis: 10_000,
    fault: { fromMillis: 2000, untilMillis: 4000, serviceMillis: 800 }
  }
  const load = (isOk: (at: number) => boolean): Array<Sample> =>
    Array.from({ length: 100 }, (_, index) => ({
      sentAtMillis: index * 100,
      latencyMillis: index + 1,
      ok: isOk(index * 100)
    }))
  const recovery = (isOk: (at: number) => boolean) =>
    figuresOf({ requests: load(isOk).toReversed(), bankCalls: [] }, given).recoveryMillis

  it("count requests by when they were sent and bank calls by when they came", () => {
    const bankCalls = [0, 1999, ...Array.from({ length: 50 }, (_, index) => 2000 + index * 40), 4000]
    const figures = figuresOf({ requests: load((at) => at < 2000), bankCalls }, given)
    expect(figures).toMatchObject({
      sent: 100,
      succeeded: 20,
      latency: { p50Millis: 50, p99Millis: 99 },
      successLatency: { p50Millis: 10, p99Millis: 20 },
      bankCallsPerRequest: 2.5,
      recoveryMillis: undefined
    })
    expect(figures.timeline.slice(1, 3)).toEqual([
      { sent: 10, succeeded: 10, bankCalls: 1 },
      { sent: 10, succeeded: 0, bankCalls: 25 }
    ])
    const results = [{ name: "run", figures }]
    expect(summary(given, results)).toMatch(/20 of 100 \(20%\)[^]*50 \/ 99 ms[^]*2\.50[^]*still down after 6 s/)
    expect(timeline(given, results)).toMatch(/bank calls +1 +1 +25 +25 +1 +0/)
  })

  it("time the recovery to the answer of the first request after which service holds", () => {
    expect(recovery((at) => at >= 5500)).toBe(1500 + 56)
    expect(recovery((at) => at >= 5500 || at === 4200)).toBe(1500 + 56)
    expect(recovery((at) => at >= 5500 && at !== 8000)).toBe(1500 + 56)
  })

  it("see no recovery in a relapse, or in the run's last moments", () => {
    expect(recovery((at) => at < 6000)).toBeUndefined()
    expect(recovery((at) => at >= 9500)).toBeUndefined()
  })

  it("have no latency of successes when there are none", () => {
    expect(figuresOf({ requests: load(() => false), bankCalls: [] }, given).successLatency).toBeUndefined()
  })
})

describe("a short run on real servers", () => {
  const short: Parameters = {
    ...parameters,
    requestsPerSecond: 5,
    durationMillis: 8000,
    bank: { connections: 2, serviceMillis: 150 },
    fault: { fromMillis: 500, untilMillis: 4000, serviceMillis: 1000 }
  }

  it.live("shows a retry storm with naive retries, and none with policies", () =>
    Effect.gen(function* () {
      const storm = figuresOf(yield* run(short, naive), short)
      const calm = figuresOf(yield* Logger.withMinimumLogLevel(run(short, policies), LogLevel.Error), short)
      expect([storm.sent, calm.sent]).toEqual([40, 40])
      expect(storm.recoveryMillis).toBeUndefined()
      expect(storm.bankCallsPerRequest).toBeGreaterThan(calm.bankCallsPerRequest)
      expect(calm.bankCallsPerRequest).toBeLessThanOrEqual(1.3)
      expect(calm.succeeded).toBeGreaterThan(storm.succeeded)
    })
  )

  it.live("stops its servers when it is interrupted", () =>
    Effect.gen(function* () {
      let urls: Array<string> = []
      let hasBegun = false
      const running = yield* Effect.fork(
        run(parameters, naive, {
          onStarted: (started) => Effect.sync(() => (urls = Object.values(started))),
          onProgress: () => Effect.sync(() => (hasBegun = true))
        })
      )
      const ask = Effect.forEach([0, 1, 2], (index) => Effect.isSuccess(Effect.tryPromise(() => fetch(urls[index]!))))
      yield* until(() => hasBegun)
      expect(yield* ask).toEqual([true, true, true])
      yield* Fiber.interrupt(running)
      expect(yield* ask).toEqual([false, false, false])
    })
  )
})

it("the program ends on Ctrl-C in the middle of the fault", async ({ onTestFinished }) => {
  const child = spawn(process.execPath, ["--import", "tsx", "examples/incident/main.ts"], { stdio: "pipe" })
  onTestFinished(() => void child.kill("SIGKILL"))
  const exited = once(child, "exit")
  const lines: Array<string> = []
  for await (const line of createInterface(child.stdout)) {
    lines.push(line)
    if (line.includes("bank SLOW") && !child.killed) child.kill("SIGINT")
  }
  const [, signal] = await exited
  expect(signal).toBeNull()
  expect(lines.at(-1)).toBe("Interrupted. The servers have stopped.")
})
