/**
 * Dependencies that limit their callers themselves: by a quota, or by a pool of connections.
 */
import { Clock, Effect, Fiber, Logger, LogLevel } from "effect"
import { Simulation } from "effect-resilience/testing"
import { describe, expect, it } from "vitest"
import { seeded } from "../../support/auto/dependency.js"
import { contenders, HARM } from "../../support/auto/play.js"
import { Quota, type QuotaTerms } from "../../support/auto/quota.js"
import type { Contender } from "../../support/auto/trial.js"

/** Makes a fresh dependency. `kind` is drawn once for each call, from 0 to 1. */
type Dependency = (random: () => number) => (now: number, kind: number) => Effect.Effect<void, unknown>

interface Traffic {
  readonly timeout: number
  readonly perSecond: number
  /** The rate of the first five seconds, if that differs. */
  readonly atFirst?: number
  readonly repeatable?: true
}

const successOf = (contender: Contender, dependency: Dependency, traffic: Traffic, seed: number) =>
  Effect.gen(function* () {
    const { perSecond, atFirst = perSecond, repeatable, timeout } = traffic
    const policy = yield* contender(timeout)
    const [random, answer] = [seeded(seed), dependency(seeded(-seed))]
    const calls = []
    while (calls.length < 40 * perSecond) {
      yield* Effect.sleep((-Math.log(random()) * 1000) / (calls.length < 5 * atFirst ? atFirst : perSecond))
      const kind = random()
      const work = Effect.flatMap(Clock.currentTimeMillis, (now) => answer(now, kind))
      calls.push(yield* Effect.forkDaemon(Effect.isSuccess(policy.run(work, { repeatable }))))
    }
    return (100 * (yield* Effect.forEach(calls, Fiber.join)).filter(Boolean).length) / calls.length
  }).pipe(Effect.scoped, Logger.withMinimumLogLevel(LogLevel.None), (run) =>
    Effect.runPromise(Simulation.run(run, { seed }))
  )

const leadOf = async (dependency: Dependency, traffic: Traffic, seed: number) =>
  (await successOf(contenders.auto, dependency, traffic, seed)) -
  (await successOf(contenders.bare, dependency, traffic, seed))

const tooMany = Effect.delay(Effect.fail({ status: 429, headers: { "retry-after": "1" } }), 5)

const behind =
  (terms: Omit<QuotaTerms, "wait">, refusal: Effect.Effect<never, unknown>): Dependency =>
  (random) => {
    const quota = new Quota({ ...terms, wait: "unsaid" }, random)
    return (now) => (quota.take(now) === undefined ? Effect.sleep(80) : refusal)
  }

/** Each admits 25 calls a second. */
const quotas: Record<string, Dependency> = {
  "a fixed window": behind({ kind: "fixed window", size: 25, window: 1000, countsRefused: false }, tooMany),
  "a sliding window": behind({ kind: "sliding window", size: 25, window: 1000, countsRefused: false }, tooMany),
  "a shallow bucket": behind({ kind: "bucket", size: 5, window: 200, countsRefused: false }, tooMany)
}

describe.each([1, 2, 3])("with seed %i, Auto", (seed) => {
  describe.each([27, 40])("at %i calls a second", (perSecond) => {
    it.each(Object.entries(quotas))("uses the whole quota of %s that rounds its waits up", async (_, quota) => {
      expect(await leadOf(quota, { timeout: 3000, perSecond }, seed)).toBeGreaterThan(0)
    })
  })

  it.each([
    ["a 429 without a wait", { status: 429 }],
    ["a wait of a few milliseconds", { status: 429, headers: { "retry-after-ms": "20" } }],
    ["AWS's throttling", { name: "ThrottlingException", $metadata: { httpStatusCode: 400 } }]
  ])("keeps within a quota that counts refused requests too, and answers with %s", async (_, error) => {
    const strict = behind({ kind: "sliding window", size: 28, window: 1000, countsRefused: true }, Effect.fail(error))
    // A bare timeout gets about 80%, and retries that never stop leave under a third.
    expect(
      await successOf(contenders.auto, strict, { timeout: 3000, perSecond: 24, repeatable: true }, seed)
    ).toBeGreaterThan(90)
  })

  describe.each([{}, { "retry-after": "1" }])("after 429s with the headers %o", (headers) => {
    const spells: Record<string, (now: number, draw: number) => boolean> = {
      "a second of them": (now) => now > 2000 && now < 3000,
      "scattered ones": (now, draw) => now < 4000 && draw < 0.4
    }
    it.each(Object.entries(spells))("does not keep its pace when traffic rises after %s", async (_, isRefused) => {
      const mended: Dependency = (random) => (now) =>
        isRefused(now, random()) ? Effect.fail({ status: 429, headers }) : Effect.sleep(30)
      for (const timeout of [4000, 10_000]) {
        const traffic: Traffic = { timeout, atFirst: 3, perSecond: 30, repeatable: true }
        expect(await leadOf(mended, traffic, seed)).toBeGreaterThanOrEqual(0)
      }
    })
  })

  it("does not hold other calls back for one route that always answers 429 without a wait", async () => {
    const routes: Dependency = () => (_, kind) => (kind < 0.3 ? Effect.fail({ status: 429 }) : Effect.sleep(80))
    expect(await leadOf(routes, { timeout: 2500, perSecond: 40, repeatable: true }, seed)).toBeGreaterThan(-1)
  })

  it("does not pause slow calls again for one route that always asks for a wait", async () => {
    const routes: Dependency = (random) => (_, kind) => (kind < 0.1 ? tooMany : Effect.sleep(600 + 1200 * random()))
    expect(await leadOf(routes, { timeout: 2500, perSecond: 40 }, seed)).toBeGreaterThan(-HARM)
  })

  it("does not fill a pool with resends of the few reads that wait for a lock", async () => {
    const pool: Dependency = () => {
      const connections = Effect.unsafeMakeSemaphore(25)
      return (now, kind) => {
        const query = Effect.sleep(kind < 0.03 && now > 4000 && now < 14_000 ? 14_000 - now : 5)
        // As with pg, a query keeps its connection when its caller leaves.
        return Effect.flatMap(Effect.forkDaemon(connections.withPermits(1)(query)), Fiber.join)
      }
    }
    expect(await leadOf(pool, { timeout: 1000, perSecond: 45, repeatable: true }, seed)).toBeGreaterThan(-HARM)
  })

  it("goes on resending while most attempts are lost", async () => {
    const lossy: Dependency = (random) => (now) => (now > 4000 && random() < 0.6 ? Effect.never : Effect.sleep(50))
    expect(await leadOf(lossy, { timeout: 1000, perSecond: 45, repeatable: true }, seed)).toBeGreaterThan(20)
  })
})
