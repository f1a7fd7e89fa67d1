/**
 * A dependency that is sent more than it allows refuses or bans its caller, and a service that takes all it is sent
 * lets one client starve the rest. A rate limiter admits so much cost in so long, for each key, and refuses or delays
 * what is over.
 */
import * as Effect from "effect/Effect"
import { RateLimited, type StoreUnavailable } from "../../Errors.js"
import type { Decision, TakeOptions } from "./decision.js"
import { type BlockOptions, type KeyOptions, type Limiter, LimiterApi, type RefundOptions } from "./limiterApi.js"
import { Plans } from "./plans.js"
import { LocalLimiter } from "./local.js"
import { oneLimit, type Options, severalLimits } from "./options.js"
import { detailsOf, type Settings, settingsOf } from "./settings.js"
import { SharedLimiter } from "./shared/limiter.js"
import { lease, type SharedOptions } from "./shared/settings.js"
import { makeMember } from "../../store/member.js"
import type { Store } from "../../store/service.js"
import type * as Policy from "../../Policy.js"
import { localShare, memberSettingsOf, type OnStoreFailure, storeOptions } from "../../store/options.js"
import * as Stage from "../../Stage.js"
import { keyAndStoreEvents } from "../../kernel/metrics.js"

export type { Algorithm } from "./algorithms/meter.js"
export type { Decision } from "./decision.js"
export { settle, type Settlement } from "./charge.js"
export type { Limit, Options, Plan } from "./options.js"
export type { SharedOptions } from "./shared/settings.js"
export type { OnStoreFailure } from "../../store/options.js"

/** A policy that can also be asked directly. `E` is what asking can fail with. */
export interface RateLimit<out E = never> extends Policy.Policy<RateLimited | E> {
  /** Spends a cost if it fits now. It never waits for a turn, and never overtakes a call that does. */
  readonly take: (options?: TakeOptions) => Effect.Effect<Decision, E>
  /** Gives back the amounts named, or else a `cost` of 1, up to a full allowance. It does not lift a block. */
  readonly refund: (options?: RefundOptions) => Effect.Effect<void, E>
  /** Gives a key a full allowance, lifts its block, and has `forKey` asked about it again. */
  readonly reset: (options?: KeyOptions) => Effect.Effect<void, E>
  /** Admits nothing for a key for a time. It never shortens an earlier block. */
  readonly block: (options: BlockOptions) => Effect.Effect<void, E>
}

/**
 * A rate limiter for this process. It fails a call with `RateLimited`, or lets it wait up to `maxWait`.
 *
 * In a reload, a new limit takes over the spending of the one with the nearest period. Turning `perKey` off adds up the
 * keys' spending, and turning it on starts each key from the common total.
 *
 * @example
 * const limiter = yield* RateLimit.make({ algorithm: "token-bucket", limit: 100, per: "1 second" })
 * const answer = yield* limiter.run(search(query), { key: user.id })
 */
export const make = <R = never>(options: Options<R>): Effect.Effect<RateLimit, never, NoInfer<R>> =>
  descriptor.make(options)

/** @internal */
export const descriptor = Stage.define({
  name: "rate-limit",
  constructorName: "RateLimit.make",
  meaning: "Admits so much in so long.",
  options: Stage.either([Stage.group(severalLimits), Stage.group(oneLimit)]),
  validate: settingsOf,
  refusals: [RateLimited],
  events: keyAndStoreEvents,
  create: (stage) => policyOf(stage, new LocalLimiter(stage.settings, stage.reporter))
})

/**
 * A rate limiter for every instance that uses the same `name` and `Store`. Only with `onStoreFailure: "reject"` can it
 * fail with `StoreUnavailable`.
 *
 * - A refused key is refused locally for 100 ms, for that cost or more, and in an outage until its turn.
 * - An interrupted waiter's turn is given back, unless another instance has reserved a later one. On the same
 *   condition, and with up to 256 waiters, a settlement, a refund or a more important call reorders this instance's
 *   waiters.
 * - Waiters on other instances notice a reset or block within 250 ms, or a quarter of the time that they have waited.
 * - `remaining` leaves out leased tokens. Up to 10,000 keys are leased, and a killed instance forfeits its leases.
 * - In an outage, `refund`, `reset` and `block` act on the local limiter, or fail under `"reject"`. The settlement of a
 *   call that the store admitted is lost.
 *
 * Limits share a count only if their algorithm, period and unit agree. A call waits for at most two periods of a
 * calendar quota. The pacing of calls that are held up after their admission misses instances that have no such calls.
 *
 * @example
 * const limiter = yield* RateLimit.shared({ name: "search", algorithm: "sliding-window", limit: 100, per: "1 minute" })
 */
export const shared = <Mode extends OnStoreFailure = "local", R = never>(
  options: SharedOptions<Mode, R>
): Effect.Effect<RateLimit<"reject" extends Mode ? StoreUnavailable : never>, never, Store | NoInfer<R>> =>
  sharedDescriptor.make(options) as Effect.Effect<RateLimit, never, Store>

/** @internal */
export const sharedDescriptor = /* @__PURE__ */ Stage.define({
  name: "rate-limit",
  constructorName: "RateLimit.shared",
  options: Stage.either([
    Stage.group({ ...severalLimits, ...storeOptions, localShare, lease }),
    Stage.group({ ...oneLimit, ...storeOptions, localShare, lease })
  ]),
  validate: (values, refuse, built) => ({
    ...settingsOf(values, refuse),
    ...memberSettingsOf(values, refuse, built),
    localShare: values.localShare,
    lease: values.lease
  }),
  refusals: [RateLimited],
  events: keyAndStoreEvents,
  create: (stage) =>
    Effect.flatMap(makeMember(stage.reporter, stage.settings), (member) =>
      policyOf(stage, new SharedLimiter(stage.settings, member, stage.reporter))
    )
})

const policyOf = <S extends Settings, E>(
  stage: Stage.Instance<S>,
  limiter: Limiter<E, S>
): Effect.Effect<RateLimit<E>> =>
  Effect.map(Effect.runtime(), (runtime) => {
    const plans = new Plans(stage.settings, stage.reporter, runtime)
    const api = new LimiterApi(limiter, plans, stage.reporter)
    stage.onReload((settings) => {
      limiter.change(settings)
      plans.change(settings)
    })
    const policy = stage.policy<RateLimited | E>({
      cooperative: true,
      eager: true,
      settings: () => detailsOf(limiter.settings),
      state: (now) => limiter.state(now),
      run: api.run
    })
    return Object.assign(policy, api.methods)
  })
