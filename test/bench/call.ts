/**
 * The cost of one successful call through five stages, and of one refusal.
 */
import { Effect, Logger, LogLevel } from "effect"
import { Auto, Breaker, ConcurrencyLimit, Policy, RateLimit, Retry, Timeout } from "effect-resilience"
import { answer, cockatielFive, inPromises } from "./cockatielFive.js"
import { printRatio, race } from "./race.js"

const breaker = Breaker.make({ consecutiveFailures: 5, openFor: "1 hour" })
const five = Policy.make(
  [Timeout.make(10_000), Retry.make({ times: 3 }), breaker, ConcurrencyLimit.make({ limit: 100 }), Timeout.make(2000)],
  { name: "five" }
)

const work = Effect.promise(answer)

const inEffect = (call: Effect.Effect<unknown, unknown>) => (count: number) =>
  Effect.runPromise(Effect.replicateEffect(call, count, { discard: true }))

const calls = await Effect.runPromise(
  Effect.gen(function* () {
    const semaphore = yield* Effect.makeSemaphore(100)
    const open = yield* breaker
    yield* Effect.replicateEffect(Effect.exit(open(Effect.fail("down"))), 5)
    const spent = yield* RateLimit.make({ algorithm: "token-bucket", limit: 1, per: "1 hour" })
    yield* spent.take()
    const full = yield* ConcurrencyLimit.make({ limit: 1 })
    yield* Effect.zipRight(Effect.forkDaemon(full(Effect.async(() => {}))), Effect.yieldNow())
    return {
      ours: (yield* five)(work),
      auto: (yield* Auto.make({ timeout: 10_000 }))(work),
      effect: work.pipe(
        Effect.timeout(2000),
        semaphore.withPermits(1),
        Effect.retry({ times: 3 }),
        Effect.timeout(10_000)
      ),
      open: Effect.flip(open(work)),
      spent: Effect.flip(spent(work)),
      full: Effect.flip(full(work))
    }
  }).pipe(Logger.withMinimumLogLevel(LogLevel.Error))
)

const micros = await race(
  {
    ours: inEffect(calls.ours),
    auto: inEffect(calls.auto),
    effect: inEffect(calls.effect),
    cockatiel: inPromises(cockatielFive({})),
    cockatielTuned: inPromises(cockatielFive({ abortOnReturn: false })),
    open: inEffect(calls.open),
    spent: inEffect(calls.spent),
    full: inEffect(calls.full)
  },
  { count: 10_000 }
)

printRatio("five stages / Effect's combinators", micros.ours, micros.effect, 0.35)
printRatio("five stages / cockatiel", micros.ours, micros.cockatiel, 0.8)
printRatio("five stages / cockatiel with abortOnReturn: false", micros.ours, micros.cockatielTuned, 0.8)
printRatio("Auto / five stages", micros.auto, micros.ours, 1)
printRatio("refusal by an open breaker / five stages", micros.open, micros.ours, 0.5)
printRatio("refusal by a spent rate limit / five stages", micros.spent, micros.ours, 0.5)
printRatio("refusal by a full concurrency limit / five stages", micros.full, micros.ours, 0.5)
