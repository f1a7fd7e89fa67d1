/**
 * The one thing that differs between runs: what stands around the gateway's and the payment service's handlers and
 * clients. The bank is someone else's, and is the same in every run.
 */
import * as HttpClient from "@effect/platform/HttpClient"
import type { HttpServerRequest } from "@effect/platform/HttpServerRequest"
import type { HttpServerResponse } from "@effect/platform/HttpServerResponse"
import * as Effect from "effect/Effect"
import { identity } from "effect/Function"
import type * as Scope from "effect/Scope"
import { Auto, Backoff, Breaker, ConcurrencyLimit, Policy, Retry, RetryBudget, Timeout } from "effect-resilience"
import { HttpClientPolicy, HttpServerPolicy } from "effect-resilience/http"
import type { Parameters } from "./parameters.js"

type App = Effect.Effect<HttpServerResponse, unknown, HttpServerRequest | Scope.Scope>

export interface Guard {
  readonly server: (app: App) => App
  /** It must read or abort the responses that it discards, or they hold their sockets. */
  readonly client: (client: HttpClient.HttpClient) => Pick<HttpClient.HttpClient.With<unknown>, "put">
}

export interface Protection {
  readonly name: string
  /** Called once for each of the two services in a run. */
  readonly guard: (service: "gateway" | "payments", parameters: Parameters) => Effect.Effect<Guard, never, Scope.Scope>
}

// #region naive
export const naive: Protection = {
  name: "naive",
  guard: (service, parameters) => {
    const { attemptTimeoutMillis, retries } = parameters[service]
    return Effect.succeed({
      server: identity,
      client: (client) =>
        client.pipe(
          HttpClient.tap((response) => response.text),
          HttpClient.filterStatusOk,
          HttpClient.transformResponse(Effect.timeout(attemptTimeoutMillis)),
          HttpClient.retry({ times: retries })
        )
    })
  }
}
// #endregion

// #region auto
export const auto: Protection = {
  name: "Auto",
  guard: (service, { patienceMillis }) =>
    Effect.gen(function* () {
      const outgoing = yield* Policy.make([Auto.make({ timeout: patienceMillis })], { name: `${service}-client` })
      const incoming = yield* Policy.make([Timeout.make(patienceMillis)], { name: `${service}-server` })
      return { server: HttpServerPolicy.middleware(incoming), client: HttpClientPolicy.wrap(outgoing) }
    })
}
// #endregion

/** Stages that were tuned by hand for this fault. */
export const policies: Protection = {
  name: "policies",
  guard: (service, parameters) =>
    Effect.gen(function* () {
      const { attemptTimeoutMillis, retries } = parameters[service]
      const retry = Retry.make({
        times: retries,
        backoff: Backoff.exponential({ base: "50 millis", max: "500 millis" }),
        // The default floor of 10 retries a second would be most of this load.
        budget: RetryBudget.make({ ratio: 0.1, minPerSecond: 1 })
      })
      // Only the service next to the bank can tell that the bank is in trouble.
      const spareTheBank = [
        Breaker.make({ consecutiveFailures: 5, openFor: "300 millis" }),
        ConcurrencyLimit.make({ limit: 2 * parameters.bank.connections, queue: 40, maxWait: attemptTimeoutMillis })
      ]
      const outgoing = yield* Policy.make(
        [retry, ...(service === "payments" ? spareTheBank : []), Timeout.make(attemptTimeoutMillis)],
        { name: `${service}-client` }
      )
      const incoming = yield* Policy.make([Timeout.make(parameters.patienceMillis)], { name: `${service}-server` })
      return { server: HttpServerPolicy.middleware(incoming), client: HttpClientPolicy.wrap(outgoing) }
    })
}
