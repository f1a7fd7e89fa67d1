import { describe, expect, it } from "@effect/vitest"
import { ConfigError, ConfigProvider, Effect, Logger } from "effect"
import { Backoff, Breaker, Policy, Retry, Timeout } from "effect-resilience"
import { Chaos, Fake, Simulation, Timeline } from "effect-resilience/testing"
import { defectOf } from "../support/timeline.js"

const simulate = (body, seed = 1) =>
  Simulation.run(Effect.gen(body), { seed }).pipe(Effect.provide(Logger.remove(Logger.defaultLogger)))
const failures = (stage, count = 2000) =>
  Effect.flatMap(stage, (chaos) => Effect.replicateEffect(Effect.isFailure(chaos(Effect.void)), count))
const share = (flags) => flags.filter(Boolean).length / flags.length
const configured = (env) =>
  Effect.withConfigProvider(
    Chaos.fromConfig(),
    ConfigProvider.fromMap(new Map(Object.entries(env)), { pathDelim: "_" })
  )

describe("Chaos", () => {
  it.effect("fails the given share of calls, and the same ones for the same seed", () =>
    Effect.gen(function* () {
      const run = (seed, worldSeed) =>
        simulate(function* () {
          return yield* failures(Chaos.error({ rate: 0.3, seed }))
        }, worldSeed)
      const first = yield* run(7, 1)
      expect(share(first)).toBeCloseTo(0.3, 1)
      expect(yield* run(7, 2)).toEqual(first)
      expect(yield* run(8, 1)).not.toEqual(first)
      expect(yield* run(undefined, 3)).toEqual(yield* run(undefined, 3))
      expect(yield* run(undefined, 3)).not.toEqual(yield* run(undefined, 4))
    })
  )

  it.effect("injects nothing at rate 0, and at rate 1 its own or the given error, without running the work", () =>
    simulate(function* () {
      expect(share(yield* failures(Chaos.error({ rate: 0 })))).toBe(0)
      const fake = yield* Fake.make([Effect.void])
      expect(yield* Effect.flip((yield* Chaos.error({ rate: 1 }))(fake.call))).toBeInstanceOf(Chaos.Injected)
      expect(yield* Effect.flip((yield* Chaos.error({ rate: 1, error: () => "mine" }))(fake.call))).toBe("mine")
      expect(yield* fake.count).toBe(0)
    })
  )

  it.effect("delays the work, and counts what it injected", () =>
    simulate(function* () {
      const chaos = yield* Chaos.latency({ rate: 1, delay: 250 })
      expect(yield* Timeline.run(chaos(Effect.sleep(10)))).toMatchObject({ elapsedMillis: 260 })
      expect((yield* chaos.snapshot).stages).toMatchObject([{ stage: "chaos-latency", state: { injected: 1 } }])
    })
  )

  for (const [kind, chaos] of Object.entries({
    latency: Chaos.latency({ rate: 1, delay: 500 }),
    error: Chaos.error({ rate: 1 }),
    hang: Chaos.hang({ rate: 1 })
  })) {
    it.effect(`has its ${kind} retried and counted against the dependency, wherever it stands`, () =>
      simulate(function* () {
        const stages = [
          Retry.make({ times: 5, backoff: Backoff.fixed(1) }),
          Breaker.make({ consecutiveFailures: 2, openFor: "1 minute" }),
          Timeout.make(100)
        ]
        for (const list of [stages.concat(chaos), [chaos, ...stages]]) {
          const { attempts, refusals } = yield* Timeline.run((yield* Policy.make(list))(Effect.void))
          expect(attempts.map(({ verdict }) => verdict)).toEqual(["transient", "transient"])
          expect(refusals).toMatchObject([{ error: "BreakerOpen" }])
        }
      })
    )
  }

  it.effect("is off until its Config switches it on", () =>
    simulate(function* () {
      const env = { CHAOS_ERROR_RATE: "1", CHAOS_LATENCY_RATE: "1", CHAOS_LATENCY: "2 seconds", CHAOS_SEED: "3" }
      expect((yield* (yield* configured(env)).snapshot).stages).toEqual([])
      const { elapsedMillis, exit } = yield* Timeline.run(
        (yield* configured({ ...env, CHAOS_ENABLED: "true" }))(Effect.void)
      )
      expect([elapsedMillis, (yield* Effect.flip(exit))._tag]).toEqual([2000, "Injected"])
    })
  )

  it.effect("makes a bad setting a typed error, and a bad option a defect", () =>
    Effect.gen(function* () {
      for (const bad of [{ CHAOS_HANG_RATE: "10" }, { CHAOS_LATENCY: "-1 seconds" }, { CHAOS_SEED: "0.5" }]) {
        const error = yield* Effect.flip(configured({ CHAOS_ENABLED: "true", ...bad }))
        expect(ConfigError.isInvalidData(error)).toBe(true)
        expect(error.message).toContain(Object.keys(bad)[0].replace("CHAOS_", ""))
      }
      expect((yield* defectOf(Chaos.hang({ rate: 2 }))).message).toContain("Chaos.hang: rate must be")
      expect((yield* defectOf(Chaos.latency({ rate: 1 }))).message).toContain("Chaos.latency: delay must be")
    })
  )
})
