/**
 * The most time that a call can take, and the most load that it can cause, worked out from its stages' settings.
 */
import { type BackoffSettings, type Jitter, waitRange } from "../lib/backoff.js"
import type { Details } from "../kernel/chain.js"

export interface StageSettings {
  readonly stage: string
  readonly settings: Details
}

export const numberIn = ({ settings }: StageSettings, name: string, otherwise = 0): number => {
  const value = settings[name]
  return typeof value === "number" ? value : otherwise
}

/** Zero of something endless is nothing. */
export const product = (a: number, b: number): number => (a === 0 || b === 0 ? 0 : a * b)

/** The shortest of the timeouts among some stages. An adaptive one counts at `adaptiveAt`. */
export const timeLimit = (stages: ReadonlyArray<StageSettings>, adaptiveAt = "maxMillis"): number =>
  Math.min(
    ...stages
      .filter(({ stage }) => stage === "timeout")
      .map((each) => numberIn(each, adaptiveAt, numberIn(each, "durationMillis", Infinity)))
  )

/** `undefined` for a schedule that is not one of ours. */
export const backoffOf = (retry: StageSettings): BackoffSettings | undefined => {
  const { jitter } = retry.settings
  if (jitter === undefined) return undefined
  const [min, max] = String(jitter).split(" to ").map(Number)
  return {
    baseMillis: numberIn(retry, "baseMillis"),
    maxMillis: numberIn(retry, "maxMillis"),
    factor: numberIn(retry, "factor"),
    jitter: max === undefined ? (jitter as Jitter) : { min: min!, max }
  }
}

/** Past this many retries, every wait is taken to be as long as the last. */
const WAITS_SUMMED = 1000

/** The retries that can start before a deadline, if each attempt fails at once and each wait is at its shortest. */
export const retriesWithin = (retry: StageSettings, deadlineMillis: number): number => {
  const times = numberIn(retry, "times")
  const backoff = backoffOf(retry)
  if (backoff === undefined || deadlineMillis === Infinity) return times
  let leftMillis = deadlineMillis
  let waitMillis = 0
  for (let made = 0; made < Math.min(times, WAITS_SUMMED); made++) {
    waitMillis = waitRange(backoff, made, backoff.baseMillis)[0]
    if ((leftMillis -= waitMillis) <= 0) return made
  }
  return Math.min(times, WAITS_SUMMED + Math.ceil(leftMillis / waitMillis) - 1)
}

export const hedgeDelay = (hedge: StageSettings, bound: "minMillis" | "maxMillis"): number =>
  numberIn(hedge, "afterMillis", numberIn(hedge, bound))

/** A limiter inside `LoadShed` refuses instead of waiting. */
export const queueWait = (stages: ReadonlyArray<StageSettings>, index: number): number =>
  stages.slice(0, index).some(({ stage }) => stage === "load-shed") ? 0 : numberIn(stages[index]!, "maxWaitMillis")

/** The work itself may hang for ever. With `obeysRetryAfter`, each wait is as long as a server may ask for. */
export const worstLatency = (stages: ReadonlyArray<StageSettings>, obeysRetryAfter: boolean): number =>
  stages.reduceRight((innerMillis, each, index) => {
    const times = numberIn(each, "times")
    switch (each.stage) {
      case "timeout":
        return Math.min(innerMillis, timeLimit([each]))
      case "retry": {
        if (times === 0) return innerMillis
        const backoff = backoffOf(each)
        const askedMillis = obeysRetryAfter ? numberIn(each, "maxRetryAfterMillis") : 0
        return product(times + 1, innerMillis) + (backoff ? longestWaitsOf(backoff, times, askedMillis) : Infinity)
      }
      case "hedge": {
        if (hedgeDelay(each, "minMillis") >= innerMillis) return innerMillis
        // A hedge that the budget turned down may yet start just before the attempt ahead of it ends.
        const delayMillis = each.settings.budget === true ? Infinity : hedgeDelay(each, "maxMillis")
        return innerMillis + product(times, Math.min(delayMillis, innerMillis))
      }
      default:
        return innerMillis + queueWait(stages, index)
    }
  }, Infinity)

export const longestWaitsOf = (backoff: BackoffSettings, times: number, leastMillis = 0): number => {
  let sumMillis = 0
  let waitMillis = backoff.baseMillis
  for (let made = 0; made < Math.min(times, WAITS_SUMMED); made++) {
    waitMillis = waitRange(backoff, made, waitMillis)[1]
    sumMillis += Math.max(waitMillis, leastMillis)
  }
  return sumMillis + product(Math.max(0, times - WAITS_SUMMED), Math.max(backoff.maxMillis, leastMillis))
}

export interface Load {
  readonly worstCase: number
  readonly sustained: number
  readonly floorPerSecond: number
}

const extraAttempts = (stages: ReadonlyArray<StageSettings>, index: number): number => {
  const each = stages[index]!
  if (each.stage === "retry") return retriesWithin(each, timeLimit(stages.slice(0, index)))
  if (each.stage !== "hedge") return 0
  const delayMillis = hedgeDelay(each, "minMillis")
  if (delayMillis >= worstLatency(stages.slice(index + 1), true)) return 0
  const deadlineMillis = timeLimit(stages.slice(0, index))
  return Math.min(numberIn(each, "times"), deadlineMillis === 0 ? 0 : Math.ceil(deadlineMillis / delayMillis) - 1)
}

export const loadOf = (stages: ReadonlyArray<StageSettings>): Load =>
  stages.reduce<Load>(
    (outer, each, index) => {
      const extra = extraAttempts(stages, index)
      if (extra === 0) return outer
      const hasBudget = each.settings.budget === true
      const growth = 1 + (hasBudget ? Math.min(extra, numberIn(each, "budgetRatio")) : extra)
      const refillPerSecond = (numberIn(each, "budgetRefill") * 1000) / numberIn(each, "budgetEveryMillis", 1)
      return {
        worstCase: outer.worstCase * (1 + extra),
        sustained: outer.sustained * growth,
        floorPerSecond: product(outer.floorPerSecond, growth) + numberIn(each, "budgetMinPerSecond") + refillPerSecond
      }
    },
    { worstCase: 1, sustained: 1, floorPerSecond: 0 }
  )
