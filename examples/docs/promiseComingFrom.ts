import * as cockatiel from "cockatiel"
import { Backoff, Breaker, Policy, Retry, Timeout } from "effect-resilience"
import { PromisePolicy } from "effect-resilience/promise"
import CircuitBreaker from "opossum"
import pRetry from "p-retry"

declare const load: (signal?: AbortSignal) => Promise<string>
declare const signal: AbortSignal

// #region cockatiel
// cockatiel
const { ConsecutiveBreaker, ExponentialBackoff, handleAll, TimeoutStrategy } = cockatiel
const wrapped = cockatiel.wrap(
  cockatiel.retry(handleAll, {
    maxAttempts: 3,
    backoff: new ExponentialBackoff({ initialDelay: 100, maxDelay: 2000 })
  }),
  cockatiel.circuitBreaker(handleAll, { halfOpenAfter: 30_000, breaker: new ConsecutiveBreaker(5) }),
  cockatiel.timeout(2000, TimeoutStrategy.Aggressive)
)
await wrapped.execute((attempt) => load(attempt.signal), signal)

// here
const policy = PromisePolicy.make(
  Policy.make([
    Retry.make({ times: 3, backoff: Backoff.exponential({ base: 100, max: 2000 }) }),
    Breaker.make({ consecutiveFailures: 5, openFor: 30_000 }),
    Timeout.make(2000)
  ])
)
await policy.execute((attempt) => load(attempt.signal), { signal })
// #endregion

// opossum
const circuit = new CircuitBreaker(load, { timeout: 2000, errorThresholdPercentage: 50, resetTimeout: 30_000 })
await circuit.fallback(() => "cached").fire()

// here
const guarded = PromisePolicy.make(
  Policy.make([Breaker.make({ failureRate: 0.5, openFor: 30_000 }), Timeout.make(2000)])
)
await guarded.execute((attempt) => load(attempt.signal)).catch(() => "cached")

// p-retry
await pRetry(() => load(), { retries: 3, shouldRetry: ({ error }) => !(error instanceof RangeError) })

// here
const retrying = PromisePolicy.make(Retry.make({ times: 3, while: (error) => !(error instanceof RangeError) }))
await retrying.execute(() => load())
