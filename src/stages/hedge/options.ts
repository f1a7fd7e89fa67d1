/**
 * The options of `Hedge`, and what they add to a policy's worst case.
 */
import type * as Duration from "effect/Duration"
import type { Details } from "../../kernel/chain.js"
import { product, warnIf } from "../../kernel/explain.js"
import type { RatioSettings } from "../../lib/budget.js"
import type { PercentileSettings } from "../../lib/percentile.js"
import { showMillis } from "../../lib/showMillis.js"
import * as Stage from "../../Stage.js"

export interface PercentileOptions {
  // npm run docs comments these from percentileOptions
  /** The share of recent calls that end before a hedge. A number above 0 and below 1. */
  readonly percentile: number
  /** The shortest delay. A duration from 0. Default: 0. */
  readonly min?: Duration.DurationInput | undefined
  /**
   * The longest delay, and the delay until `minimumCalls` have ended. A duration from `min`, or infinite. Default:
   * infinite.
   */
  readonly max?: Duration.DurationInput | undefined
  /**
   * How far back calls are recent. The last 200 always are. At most 1,000 are held, or up to 20,000 above the 99th
   * percentile. A duration above 0. Default: 1 minute.
   */
  readonly window?: Duration.DurationInput | undefined
  /** How many calls make a percentile. A whole number from 1 up to 10,000. Default: 20. */
  readonly minimumCalls?: number | undefined
}

export interface BudgetOptions {
  // npm run docs comments these from budgetOptions
  /** The hedges that each call earns. A number from 0. Default: 0.05. */
  readonly ratio?: number | undefined
  /** The floor, for callers too quiet to earn hedges. A number from 0. Default: 0.2. */
  readonly minPerSecond?: number | undefined
  /** How long calls and hedges are remembered. A duration above 0. Default: 30 seconds. */
  readonly window?: Duration.DurationInput | undefined
}

export interface Options {
  // npm run docs comments these from hedgeOptions
  /** The delay before a hedge: a duration, or a percentile of recent calls. A duration from 0, or an object. */
  readonly after: Duration.DurationInput | PercentileOptions
  /** The most hedges in one call, each a delay after the last. A whole number from 0 up to 100. Default: 1. */
  readonly times?: number | undefined
  /**
   * In any window, hedges up to `ratio` of the calls, or up to the floor if that is more. `false` for none. Default:
   * on.
   */
  readonly budget?: BudgetOptions | false | undefined
}

const ALWAYS_RECENT = 200

export const percentileOptions = {
  percentile: Stage.number(
    { above: 0, below: 1, required: true },
    "The share of recent calls that end before a hedge."
  ),
  min: Stage.duration({ default: 0 }, "The shortest delay."),
  max: Stage.duration(
    { atLeast: "min", infinite: true, default: Infinity },
    "The longest delay, and the delay until `minimumCalls` have ended."
  ),
  window: Stage.duration(
    { above: 0, default: "1 minute" },
    `How far back calls are recent. The last ${ALWAYS_RECENT} always are. ` +
      "At most 1,000 are held, or up to 20,000 above the 99th percentile."
  ),
  minimumCalls: Stage.integer({ min: 1, max: 10_000, default: 20 }, "How many calls make a percentile.")
}

export const budgetOptions = {
  ratio: Stage.number({ min: 0, default: 0.05 }, "The hedges that each call earns."),
  minPerSecond: Stage.number({ min: 0, default: 0.2 }, "The floor, for callers too quiet to earn hedges."),
  window: Stage.duration({ above: 0, default: "30 seconds" }, "How long calls and hedges are remembered.")
}

export const hedgeOptions = {
  after: Stage.either(
    [Stage.duration({}), Stage.group(percentileOptions)],
    { required: true },
    "The delay before a hedge: a duration, or a percentile of recent calls."
  ),
  times: Stage.integer({ min: 0, max: 100, default: 1 }, "The most hedges in one call, each a delay after the last."),
  budget: Stage.toggle(
    budgetOptions,
    { default: {} },
    "In any window, hedges up to `ratio` of the calls, or up to the floor if that is more. `false` for none."
  )
}

/** A fixed delay is one whose bounds are equal. */
export interface Settings {
  readonly minMillis: number
  readonly maxMillis: number
  readonly recent: PercentileSettings | undefined
  readonly times: number
  readonly budget: RatioSettings | undefined
}

export const settingsOf = ({ after, budget, times }: Stage.ValuesOf<typeof hedgeOptions>): Settings => ({
  ...(typeof after === "number"
    ? { minMillis: after, maxMillis: after, recent: undefined }
    : { minMillis: after.minMillis, maxMillis: after.maxMillis, recent: { ...after, keep: ALWAYS_RECENT } }),
  times,
  budget: budget || undefined
})

export const describe = ({ budget, maxMillis, minMillis, recent, times }: Settings): Details => ({
  times,
  ...(recent === undefined
    ? { afterMillis: minMillis }
    : { percentile: recent.percentile, minMillis, maxMillis, windowMillis: recent.windowMillis }),
  budget: budget !== undefined,
  budgetRatio: budget?.ratio,
  budgetMinPerSecond: budget?.minPerSecond,
  budgetWindowMillis: budget?.windowMillis
})

export const explain = ({ budget, maxMillis, minMillis, times }: Settings): Stage.Effects => ({
  latencyMillis: (innerMillis) => {
    if (minMillis >= innerMillis) return innerMillis
    // A hedge that the budget turned down may yet start just before the attempt ahead of it ends.
    return innerMillis + product(times, Math.min(budget === undefined ? maxMillis : Infinity, innerMillis))
  },
  repeats: ({ deadlineMillis, innerMillis }) => ({
    most:
      minMillis >= innerMillis || deadlineMillis === 0 ? 0 : Math.min(times, Math.ceil(deadlineMillis / minMillis) - 1),
    sustained: budget?.ratio,
    floorPerSecond: budget?.minPerSecond
  }),
  warnings: ({ deadlineMillis, innerMillis }) => {
    const endMillis = Math.min(deadlineMillis, innerMillis)
    return [
      ...warnIf(
        times > 0 && minMillis >= endMillis,
        "hedge-never-sent",
        `A hedge is due after ${showMillis(minMillis)}, but an attempt ends by ${showMillis(endMillis)}. Hedge sooner.`
      ),
      ...warnIf(
        times > 0 && budget === undefined,
        "hedge-without-budget",
        "The hedges have no budget, so a dependency that slows down gets every call again. Give them one."
      )
    ]
  }
})
