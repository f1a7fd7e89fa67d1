/** A process of a fleet, in the role that its arguments name. It reports to its parent, and waits for it between steps. */
import * as Effect from "effect/Effect"
import * as Logger from "effect/Logger"
import * as LogLevel from "effect/LogLevel"
import { once } from "node:events"
import * as Breaker from "../../src/stages/breaker/Breaker.js"
import * as ConcurrencyLimit from "../../src/stages/concurrency/ConcurrencyLimit.js"
import * as RedisStore from "../../src/redis/RedisStore.js"
import * as Retry from "../../src/stages/retry/Retry.js"
import * as RetryBudget from "../../src/stages/retry/RetryBudget.js"
import * as Backoff from "../../src/stages/retry/Backoff.js"

const [role, url] = process.argv.slice(2)
const common = { name: role!, storeTimeout: 30_000, onStoreFailure: "reject" } as const
const report = (message: unknown) => Effect.promise(() => (process.send!(message), once(process, "message")))
const down = Effect.fail({ transient: true })

/** How many of 20 calls at once are admitted. Their work never ends. */
const admittedBy = (policy) =>
  Effect.gen(function* () {
    const answers = yield* Effect.replicateEffect(
      Effect.async<number>((resume) => {
        const work = Effect.async(() => resume(Effect.succeed(1)))
        Effect.runFork(Effect.catchAll(policy(work), () => Effect.sync(() => resume(Effect.succeed(0)))))
      }),
      20,
      { concurrency: "unbounded" }
    )
    return answers.filter((answer) => answer === 1).length
  })

const roles = {
  *victim() {
    const limit = yield* ConcurrencyLimit.shared({ ...common, limit: 1, leaseFor: 2000 })
    const breaker = yield* Breaker.shared({
      ...common,
      consecutiveFailures: 1,
      openFor: 0,
      leaseFor: 2000,
      probeTimeout: Infinity
    })
    yield* Effect.flip(breaker(down))
    yield* Effect.repeat(Effect.delay(breaker.snapshot, 50), { times: 5 })
    yield* limit(breaker(report("holding")))
  },
  *racer() {
    const limit = yield* ConcurrencyLimit.shared({ ...common, limit: 25, leaseFor: "1 minute" })
    const breaker = yield* Breaker.shared({ ...common, leaseFor: "1 minute", probeTimeout: Infinity })
    const budget = RetryBudget.shared({ ...common, ratio: 0, minPerSecond: 1 / 36, window: "1 hour" })
    const retry = yield* Retry.make({ times: 10, backoff: Backoff.fixed(0), budget })
    yield* Effect.repeat(Effect.delay(breaker.state, 10), { until: (state) => state === "half-open" }).pipe(
      Effect.timeout("1 minute")
    )
    yield* report("ready")
    let attempts = 0
    const failing = Effect.flip(retry(Effect.suspend(() => (attempts++, down))))
    const [leases, probes] = yield* Effect.all(
      [admittedBy(limit), admittedBy(breaker), Effect.replicateEffect(failing, 5)],
      { concurrency: "unbounded" }
    )
    yield* report([leases, probes, attempts - 5])
  },
  *script() {
    const hour = "1 hour"
    const limit = yield* ConcurrencyLimit.shared({ ...common, limit: 1, leaseFor: hour })
    const breaker = yield* Breaker.shared({ ...common, syncEvery: hour })
    const budget = yield* RetryBudget.shared({ ...common, window: hour })
    yield* limit(breaker(budget.track(Effect.void)))
  }
}

const main = Effect.gen(roles[role!]).pipe(Logger.withMinimumLogLevel(LogLevel.None))
await Effect.runPromise(Effect.provide(main, RedisStore.layer({ url: url! })))
