/**
 * A service to watch: it looks up stock in two warehouses, which can be made to hang.
 */
import { Effect, Random } from "effect"
import {
  Balancer,
  Breaker,
  ConcurrencyLimit,
  Hedge,
  Policy,
  RateLimit,
  Retry,
  RetryBudget,
  Timeout
} from "effect-resilience"
import { Policies } from "effect-resilience/config"

export class Stock extends Policy.Service<Stock>()("Stock", [
  Timeout.make("2 seconds"),
  Retry.make({ times: 2, budget: RetryBudget.make({ ratio: 0.2, minPerSecond: 1 }) }),
  Hedge.make({ after: "100 millis" }),
  Breaker.make({ failureRate: 0.8, window: { calls: 200 }, minimumCalls: 200, openFor: "10 seconds" }),
  RateLimit.make({ algorithm: "token-bucket", limit: 200, per: "1 second" }),
  ConcurrencyLimit.make({ limit: 10, queue: 50 }),
  Timeout.make("250 millis")
]) {}

/** The limit on the shop's own customers, from policies.yaml. */
export class Shop extends Policies.Service<Shop>()("shop") {}

export type Health = "healthy" | "hanging"

const CALLS_PER_SECOND = 50

/** Gives a function that sends calls at a steady rate for some seconds, while the warehouses are in one state. */
export const makeTraffic = Effect.gen(function* () {
  const warehouses = yield* Balancer.make({ endpoints: ["north", "south"], name: "Stock" })
  const lookUp = (health: Health) =>
    warehouses
      .use(() => (health === "hanging" ? Effect.never : Effect.flatMap(Random.nextRange(10, 50), Effect.sleep)))
      .pipe(Stock.run, Shop.run, Effect.ignore)

  return (health: Health, seconds: number) =>
    Effect.all(
      Array.from({ length: seconds * CALLS_PER_SECOND }, (_, index) =>
        Effect.delay(lookUp(health), (index * 1000) / CALLS_PER_SECOND)
      ),
      { concurrency: "unbounded", discard: true }
    )
})
