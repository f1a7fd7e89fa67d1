/**
 * A dependency that is sent more than it allows refuses or bans its caller, and a service that takes all it is sent
 * lets one client starve the rest. A rate limiter admits so much cost in so long, for each key, and refuses or delays
 * what is over.
 */
import * as Effect from "effect/Effect"
import type { RateLimited } from "./Errors.js"
import { checkOf } from "./internal/options.js"
import type { Decision, TakeOptions } from "./internal/rate/decision.js"
import { LocalLimiter } from "./internal/rate/local.js"
import { detailsOf, type Options, settingsOf } from "./internal/rate/settings.js"
import { WaitingRoom } from "./internal/rate/waiting.js"
import { reconfigurable } from "./internal/reconfigure.js"
import { makeReporter, type Reporter, UNNAMED } from "./internal/reporter.js"
import { timeOf } from "./internal/time.js"
import * as Policy from "./Policy.js"

export type { Algorithm } from "./core/rate/meter.js"
export type { Decision, TakeOptions } from "./internal/rate/decision.js"
export type { Limit, Options } from "./internal/rate/settings.js"

/** A policy that can also be asked directly. `E` is what asking can fail with. */
export interface RateLimit<out E = never> extends Policy.Policy<RateLimited | E> {
  /** Spends a cost if it fits now. It never waits for a turn, and never overtakes a call that does. */
  readonly take: (options?: TakeOptions) => Effect.Effect<Decision, E>
}

/**
 * A rate limiter for this process. It fails a call with `RateLimited`, or lets it wait up to `maxWait`.
 *
 * @example
 * const limiter = yield* RateLimit.make({ algorithm: "token-bucket", limit: 100, per: "1 second" })
 * const answer = yield* limiter.run(search(query), { key: user.id })
 */
export const make = (options: Options): Effect.Effect<RateLimit> =>
  Effect.map(makeReporter("rate-limit"), (reporter) => {
    const check = checkOf("RateLimit.make")
    const limiter = new LocalLimiter(settingsOf(check, options), reporter, new WaitingRoom(reporter))
    const policy = Policy.stage<RateLimited>({
      name: "rate-limit",
      cooperative: true,
      reporter,
      settings: () => detailsOf(limiter.settings),
      state: (now) => limiter.state(now),
      run: (next, call) => {
        const admission = limiter.admit(call, call.cost)
        return admission === undefined ? next(call) : Effect.flatMap(admission, () => next(call))
      }
    })
    const take = (request?: TakeOptions) =>
      Effect.withFiberRuntime<Decision>((fiber) => {
        reporter.adopt(UNNAMED, false)
        return Effect.succeed(counted(reporter, limiter.take(timeOf(fiber), request?.key, request?.cost ?? 1)))
      })
    return reconfigurable(Object.assign(policy, { take }), (changed: Options) => {
      const settings = settingsOf(check, changed)
      return () => limiter.change(settings)
    })
  })

const counted = (reporter: Reporter, decision: Decision): Decision => {
  if (!decision.allowed) reporter.announce({ _tag: "Refused", error: "RateLimited" })
  return decision
}
