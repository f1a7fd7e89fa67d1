/**
 * The five stages of the call benchmarks, in cockatiel.
 */
import * as cockatiel from "cockatiel"

export const cockatielFive = (options: { abortOnReturn?: boolean }) =>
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

// The work awaits a promise, so every timeout has to set its timer.
export const answer = () => Promise.resolve(1)

export const inPromises = (policy: cockatiel.IPolicy) => async (count: number) => {
  for (let done = 0; done < count; done++) await policy.execute(answer)
}
