/**
 * Tells a caller how much of its rate limits is left, so that it can slow down before it is refused.
 */
import type { Quota } from "../../kernel/call.js"

/**
 * - `"draft-10"`: the IETF draft's `RateLimit: "default";r=50;t=30` and `RateLimit-Policy: "default";q=100;w=60`.
 * - `"draft-6"`: its older `RateLimit-Limit`, `RateLimit-Remaining`, `RateLimit-Reset` and `RateLimit-Policy: 100;w=60`.
 * - `"x-ratelimit"`: `X-RateLimit-Limit`, `X-RateLimit-Remaining` and `X-RateLimit-Reset`, in seconds from now.
 */
export type RateLimitHeaders = "draft-10" | "draft-6" | "x-ratelimit"

export const rateLimitForms: ReadonlyArray<RateLimitHeaders> = ["draft-10", "draft-6", "x-ratelimit"]

/** The largest integer of a Structured Field. */
const MAX_INTEGER = 999_999_999_999_999

const whole = (value: number): number => (value > 0 ? Math.min(Math.floor(value), MAX_INTEGER) : 0)

export const wholeSeconds = (millis: number): number => whole(Math.ceil(millis / 1000))

interface Advertised {
  readonly limit: number
  readonly windowSeconds: number
  readonly remaining: number
  /** Until more quota comes in draft 10, and until the allowance is full in the older forms. */
  readonly resetSeconds: number
}

/** The headers count in whole seconds, so a limit over any other span is given as the same rate over whole ones. */
const advertise = (form: RateLimitHeaders, quota: Quota): Advertised => {
  const { limit, perMillis, remaining } = quota
  const windowSeconds = wholeSeconds(perMillis)
  return {
    limit: whole(limit * ((windowSeconds * 1000) / perMillis)),
    windowSeconds,
    remaining: whole(remaining),
    resetSeconds: wholeSeconds(form === "draft-10" ? quota.moreAfterMillis : quota.resetAfterMillis)
  }
}

const tightestFirst = (a: Advertised, b: Advertised): number =>
  a.remaining - b.remaining || b.resetSeconds - a.resetSeconds

const nameOf = ({ limit, windowSeconds }: Advertised): string => `${limit}-in-${windowSeconds}s`

/** Limits that read alike share a name, and the tightest stands for them. */
const distinct = (sorted: ReadonlyArray<Advertised>): ReadonlyArray<Advertised> =>
  sorted.filter((each, index) => sorted.findIndex((other) => nameOf(other) === nameOf(each)) === index)

const added = (list: string, item: string): string => (list === "" ? item : `${list}, ${item}`)

const draft10Headers = (all: ReadonlyArray<Advertised>, latestSeconds: number): Record<string, string> => {
  let states = ""
  let policies = ""
  for (const each of all) {
    const name = all.length === 1 ? "default" : nameOf(each)
    policies = added(policies, `"${name}";q=${each.limit};w=${each.windowSeconds}`)
    if (each.resetSeconds <= latestSeconds)
      states = added(states, `"${name}";r=${each.remaining};t=${each.resetSeconds}`)
  }
  return states === "" ? draft10Headers(all, Infinity) : { ratelimit: states, "ratelimit-policy": policies }
}

/**
 * The headers for one or more limits. A form with room for only one shows the tightest. Draft 10 wants no `t` later
 * than a refusal's `Retry-After`, so a limit that did not cause the refusal is left out of `RateLimit` if its `t` is.
 */
export const quotaHeaders = (
  form: RateLimitHeaders,
  quotas: ReadonlyArray<Quota>,
  refusedForMillis = Infinity
): Record<string, string> => {
  const advertised = quotas.map((quota) => advertise(form, quota))
  const all = advertised.length === 1 ? advertised : distinct(advertised.sort(tightestFirst))
  if (form === "draft-10") return draft10Headers(all, wholeSeconds(refusedForMillis))
  const { limit, remaining, resetSeconds } = all[0]!
  return form === "draft-6"
    ? {
        "ratelimit-limit": `${limit}`,
        "ratelimit-remaining": `${remaining}`,
        "ratelimit-reset": `${resetSeconds}`,
        "ratelimit-policy": all.map((each) => `${each.limit};w=${each.windowSeconds}`).join(", ")
      }
    : {
        "x-ratelimit-limit": `${limit}`,
        "x-ratelimit-remaining": `${remaining}`,
        "x-ratelimit-reset": `${resetSeconds}`
      }
}
