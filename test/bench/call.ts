/**
 * The cost of one successful call through five stages, and of one refusal.
 */
import { Effect, Logger, LogLevel } from "effect"
import { Auto, ConcurrencyLimit, RateLimit } from "effect-resilience"
import { cockatielFive, inPromises } from "./cockatielFive.js"
import { load } from "./majors.js"
import { printRatio, race } from "./race.js"

const { breaker, combinators, five, inEffect, work } = await load(3)

const calls = await Effect.runPromise(
  Effect.gen(function* () {
    const open = yield* breaker
    yield* Effect.replicateEffect(Effect.exit(open(Effect.fail("down"))), 5)
    const spent = yield* RateLimit.make({ algorithm: "token-bucket", limit: 1, per: "1 hour" })
    yield* spent.take()
    const full = yield* ConcurrencyLimit.make({ limit: 1 })
    yield* Effect.zipRight(Effect.forkDaemon(full(Effect.async(() => {}))), Effect.yieldNow())
    return {
      auto: (yield* Auto.make({ timeout: 10_000 }))(work),
      open: Effect.flip(open(work)),
      spent: Effect.flip(spent(work)),
      full: Effect.flip(full(work))
    }
  }).pipe(Logger.withMinimumLogLevel(LogLevel.Error))
)

const micros = await race(
  {
    work: inEffect(work),
    ours: inEffect(five),
    auto: inEffect(calls.auto),
    effect: inEffect(combinators),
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
printRatio("the work alone / five stages", micros.work, micros.ours)
printRatio("Auto / five stages", micros.auto, micros.ours, 1)
printRatio("refusal by an open breaker / five stages", micros.open, micros.ours, 0.5)
printRatio("refusal by a spent rate limit / five stages", micros.spent, micros.ours, 0.5)
printRatio("refusal by a full concurrency limit / five stages", micros.full, micros.ours, 0.5)
