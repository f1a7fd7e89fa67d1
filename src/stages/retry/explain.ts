/**
 * What retries add to a policy's worst case, and their traps.
 */
import type { Details } from "../../kernel/chain.js"
import { type Effects, product, type Surroundings, warnIf } from "../../kernel/explain.js"
import { type BackoffSettings, longestWaits, waitRange } from "../../lib/backoff.js"
import { showMillis } from "../../lib/showMillis.js"

export interface Retries {
  readonly times: number
  readonly maxRetryAfterMillis: number
  /** `undefined` for a schedule that is not one of ours. */
  readonly backoff: BackoffSettings | undefined
}

/** Past this many retries, every wait is taken to be as long as the last. */
const WAITS_SUMMED = 1000

const sumOfLongestWaits = (backoff: BackoffSettings, times: number, leastMillis = 0): number => {
  const waits = longestWaits(backoff, Math.min(times, WAITS_SUMMED))
  const restMillis = product(times - waits.length, Math.max(backoff.maxMillis, leastMillis))
  return waits.reduce((sum, wait) => sum + Math.max(wait, leastMillis), restMillis)
}

export const describeBackoff = ({ backoff, times }: Retries): Details => {
  if (backoff === undefined) return { backoff: "custom" }
  const { jitter } = backoff
  return {
    backoff: backoff.factor === 1 && jitter === "none" ? "fixed" : "exponential",
    ...backoff,
    jitter: typeof jitter === "object" ? `${jitter.min} to ${jitter.max}` : jitter,
    longestBackoffMillis: sumOfLongestWaits(backoff, times)
  }
}

/** The retries that can start before a deadline, if each attempt fails at once and each wait is at its shortest. */
const retriesWithin = ({ backoff, times }: Retries, deadlineMillis: number): number => {
  if (backoff === undefined || deadlineMillis === Infinity) return times
  let leftMillis = deadlineMillis
  let waitMillis = 0
  for (let made = 0; made < Math.min(times, WAITS_SUMMED); made++) {
    waitMillis = waitRange(backoff, made, backoff.baseMillis)[0]
    if ((leftMillis -= waitMillis) <= 0) return made
  }
  return Math.min(times, WAITS_SUMMED + Math.ceil(leftMillis / waitMillis) - 1)
}

const timeWarnings = ({ backoff, times }: Retries, { attemptLimitMillis, deadlineMillis }: Surroundings) => {
  // If nothing ends an attempt that hangs, only the waits are known.
  const attemptMillis = attemptLimitMillis === Infinity ? 0 : attemptLimitMillis
  const waitsMillis = backoff === undefined ? 0 : sumOfLongestWaits(backoff, times)
  const neededMillis = product(times + 1, attemptMillis) + waitsMillis
  const fits = attemptMillis === 0 ? neededMillis < deadlineMillis : neededMillis <= deadlineMillis
  const attempts = `${times + 1} attempts${attemptMillis === 0 ? "" : ` of ${showMillis(attemptMillis)}`}`
  return [
    ...warnIf(
      times !== Infinity && deadlineMillis !== Infinity && !fits,
      "retries-do-not-fit",
      `The retries cannot fit in the overall timeout of ${showMillis(deadlineMillis)}: ${attempts} with up to ` +
        `${showMillis(waitsMillis)} of backoff need ${showMillis(neededMillis)}. Retry less, or raise the timeout.`
    ),
    ...warnIf(
      times === Infinity && deadlineMillis === Infinity,
      "retries-without-end",
      "Neither a count nor an overall timeout ends the retries. Set one of them."
    )
  ]
}

const loadWarnings = ({ backoff, times }: Retries, ratio: number | undefined) => {
  const [least, greatest] = backoff === undefined ? [0, 1] : waitRange(backoff, 0, backoff.baseMillis)
  return [
    ...warnIf(
      ratio === undefined,
      "retry-without-budget",
      "The retries have no budget, so they multiply the load for as long as an outage lasts. Give them one."
    ),
    ...warnIf(
      (ratio ?? 0) >= times,
      "retry-without-budget",
      `Each call earns ${ratio} retries, so the budget never runs out. A ratio of 0.1 is 10%.`
    ),
    ...warnIf(
      least === greatest,
      "retry-without-jitter",
      "The backoff has no jitter, so callers that fail together retry together. Use a growing backoff with jitter."
    )
  ]
}

/** `shown` has the settings of the budget, which may be of either kind. */
export const explain = (retries: Retries, shown: Details): Effects => {
  const { backoff, maxRetryAfterMillis, times } = retries
  if (times === 0) return { repeats: () => ({ most: 0 }) }
  const {
    budgetEveryMillis = 1,
    budgetMinPerSecond = 0,
    budgetRatio = 0,
    budgetRefill = 0
  } = shown as Record<string, number>
  const ratio = shown.budget === true ? budgetRatio : undefined
  return {
    latencyMillis: (innerMillis, obeysRetryAfter) =>
      backoff === undefined
        ? Infinity
        : product(times + 1, innerMillis) +
          sumOfLongestWaits(backoff, times, obeysRetryAfter ? maxRetryAfterMillis : 0),
    repeats: ({ deadlineMillis }) => ({
      most: retriesWithin(retries, deadlineMillis),
      sustained: ratio,
      floorPerSecond: budgetMinPerSecond + (budgetRefill * 1000) / budgetEveryMillis
    }),
    warnings: (around) => [...timeWarnings(retries, around), ...loadWarnings(retries, ratio)]
  }
}
