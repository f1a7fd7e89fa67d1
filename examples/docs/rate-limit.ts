import { Duration, Effect } from "effect"
import { Policy, RateLimit, Timeout } from "effect-resilience"

declare const search: Effect.Effect<ReadonlyArray<string>>
declare const complete: (prompt: string) => Effect.Effect<{ readonly text: string; readonly tokens: number }>
declare const tokensPerMinuteOf: (tenant: string) => Effect.Effect<number, Error>
declare const sendEmail: Effect.Effect<void>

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

// #region several
export class Mail extends Policy.Service<Mail>()("Mail", [
  Timeout.make("30 seconds"),
  RateLimit.make({
    limits: [
      { algorithm: "leaky-bucket", limit: 10, per: "1 second" },
      { algorithm: "sliding-log", limit: 1000, per: "1 day" }
    ],
    maxWait: "20 seconds"
  })
]) {}

export const send = Mail.run(sendEmail)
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
const monthly = { algorithm: "calendar", limit: 10_000, every: "month" } as const

export class Monthly extends Policy.Service<Monthly>()(
  "Monthly",
  RateLimit.make({
    ...monthly,
    forKey: (customer) => Effect.map(timeZoneOf(customer), (timeZone) => ({ ...monthly, timeZone }))
  })
) {}
// #endregion
