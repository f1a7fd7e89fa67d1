/**
 * The incident's services under cockatiel and under Effect's own combinators. Each has the limits that the policies
 * have, wherever it has a part for them.
 */
import * as HttpClient from "@effect/platform/HttpClient"
import * as Cockatiel from "cockatiel"
import { Effect, identity, Schedule } from "effect"
import type { Protection } from "../../examples/incident/protection.js"

const BACKOFF = { initialDelay: 50, maxDelay: 500 }

/** An attempt reads its body, which frees the socket, and fails on a bad status. */
const checked = (client: HttpClient.HttpClient) =>
  HttpClient.filterStatusOk(HttpClient.tap(client, (response) => response.text))

/** The signal goes both ways: a caller that leaves cancels the policy, and the policy's timeout aborts the request. */
const through =
  (policy: Cockatiel.IPolicy) =>
  <A, E>(attempt: Effect.Effect<A, E>) =>
    Effect.tryPromise((left) =>
      policy.execute(({ signal }) => {
        signal.throwIfAborted()
        return Effect.runPromise(attempt, { signal })
      }, left)
    )

export const cockatiel: Protection = {
  name: "cockatiel",
  guard: (service, parameters) =>
    Effect.sync(() => {
      const { bulkhead, circuitBreaker, handleAll, retry, timeout, TimeoutStrategy, wrap } = Cockatiel
      const { attemptTimeoutMillis, retries } = parameters[service]
      const spareTheBank = [
        circuitBreaker(handleAll, { halfOpenAfter: 300, breaker: new Cockatiel.ConsecutiveBreaker(5) }),
        bulkhead(2 * parameters.bank.connections, 40)
      ]
      const policy = wrap(
        timeout(parameters.patienceMillis, TimeoutStrategy.Aggressive),
        // Despite its name, `maxAttempts` counts retries.
        retry(handleAll, { maxAttempts: retries, backoff: new Cockatiel.ExponentialBackoff(BACKOFF) }),
        ...(service === "payments" ? spareTheBank : []),
        timeout(attemptTimeoutMillis, TimeoutStrategy.Aggressive)
      )
      return { server: identity, client: (client) => HttpClient.transformResponse(checked(client), through(policy)) }
    })
}

export const combinators: Protection = {
  name: "Effect",
  guard: (service, parameters) =>
    Effect.gen(function* () {
      const { attemptTimeoutMillis, retries } = parameters[service]
      const semaphore = yield* Effect.makeSemaphore(2 * parameters.bank.connections)
      const schedule = Schedule.exponential(BACKOFF.initialDelay).pipe(
        Schedule.union(Schedule.spaced(BACKOFF.maxDelay)),
        Schedule.jittered
      )
      const protect = <A, E>(attempt: Effect.Effect<A, E>) => {
        const timed = Effect.timeout(attempt, attemptTimeoutMillis)
        return Effect.retry(service === "payments" ? semaphore.withPermits(1)(timed) : timed, {
          schedule,
          times: retries
        })
      }
      return {
        server: Effect.timeout(parameters.patienceMillis),
        client: (client) => HttpClient.transformResponse(checked(client), protect)
      }
    })
}
