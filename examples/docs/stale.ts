import { Effect } from "effect"
import { Auto, Policy, Stale } from "effect-resilience"
import { PromisePolicy } from "effect-resilience/promise"

const fetchPrice = (id: string): Effect.Effect<number, Error> => Effect.succeed(id.length)

// #region basic
export class Prices extends Policy.Service<Prices>()("Prices", [
  Stale.make({ maxAge: "10 minutes" }),
  Auto.make({ timeout: "2 seconds", repeatable: true })
]) {}

export const priceOf = (id: string) =>
  Effect.gen(function* () {
    let isStale = false
    const price = yield* fetchPrice(id).pipe(
      Prices.runWith({ cacheKey: `price ${id}`, onStale: () => (isStale = true) })
    )
    return { price, isStale }
  })
// #endregion

// #region promise
const rates = PromisePolicy.make(
  Policy.make([Stale.make({ maxAge: "10 minutes" }), Auto.make({ timeout: "2 seconds", repeatable: true })])
)

export const readRates = (url: string) =>
  rates.execute(
    async ({ signal }) => {
      const response = await fetch(url, { signal })
      if (!response.ok) throw Object.assign(new Error(`HTTP ${response.status}`), { response })
      return response.json()
    },
    { cacheKey: url }
  )
// #endregion
