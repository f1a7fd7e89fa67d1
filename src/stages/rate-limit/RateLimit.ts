/**
 * A dependency that is sent more than it allows refuses or bans its caller, and a service that takes all it is sent
 * lets one client starve the rest. A rate limiter admits so much cost in so long, for each key, and refuses or delays
 * what is over.
 */
import * as Effect from "effect/Effect"
import { RateLimited, type StoreUnavailable } from "../../Errors.js"
import { checkKey } from "../../kernel/options.js"
import { counted, type Decision, type TakeOptions } from "./decision.js"
import { LocalLimiter } from "./local.js"
import { detailsOf, oneLimit, type Options, settingsOf, severalLimits } from "./settings.js"
import { SharedLimiter } from "./shared/limiter.js"
import type { SharedOptions } from "./shared/settings.js"
import { UNNAMED } from "../../kernel/reporter.js"
import { Store } from "../../store/service.js"
import { timeOfRunningFiber } from "../../kernel/time.js"
import type * as Policy from "../../Policy.js"
import { localShare, memberSettingsOf, type OnStoreFailure, storeOptions } from "../../store/options.js"
import * as Stage from "../../Stage.js"
import { keyAndStoreEvents } from "../../kernel/metrics.js"

export type { Algorithm } from "./algorithms/meter.js"
export type { Decision, TakeOptions } from "./decision.js"
export type { Limit, Options } from "./settings.js"
export type { SharedOptions } from "./shared/settings.js"
export type { OnStoreFailure } from "../../store/options.js"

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
export const make = (options: Options): Effect.Effect<RateLimit> => descriptor.make(options)

/** @internal */
export const descriptor = Stage.define({
  name: "rate-limit",
  constructorName: "RateLimit.make",
  meaning: "Admits so much in so long.",
  options: Stage.either([Stage.group(severalLimits), Stage.group(oneLimit)]),
  validate: settingsOf,
  refusals: [RateLimited],
  events: keyAndStoreEvents,
  create: (stage) =>
    Effect.sync(() => {
      const { reporter } = stage
      const limiter = new LocalLimiter(stage.settings, reporter)
      stage.onReload((settings) => limiter.change(settings))
      const policy = stage.policy<RateLimited>({
        cooperative: true,
        settings: () => detailsOf(limiter.settings),
        state: (now) => limiter.state(now),
        run: (next, call) => limiter.run(next, call)
      })
      const take = (request?: TakeOptions) =>
        Effect.sync(() => {
          reporter.adopt(UNNAMED, false)
          return counted(
            reporter,
            limiter.take(timeOfRunningFiber(), checkKey("take", request?.key), request?.cost ?? 1)
          )
        })
      return Object.assign(policy, { take })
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
  sharedDescriptor.make(options) as Effect.Effect<RateLimit, never, Store>

/** @internal */
export const sharedDescriptor = /* @__PURE__ */ Stage.define({
  name: "rate-limit",
  constructorName: "RateLimit.shared",
  options: Stage.either([
    Stage.group({ ...severalLimits, ...storeOptions, localShare }),
    Stage.group({ ...oneLimit, ...storeOptions, localShare })
  ]),
  validate: (values, refuse, built) => ({
    ...settingsOf(values, refuse),
    ...memberSettingsOf(values, refuse, built),
    localShare: values.localShare
  }),
  refusals: [RateLimited],
  events: keyAndStoreEvents,
  create: (stage) =>
    Effect.map(Store, (store) => {
      const { reporter } = stage
      const limiter = new SharedLimiter(stage.settings, store, reporter)
      stage.onReload((settings) => limiter.change(settings))
      const policy = stage.policy<RateLimited | StoreUnavailable>({
        cooperative: true,
        settings: () => detailsOf(limiter.settings),
        state: () => limiter.state(),
        run: (next, call) => limiter.run(next, call)
      })
      const take = (request?: TakeOptions) =>
        Effect.withFiberRuntime<Decision, StoreUnavailable>((fiber) => {
          reporter.adopt(UNNAMED, false)
          return limiter.take(fiber, checkKey("take", request?.key), request?.cost ?? 1)
        })
      return Object.assign(policy, { take })
    })
})
