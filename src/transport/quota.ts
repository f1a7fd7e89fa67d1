/**
 * A handler's view of the rate limits that its request met, in any server.
 */
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import type { Charge, Quota as Standing } from "../kernel/call.js"
import { readContext } from "../kernel/context.js"
import { chargesFrom } from "../stages/rate-limit/charge.js"
import { type ServerCall, serverCallOf } from "./serverCall.js"

/** The request's tightest rate limit, as it stood once the request had been charged. */
export interface Quota {
  /** `Infinity` if the request met no rate limit. */
  readonly limit: number
  /** Rounded down. `Infinity` if the request met no rate limit. */
  readonly remaining: number
  /** The wait until the allowance is full again. */
  readonly resetAfter: Duration.Duration
  /** Gives back all that this request was charged. A second run gives back nothing more. */
  readonly refund: Effect.Effect<void>
  /** Gives the request's key a full allowance. A limit that all keys share stays as it is. */
  readonly reset: Effect.Effect<void>
}

const UNLIMITED = { limit: Infinity, remaining: Infinity, resetAfterMillis: 0 }

/** Of nested middlewares it is the innermost with a rate limit, so that a login does not reset the limit of a whole site. */
export const quotaOf = (call: ServerCall | undefined): Quota => {
  const view = call?.view
  if (call !== undefined && view?.charge === undefined) return quotaOf(call.outer)
  const charges = chargesFrom(view?.charge)
  const { limit, remaining, resetAfterMillis } = (call?.quotas ?? []).reduce<Pick<Standing, keyof typeof UNLIMITED>>(
    (tightest, each) => (each.remaining < tightest.remaining ? each : tightest),
    UNLIMITED
  )
  const nothing = new Map([undefined, ...Object.keys(view?.costs ?? {})].map((unit) => [unit, 0]))
  const onEach = (change: (charge: Charge) => Effect.Effect<void>) =>
    Effect.uninterruptible(Effect.forEach(charges, change, { discard: true }))
  return {
    limit,
    remaining,
    resetAfter: Duration.millis(resetAfterMillis),
    refund: onEach((charge) => charge.settle(view!.record, nothing)),
    reset: onEach((charge) => charge.reset())
  }
}

export const currentQuota: Effect.Effect<Quota> = /* @__PURE__ */ readContext((context) =>
  quotaOf(serverCallOf(context))
)
