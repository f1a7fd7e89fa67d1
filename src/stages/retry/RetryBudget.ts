/**
 * A count of retries for each call still multiplies the load just when a dependency can bear it least, and each layer
 * multiplies it again. A budget bounds the retries of all calls together. The idea is Finagle's.
 */
import * as Context from "effect/Context"
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import { RatioBudget, RefillingBudget, type RefillSettings } from "../../lib/budget.js"
import * as internal from "./account.js"
import { localShareOf, makeMember, memberSettingsOf } from "../../store/member.js"
import { SharedAccount, type SharedBudgetSettings } from "./sharedAccount.js"
import { checkOptions } from "../../kernel/options.js"
import type { OnStoreFailure } from "../rate-limit/shared/settings.js"
import { reconfigurable } from "../../kernel/reconfigure.js"
import { makeReporter } from "../../kernel/reporter.js"
import type { StoreOptions } from "../../store/client.js"
import type { Store } from "../../store/service.js"

export type { RatioOptions as Options } from "./account.js"

export interface RetryBudget extends internal.RetryBudget {}

/** The budget that `layer` provides. A `Retry` that is built with it in reach, and names no other, uses it. */
export const RetryBudget: Context.Tag<RetryBudget, RetryBudget> = Context.GenericTag("effect-resilience/RetryBudget")

export interface RefillingOptions {
  /** The retries that the pool holds when full, as it is at first. A whole number, 0 or more. */
  readonly capacity: number
  /** The retries that come back at each step. Above 0; fractions add up. */
  readonly refill: number
  /** The time between steps. Above 0. */
  readonly every: Duration.DurationInput
}

export interface SharedOptions extends internal.RatioOptions, StoreOptions {
  /**
   * `"local"`: this instance's own calls earn its retries. `"allow"`: every retry is paid for. `"reject"`: none is,
   * and the caller gets the last result. Default: `"local"`.
   */
  readonly onStoreFailure?: OnStoreFailure | undefined
  /** The share of `minPerSecond` that `"local"` keeps, such as 0.25 for four instances. Above 0, at most 1. Default: 1. */
  readonly localShare?: number | undefined
}

/**
 * Allows retries in proportion to recent calls, or up to the floor if that is more.
 *
 * @example
 * Retry.make({ times: 3, budget: RetryBudget.make({ ratio: 0.2 }) })
 */
export const make = (options: internal.RatioOptions = {}): Effect.Effect<RetryBudget> =>
  Effect.sync(() => {
    const read = (given: internal.RatioOptions) =>
      internal.ratioSettings(checkOptions("RetryBudget.make", given), given)
    return local(new RatioBudget(read(options)), read)
  })

/**
 * A fixed pool of retries that refills in steps, whatever the number of calls.
 *
 * @example
 * RetryBudget.refilling({ capacity: 100, refill: 10, every: "1 second" })
 */
export const refilling = (options: RefillingOptions): Effect.Effect<RetryBudget> =>
  Effect.sync(() => local(new RefillingBudget(refillSettings(options)), refillSettings))

/**
 * Like `make`, for every instance that uses the same `name`, `window` and `Store`. A retry takes a round trip, and a
 * first attempt takes none: calls reach the store in batches, within 250 ms.
 *
 * @example
 * Retry.make({ times: 3, budget: RetryBudget.shared({ name: "bank", ratio: 0.2 }) })
 */
export const shared = (options: SharedOptions): Effect.Effect<RetryBudget, never, Store> =>
  Effect.gen(function* () {
    const settings = sharedSettings(options)
    const reporter = yield* makeReporter("retry-budget")
    // It may serve many policies, so it reports under its own name.
    reporter.adopt(settings.name, true)
    reporter.startAtZero(settings.name)
    const account = new SharedAccount(yield* makeMember(reporter, settings), settings)
    const budget = { ...internal.fromAccount(account), remaining: account.remaining }
    return reconfigurable(budget, (changed: SharedOptions) => {
      const checked = sharedSettings(changed)
      return () => account.configure(checked)
    })
  })

/** One budget for every `Retry` that is built under this Layer and names no other. */
export const layer = (options: internal.RatioOptions = {}): Layer.Layer<RetryBudget> =>
  Layer.effect(RetryBudget, make(options))

const sharedSettings = (options: SharedOptions): SharedBudgetSettings => {
  const check = checkOptions("RetryBudget.shared", options)
  return {
    ...internal.ratioSettings(check, options),
    ...memberSettingsOf(check, options),
    localShare: localShareOf(check, options.localShare)
  }
}

const refillSettings = (options: RefillingOptions): RefillSettings => {
  const check = checkOptions("RetryBudget.refilling", options)
  const { capacity, every, refill } = options
  return {
    capacity: check.integer("capacity", capacity, { min: 0 }),
    refill: check.number("refill", refill, { above: 0 }),
    everyMillis: check.millis("every", every, { above: 0 })
  }
}

const local = <Options, Settings>(
  budget: (RatioBudget | RefillingBudget) & { configure(settings: Settings): void },
  read: (options: Options) => Settings
): RetryBudget =>
  reconfigurable(internal.fromAccount(internal.localAccount(budget)), (options: Options) => {
    const settings = read(options)
    return () => budget.configure(settings)
  })
