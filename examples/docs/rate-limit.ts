import { Duration, Effect } from "effect"
import { Policy, RateLimit, Timeout } from "effect-resilience"

declare const search: Effect.Effect<ReadonlyArray<string>>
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
