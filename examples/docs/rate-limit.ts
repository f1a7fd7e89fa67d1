import { Duration, Effect } from "effect"
import { Policy, RateLimit } from "effect-resilience"

declare const search: Effect.Effect<ReadonlyArray<string>>
declare const complete: (prompt: string) => Effect.Effect<{ readonly text: string; readonly tokens: number }>
declare const tokensPerMinuteOf: (tenant: string) => Effect.Effect<number, Error>

// #region basic
export class Search extends Policy.Service<Search>()(
  "Search",
  RateLimit.make({ algorithm: "token-bucket", limit: 100, per: "1 minute" })
) {}

export const searchFor = (userId: string) =>
  search.pipe(
    Search.runWith({ key: userId, cost: 5 }),
    Effect.catchTag("RateLimited", ({ retryAfter }) => Effect.succeed([`wait ${Duration.format(retryAfter)}`]))
  )
// #endregion

// #region metered
const plan = (tokens: number): ReadonlyArray<RateLimit.Limit> => [
  { limit: 60, per: "1 minute" },
  { unit: "tokens", limit: tokens, per: "1 minute" }
]

export class Quota extends Policy.Service<Quota>()(
  "Quota",
  RateLimit.make({ limits: plan(10_000), forKey: (tenant) => Effect.map(tokensPerMinuteOf(tenant), plan) })
) {}

export const answer = (tenant: string, prompt: string) =>
  complete(prompt).pipe(
    Effect.tap(({ tokens }) => RateLimit.settle({ costs: { tokens } })),
    Quota.runWith({ key: tenant, costs: { tokens: 2000 } })
  )
// #endregion

declare const timeZoneOf: (customer: string) => Effect.Effect<string>

// #region calendar
const monthly = { limit: 10_000, every: "month" } as const

export class Monthly extends Policy.Service<Monthly>()(
  "Monthly",
  RateLimit.shared({
    ...monthly,
    name: "monthly",
    onStoreFailure: "reject",
    forKey: (customer) => Effect.map(timeZoneOf(customer), (timeZone) => ({ ...monthly, timeZone }))
  })
) {}
// #endregion
