/**
 * All of the gateway's policy.
 */
import { HttpClient } from "@effect/platform"
import { Effect } from "effect"
import { Backoff, Balancer, ConcurrencyLimit, Policy, RateLimit, Retry, Timeout } from "effect-resilience"
import { HttpClientPolicy } from "effect-resilience/http"
import { planOf, plans } from "./accounts.js"

/** Each tenant's requests and tokens, counted in the `Store` and so across instances. */
export class Quotas extends Policy.Service<Quotas>()(
  "Quotas",
  RateLimit.shared({ name: "quotas", algorithm: "sliding-log", limits: plans.free, forKey: planOf })
) {}

/** The quota comes last, so that a request that finds no room spends none of it. */
export class Admission extends Policy.Service<Admission>()("Admission", [
  Timeout.make("30 seconds"),
  ConcurrencyLimit.make({ limit: 24, perKey: true }),
  ConcurrencyLimit.make({ limit: 8, queue: 200, fair: true }),
  Quotas
]) {}

/** A client for the providers, in order of preference. Attempts end at the first event, and hold on until the last. */
export const makeProviders = (urls: ReadonlyArray<string>, http: HttpClient.HttpClient) =>
  Effect.gen(function* () {
    const balancer = yield* Balancer.make({ name: "providers", endpoints: urls, tier: (url) => urls.indexOf(url) })
    const retry = Retry.make({ times: 2, backoff: Backoff.exponential({ base: "20 millis", max: "1 second" }) })
    const policy = yield* Policy.make([retry, Timeout.make("10 seconds")], { name: "providers" })
    const client = HttpClientPolicy.wrap(http, policy, {
      balancer,
      idempotent: () => true,
      firstChunk: true,
      releaseAt: "body",
      idleTimeout: "10 seconds"
    })
    return { balancer, client: HttpClient.filterStatusOk(client) }
  })
