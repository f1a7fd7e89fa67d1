/**
 * The cost of one successful `execute` through five stages, beside cockatiel's. It is the CPU time of each contender's
 * best round, which other load on the machine disturbs least.
 */
import * as cockatiel from "cockatiel"
import { Breaker, ConcurrencyLimit, Policy, Retry, Timeout } from "effect-resilience"
import { PromisePolicy } from "effect-resilience/promise"
import { printRatio } from "./race.js"

const CALLS = 3000
const ROUNDS = 12

const ours = PromisePolicy.make(
  Policy.make([
    Timeout.make(10_000),
    Retry.make({ times: 3 }),
    Breaker.make({ consecutiveFailures: 5, openFor: "1 hour" }),
    ConcurrencyLimit.make({ limit: 100 }),
    Timeout.make(2000)
  ])
)

const cockatielFive = (options: { abortOnReturn?: boolean }) =>
  cockatiel.wrap(
    cockatiel.timeout(10_000, { strategy: cockatiel.TimeoutStrategy.Aggressive, ...options }),
    cockatiel.retry(cockatiel.handleAll, { maxAttempts: 3, backoff: new cockatiel.ExponentialBackoff() }),
    cockatiel.circuitBreaker(cockatiel.handleAll, {
      halfOpenAfter: 3_600_000,
      breaker: new cockatiel.ConsecutiveBreaker(5)
    }),
    cockatiel.bulkhead(100),
    cockatiel.timeout(2000, { strategy: cockatiel.TimeoutStrategy.Aggressive, ...options })
  )

// The work takes its signal, which we would otherwise not make.
const work = ({ signal }: { signal: AbortSignal }) => Promise.resolve(signal)

const microsOf = async (policy: { execute(f: typeof work): Promise<unknown> }) => {
  const start = process.cpuUsage()
  for (let done = 0; done < CALLS; done++) await policy.execute(work)
  const { system, user } = process.cpuUsage(start)
  return (system + user) / CALLS
}

const contenders = [ours, cockatielFive({}), cockatielFive({ abortOnReturn: false })]
const best = contenders.map(() => Infinity)
for (let round = 0; round < ROUNDS; round++) {
  for (const [index, policy] of contenders.entries()) best[index] = Math.min(best[index], await microsOf(policy))
}

printRatio("execute / cockatiel", best[0], best[1], 0.8)
printRatio("execute / cockatiel with abortOnReturn: false", best[0], best[2], 0.8)
