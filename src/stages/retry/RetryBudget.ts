/**
 * A count of retries for each call still multiplies the load just when a dependency can bear it least, and each layer
 * multiplies it again. A budget bounds the retries of all calls together. The idea is Finagle's.
 * One in this process is kept for each origin of an HTTP client, so that a dead server does not use up another's retries.
 */
import * as Context from "effect/Context"
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import { RatioBudget, RefillingBudget } from "../../lib/budget.js"
import * as internal from "./account.js"
import type { Store } from "../../store/service.js"
import type { OnStoreFailure, StoreOptions } from "../../store/options.js"
import * as Stage from "../../Stage.js"
import { sharedDescriptor } from "./sharedBudget.js"

export interface Options {
  // npm run docs comments these from ratioDescriptor
  /** The retries that each call earns. A number from 0. Default: 0.1. */
  readonly ratio?: number | undefined
  /** The floor for a quiet caller, averaged over the window. A number from 0. Default: 10. */
  readonly minPerSecond?: number | undefined
  /** How long calls and retries are remembered. A duration above 0. Default: 10 seconds. */
  readonly window?: Duration.DurationInput | undefined
}

export interface RetryBudget extends internal.RetryBudget {}

/** The budget that `layer` provides. A `Retry` that is built with it in reach, and names no other, uses it. */
export const RetryBudget: Context.Tag<RetryBudget, RetryBudget> = Context.GenericTag("effect-resilience/RetryBudget")

export interface RefillingOptions {
  // npm run docs comments these from refillingDescriptor
  /** The retries that a refilling budget holds when full. A whole number from 0. */
  readonly capacity: number
  /** The retries that come back at each step. Fractions add up. A number above 0. */
  readonly refill: number
  /** The time between steps. A duration above 0. */
  readonly every: Duration.DurationInput
}

export interface SharedOptions extends Options, StoreOptions {
  // npm run docs comments these from src/stages/retry/sharedBudget.ts#sharedDescriptor
  /**
   * While the store is away: with `"local"` its own calls earn an instance its retries, `"allow"` pays for every retry,
   * and `"reject"` for none, so the caller gets the last result. One of `"local"`, `"allow"`, `"reject"`. Default:
   * `"local"`.
   */
  readonly onStoreFailure?: OnStoreFailure | undefined
  /**
   * The share of `minPerSecond` that `"local"` keeps. A number above 0 up to 1. Default: this instance's share of the
   * fleet's recent calls.
   */
  readonly localShare?: number | undefined
}

/**
 * Allows retries in proportion to recent calls, or up to the floor if that is more.
 *
 * @example
 * Retry.make({ times: 3, budget: RetryBudget.make({ ratio: 0.2 }) })
 */
export const make = (options: Options = {}): Effect.Effect<RetryBudget> => ratioDescriptor.make(options)

/**
 * A fixed pool of retries that refills in steps, whatever the number of calls.
 *
 * @example
 * RetryBudget.refilling({ capacity: 100, refill: 10, every: "1 second" })
 */
export const refilling = (options: RefillingOptions): Effect.Effect<RetryBudget> => refillingDescriptor.make(options)

/**
 * Like `make`, for every instance that uses the same `name`, `window` and `Store`. A retry takes a round trip, and a
 * first attempt takes none: calls reach the store in batches, within 250 ms.
 *
 * `remaining` asks the store, while the gauge and snapshot show its last answer. Store failures are reported with
 * `name` as the policy and `retry-budget` as the stage. To give one budget to every `Retry` that names no other,
 * provide it with `Layer.effect(RetryBudget.RetryBudget, budget)`.
 *
 * @example
 * Retry.make({ times: 3, budget: RetryBudget.shared({ name: "bank", ratio: 0.2 }) })
 */
export const shared = (options: SharedOptions): Effect.Effect<RetryBudget, never, Store> =>
  sharedDescriptor.make(options)

/** One budget for every `Retry` that is built under this Layer and names no other. */
export const layer = (options: Options = {}): Layer.Layer<RetryBudget> => Layer.effect(RetryBudget, make(options))

/** @internal */
export const ratioDescriptor = Stage.define({
  name: "retry-budget",
  constructorName: "RetryBudget.make",
  options: internal.ratioOptions,
  create: (stage) => Effect.sync(() => internal.localBudget(stage, (settings) => new RatioBudget(settings)))
})

/** @internal */
export const refillingDescriptor = Stage.define({
  name: "retry-budget",
  constructorName: "RetryBudget.refilling",
  options: {
    capacity: Stage.integer({ min: 0, required: true }, "The retries that a refilling budget holds when full."),
    refill: Stage.number({ above: 0, required: true }, "The retries that come back at each step. Fractions add up."),
    every: Stage.duration({ above: 0, required: true }, "The time between steps.")
  },
  create: (stage) => Effect.sync(() => internal.localBudget(stage, (settings) => new RefillingBudget(settings)))
})
