/**
 * A dependency that is sent more than it allows refuses or bans its caller, and a service that takes all it is sent
 * lets one client starve the rest. A rate limiter admits so much cost in so long, for each key, and refuses or delays
 * what is over.
 */
import * as Effect from "effect/Effect"
import type { RateLimited, StoreUnavailable } from "../../Errors.js"
import { checkKey, checkOptions } from "../../kernel/options.js"
import { counted, type Decision, type TakeOptions } from "./decision.js"
import { LocalLimiter } from "./local.js"
import { detailsOf, type Options, settingsOf } from "./settings.js"
import { SharedLimiter } from "./shared/limiter.js"
import { type OnStoreFailure, type SharedOptions, sharedSettingsOf } from "./shared/settings.js"
import { WaitingRoom } from "./waiting.js"
import { reconfigurable } from "../../kernel/reconfigure.js"
import { makeReporter, UNNAMED } from "../../kernel/reporter.js"
import { Store } from "../../store/service.js"
import { timeOfRunningFiber } from "../../kernel/time.js"
import * as Policy from "../../Policy.js"

export type { Algorithm } from "./algorithms/meter.js"
export type { Decision, TakeOptions } from "./decision.js"
export type { Limit, Options } from "./settings.js"
export type { OnStoreFailure, SharedOptions } from "./shared/settings.js"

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
    const check = checkOptions("RateLimit.make", options)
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
      Effect.sync(() => {
        reporter.adopt(UNNAMED, false)
        return counted(reporter, limiter.take(timeOfRunningFiber(), checkKey("take", request?.key), request?.cost ?? 1))
      })
    return reconfigurable(Object.assign(policy, { take }), (changed: Options) => {
      const settings = settingsOf(check, changed)
      return () => limiter.change(settings)
    })
  })

/**
 * A rate limiter for every instance that uses the same `name` and `Store`. Only with `onStoreFailure: "reject"` can it
 * fail with `StoreUnavailable`.
 *
 * @example
 * const limiter = yield* RateLimit.shared({ name: "search", algorithm: "sliding-window", limit: 100, per: "1 minute" })
 */
export const shared = <Mode extends OnStoreFailure = "local">(
  options: SharedOptions<Mode>
): Effect.Effect<RateLimit<"reject" extends Mode ? StoreUnavailable : never>, never, Store> =>
  Effect.zipWith(Store, makeReporter("rate-limit"), (store, reporter) => {
    const check = checkOptions("RateLimit.shared", options)
    const limiter = new SharedLimiter(sharedSettingsOf(check, options), store, reporter)
    const policy = Policy.stage<RateLimited | StoreUnavailable>({
      name: "rate-limit",
      cooperative: true,
      reporter,
      settings: () => detailsOf(limiter.settings),
      state: () => limiter.state(),
      run: (next, call) =>
        Effect.flatMap(
          Effect.withFiberRuntime<void, RateLimited | StoreUnavailable>((fiber) => limiter.admit(fiber, call)),
          () => next(call)
        )
    })
    const take = (request?: TakeOptions) =>
      Effect.withFiberRuntime<Decision, StoreUnavailable>((fiber) => {
        reporter.adopt(UNNAMED, false)
        return limiter.take(fiber, checkKey("take", request?.key), request?.cost ?? 1)
      })
    return reconfigurable(Object.assign(policy, { take }), (changed: SharedOptions) => {
      const settings = sharedSettingsOf(check, changed)
      if (settings.onStoreFailure === "reject" && options.onStoreFailure !== "reject") {
        check.refuse("onStoreFailure", "reject", `"local" or "allow", since its callers expect no StoreUnavailable`)
      }
      return () => limiter.change(settings)
    }) as RateLimit<never>
  })
