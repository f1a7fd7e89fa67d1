/**
 * Settings that are valid, but do not do what their author most likely meant.
 */
import { waitRange } from "../lib/backoff.js"
import { DEFAULT_MAX_WAIT_MILLIS } from "../stages/concurrency/adaptive/adaptiveLimit.js"
import {
  backoffOf,
  hedgeDelay,
  longestWaitsOf,
  numberIn,
  product,
  queueWait,
  type StageSettings,
  timeLimit,
  worstLatency
} from "./bounds.js"
import type { PhaseLimits } from "./stageOptions.js"
import { showMillis } from "./values.js"

export interface Warning {
  /** A later release may add codes. */
  readonly code:
    | "retries-do-not-fit"
    | "retries-without-end"
    | "retry-without-budget"
    | "retry-without-jitter"
    | "phase-exceeds-overall"
    | "connect-exceeds-read"
    | "attempt-exceeds-overall"
    | "queue-wait-exceeds-deadline"
    | "hedge-without-budget"
    | "hedge-never-sent"
  readonly message: string
}

type Stages = ReadonlyArray<StageSettings>

const when = (holds: boolean, code: Warning["code"], message: string): ReadonlyArray<Warning> =>
  holds ? [{ code, message }] : []

/** An infinite limit is one that was switched off, which is no trap. */
const exceeds = (millis: number | undefined, boundMillis: number | undefined): boolean =>
  millis !== undefined && millis !== Infinity && millis > (boundMillis ?? Infinity)

/** The timeouts that cover the whole call. */
const overallOf = (stages: Stages): number => {
  const repeater = stages.findIndex(({ stage }) => stage === "retry" || stage === "hedge")
  const outer = (repeater < 0 ? stages : stages.slice(0, repeater)).find(({ stage }) => stage === "timeout")
  return outer === undefined ? Infinity : timeLimit([outer])
}

const ofPhases = (stages: Stages, phases: PhaseLimits): ReadonlyArray<Warning> => {
  const overallMillis = overallOf(stages)
  const { connect = 0, read = 0 } = phases
  return [
    ...(["connect", "write", "read"] as const).flatMap((phase) =>
      when(
        exceeds(phases[phase], overallMillis),
        "phase-exceeds-overall",
        `The ${phase} timeout of ${showMillis(phases[phase] ?? 0)} exceeds the overall timeout of ` +
          `${showMillis(overallMillis)}, so it never fires. Lower it, or raise the overall timeout.`
      )
    ),
    ...when(
      exceeds(phases.connect, phases.read),
      "connect-exceeds-read",
      `The connect timeout of ${showMillis(connect)} is above the read timeout of ${showMillis(read)}, so a host ` +
        `that is gone costs more time than one that is slow. Lower the connect timeout.`
    )
  ]
}

const ofRetry = (retry: StageSettings, deadlineMillis: number, inner: Stages, phases: PhaseLimits) => {
  const times = numberIn(retry, "times")
  if (times === 0) return []
  const backoff = backoffOf(retry)
  const [least, greatest] = backoff === undefined ? [0, 1] : waitRange(backoff, 0, backoff.baseMillis)
  // An attempt that hangs is ended by its own timeout or by that of a phase. With neither, only the waits are known.
  const phaseLimits = Object.values(phases).filter((millis): millis is number => Number.isFinite(millis))
  const limitMillis = Math.min(timeLimit(inner, "baseMillis"), Math.max(0, ...phaseLimits) || Infinity)
  const attemptMillis = limitMillis === Infinity ? 0 : limitMillis
  const waitsMillis = backoff === undefined ? 0 : longestWaitsOf(backoff, times)
  const neededMillis = product(times + 1, attemptMillis) + waitsMillis
  const fits = attemptMillis === 0 ? neededMillis < deadlineMillis : neededMillis <= deadlineMillis
  const attempts = `${times + 1} attempts${attemptMillis === 0 ? "" : ` of ${showMillis(attemptMillis)}`}`
  return [
    ...when(
      times !== Infinity && deadlineMillis !== Infinity && !fits,
      "retries-do-not-fit",
      `The retries cannot fit in the overall timeout of ${showMillis(deadlineMillis)}: ${attempts} with up to ` +
        `${showMillis(waitsMillis)} of backoff need ${showMillis(neededMillis)}. Retry less, or raise the timeout.`
    ),
    ...when(
      times === Infinity && deadlineMillis === Infinity,
      "retries-without-end",
      "Neither a count nor an overall timeout ends the retries. Set one of them."
    ),
    ...when(
      retry.settings.budget === false,
      "retry-without-budget",
      "The retries have no budget, so they multiply the load for as long as an outage lasts. Give them one."
    ),
    ...when(
      numberIn(retry, "budgetRatio") >= times,
      "retry-without-budget",
      `Each call earns ${numberIn(retry, "budgetRatio")} retries, so the budget never runs out. A ratio of 0.1 is 10%.`
    ),
    ...when(
      least === greatest,
      "retry-without-jitter",
      "The backoff has no jitter, so callers that fail together retry together. Use a growing backoff with jitter."
    )
  ]
}

const ofHedge = (hedge: StageSettings, deadlineMillis: number, inner: Stages): ReadonlyArray<Warning> => {
  if (numberIn(hedge, "times") === 0) return []
  const delayMillis = hedgeDelay(hedge, "minMillis")
  const endMillis = Math.min(deadlineMillis, worstLatency(inner, true))
  return [
    ...when(
      delayMillis >= endMillis,
      "hedge-never-sent",
      `A hedge is due after ${showMillis(delayMillis)}, but an attempt ends by ${showMillis(endMillis)}. Hedge sooner.`
    ),
    ...when(
      hedge.settings.budget === false,
      "hedge-without-budget",
      "The hedges have no budget, so a dependency that slows down gets every call again. Give them one."
    )
  ]
}

/** An adaptive limit's default wait gives way to the deadline by design. */
const isDefaultWait = ({ settings }: StageSettings): boolean =>
  settings.adaptive === true && settings.queue === undefined && settings.maxWaitMillis === DEFAULT_MAX_WAIT_MILLIS

export const warningsOf = (stages: Stages, phases: PhaseLimits): ReadonlyArray<Warning> => [
  ...ofPhases(stages, phases),
  ...stages.flatMap((each, index) => {
    const deadlineMillis = timeLimit(stages.slice(0, index))
    const inner = stages.slice(index + 1)
    if (each.stage === "retry") return ofRetry(each, deadlineMillis, inner, phases)
    if (each.stage === "hedge") return ofHedge(each, deadlineMillis, inner)
    if (each.stage === "timeout") {
      const millis = timeLimit([each], "baseMillis")
      return when(
        exceeds(millis, deadlineMillis),
        "attempt-exceeds-overall",
        `The attempt timeout of ${showMillis(millis)} exceeds the overall timeout of ${showMillis(deadlineMillis)}, ` +
          `so it never fires. Lower it, or raise the overall timeout.`
      )
    }
    const waitMillis = queueWait(stages, index)
    return when(
      exceeds(waitMillis, deadlineMillis) && !isDefaultWait(each),
      "queue-wait-exceeds-deadline",
      `The ${each.stage} queue allows a wait of ${showMillis(waitMillis)}, which is longer than the deadline of ` +
        `${showMillis(deadlineMillis)}, so a call can spend all of its time waiting. Lower the longest wait.`
    )
  })
]
