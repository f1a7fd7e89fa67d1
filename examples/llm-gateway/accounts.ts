/**
 * Stands in for the database of API keys and plans.
 */
import { type HttpServerRequest, HttpServerRespondable, HttpServerResponse } from "@effect/platform"
import { Data, Effect } from "effect"

export class UnknownKey extends Data.TaggedError("UnknownKey") {
  [HttpServerRespondable.symbol]() {
    return Effect.succeed(HttpServerResponse.text("Unknown API key\n", { status: 401 }))
  }
}

const plan = (requestsAMinute: number, tokensADay: number) =>
  [
    { limit: requestsAMinute, per: "1 minute" },
    { limit: tokensADay, per: "1 day", unit: "tokens" }
  ] as const

export const plans = { free: plan(10, 200), team: plan(600, 100_000) }

const accounts = [
  { tenant: "acme", apiKey: "key-acme", plan: plans.team },
  { tenant: "bolt", apiKey: "key-bolt", plan: plans.team },
  { tenant: "hobby", apiKey: "key-hobby", plan: plans.free }
]

export const tenantOf = ({ headers }: HttpServerRequest.HttpServerRequest): Effect.Effect<string, UnknownKey> => {
  const account = accounts.find(({ apiKey }) => headers["authorization"] === `Bearer ${apiKey}`)
  return account === undefined ? Effect.fail(new UnknownKey()) : Effect.succeed(account.tenant)
}

export const planOf = (tenant: string) => Effect.sync(() => accounts.find((each) => each.tenant === tenant)?.plan)
