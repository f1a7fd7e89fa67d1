/**
 * What shared concurrency limits, retry budgets and breakers cost: time a call, and memory a key in Redis.
 *
 *   npx tsx test/bench/fleet.ts
 */
import { Duration, Effect, Logger, LogLevel } from "effect"
import * as Breaker from "../../src/stages/breaker/Breaker.js"
import * as ConcurrencyLimit from "../../src/stages/concurrency/ConcurrencyLimit.js"
import * as RedisStore from "../../src/redis/RedisStore.js"
import * as Retry from "../../src/stages/retry/Retry.js"
import * as RetryBudget from "../../src/stages/retry/RetryBudget.js"
import { startRedis } from "../support/redis.js"

const redis = await startRedis()
const common = { name: "bank", storeTimeout: 30_000 }
const CALLS = 5000

/** The best of three rounds. */
const microsOf = (policy, concurrency) =>
  Effect.replicateEffect(policy(Effect.void), CALLS, { concurrency, discard: true }).pipe(
    Effect.timed,
    Effect.replicateEffect(3),
    Effect.map((rounds) => Math.min(...rounds.map(([time]) => (Duration.toMillis(time) * 1000) / CALLS)))
  )

const showBytes = (what, kind) =>
  Effect.promise(async () => {
    const key = await redis.cli("KEYS", `*:${kind}:*`)
    console.log(`${what}: ${await redis.cli("MEMORY", "USAGE", key, "SAMPLES", 0)} bytes`)
  })

const main = Effect.gen(function* () {
  const pairs = {
    "concurrency limit": [ConcurrencyLimit.make({ limit: 1000 }), ConcurrencyLimit.shared({ ...common, limit: 1000 })],
    "retry budget": [Retry.make({ times: 1 }), Retry.make({ times: 1, budget: RetryBudget.shared(common) })],
    breaker: [Breaker.make(), Breaker.shared(common)]
  }
  for (const [what, [local, shared]] of Object.entries(pairs)) {
    for (const callers of what === "concurrency limit" ? [1, 100] : [1]) {
      const [near, far] = [yield* microsOf(yield* local, callers), yield* microsOf(yield* shared, callers)]
      console.log(`${what}, ${callers} at once: ${far.toFixed(1)} µs a call, ${(far / near).toFixed(1)} times local`)
    }
  }

  for (let instances = 1; instances <= 10; instances++) {
    const limit = yield* ConcurrencyLimit.shared({ ...common, limit: 1000 })
    yield* Effect.forkScoped(limit(Effect.never))
    yield* Effect.sleep(100)
    if (instances === 1 || instances === 10) yield* showBytes(`leases of ${instances} instances`, "concurrency")
  }
  yield* Effect.promise(() => redis.cli("FLUSHALL"))
  const budget = yield* RetryBudget.shared({ ...common, window: 1000 })
  yield* Effect.replicateEffect(Effect.delay(budget.track(Effect.void), 20), 75)
  yield* showBytes("a budget in steady use", "budget")
  const breaker = yield* Breaker.shared({ ...common, consecutiveFailures: 1, perKey: true })
  for (let keys = 1; keys <= 1000; keys++) {
    yield* Effect.flip(breaker.run(Effect.fail("down"), { key: `host-${keys}` }))
    yield* Effect.sleep(keys === 1 || keys === 1000 ? 1000 : 5)
    if (keys === 1 || keys === 1000) yield* showBytes(`a breaker with ${keys} open`, "breaker")
  }
})

await main
  .pipe(
    Effect.scoped,
    Effect.provide(RedisStore.layer({ url: redis.url })),
    Logger.withMinimumLogLevel(LogLevel.None),
    Effect.runPromise
  )
  .finally(() => redis.stop())
