/**
 * Stands in for the database of API keys and plans.
 */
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

export const tenantOf = (authorization: string | undefined): string | undefined =>
  accounts.find(({ apiKey }) => authorization === `Bearer ${apiKey}`)?.tenant

export const planOf = (tenant: string) => accounts.find((each) => each.tenant === tenant)?.plan
