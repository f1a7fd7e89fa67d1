/**
 * The most time that a call can take, the most load that it can cause, and the traps in its settings, worked out from
 * what its stages say of themselves.
 */
import {
  type Effects,
  exceeds,
  product,
  type Surroundings,
  warnIf,
  warningsIn,
  type Warning
} from "../kernel/explain.js"
import { showMillis } from "../lib/showMillis.js"
import type { PhaseLimits } from "./format.js"

/** Outermost first. */
export type Stages = ReadonlyArray<Effects & { readonly name: string }>

const shortestLimit = (stages: Stages, at: "usualMillis" | "longestMillis"): number =>
  Math.min(...stages.map(({ timeLimit }) => timeLimit?.[at] ?? Infinity))

const waitAt = (stages: Stages, index: number): number =>
  stages.slice(0, index).some(({ forbidsWaiting }) => forbidsWaiting) ? 0 : (stages[index]!.waitMillis ?? 0)

/** The work itself may hang for ever. With `obeysRetryAfter`, each wait is as long as a server may ask for. */
export const worstLatency = (stages: Stages, obeysRetryAfter: boolean): number =>
  stages.reduceRight((innerMillis, { latencyMillis, timeLimit }, index) => {
    const millis = latencyMillis?.(innerMillis, obeysRetryAfter) ?? innerMillis + waitAt(stages, index)
    return Math.min(millis, timeLimit?.longestMillis ?? Infinity)
  }, Infinity)

const surroundingsOf = (stages: Stages, index: number, phases: PhaseLimits): Surroundings => {
  const inner = stages.slice(index + 1)
  const phaseLimits = Object.values(phases).filter((millis): millis is number => Number.isFinite(millis))
  return {
    deadlineMillis: shortestLimit(stages.slice(0, index), "longestMillis"),
    innerMillis: worstLatency(inner, true),
    attemptLimitMillis: Math.min(shortestLimit(inner, "usualMillis"), Math.max(0, ...phaseLimits) || Infinity)
  }
}

export interface Load {
  readonly worstCase: number
  readonly sustained: number
  readonly floorPerSecond: number
}

export const loadOf = (stages: Stages, phases: PhaseLimits): Load =>
  stages.reduce<Load>(
    (outer, { repeats }, index) => {
      const { floorPerSecond = 0, most = 0, sustained = most } = repeats?.(surroundingsOf(stages, index, phases)) ?? {}
      if (most === 0) return outer
      const growth = 1 + Math.min(most, sustained)
      return {
        worstCase: outer.worstCase * (1 + most),
        sustained: outer.sustained * growth,
        floorPerSecond: product(outer.floorPerSecond, growth) + floorPerSecond
      }
    },
    { worstCase: 1, sustained: 1, floorPerSecond: 0 }
  )

const phaseWarnings = (stages: Stages, phases: PhaseLimits): ReadonlyArray<Warning> => {
  // A limit covers the whole call unless it stands inside a stage that repeats the call.
  const first = stages.find(({ repeats, timeLimit }) => (timeLimit ?? repeats) !== undefined)
  const overallMillis = first?.timeLimit?.longestMillis ?? Infinity
  const { connect = 0, read = 0 } = phases
  return [
    ...(["connect", "write", "read"] as const).flatMap((phase) =>
      warnIf(
        exceeds(phases[phase], overallMillis),
        "phase-exceeds-overall",
        `The ${phase} timeout of ${showMillis(phases[phase] ?? 0)} exceeds the overall timeout of ` +
          `${showMillis(overallMillis)}, so it never fires. Lower it, or raise the overall timeout.`
      )
    ),
    ...warnIf(
      exceeds(phases.connect, phases.read),
      "connect-exceeds-read",
      `The connect timeout of ${showMillis(connect)} is above the read timeout of ${showMillis(read)}, so a host ` +
        `that is gone costs more time than one that is slow. Lower the connect timeout.`
    )
  ]
}

/** Retries without end have a warning of their own. */
const untimedRetry = (stages: Stages, phases: PhaseLimits): ReadonlyArray<Warning> => {
  const isTimed = shortestLimit(stages, "longestMillis") !== Infinity || Number.isFinite(phases.read)
  const retries = stages.some(({ name, repeats }, index) => {
    const most = repeats?.(surroundingsOf(stages, index, phases)).most ?? 0
    return name === "retry" && most > 0 && most !== Infinity
  })
  return warnIf(
    retries && !isTimed,
    "retry-without-timeout",
    "The retries have no timeout, so an attempt that hangs is never retried and holds its caller. Set an overall " +
      "timeout and an attempt timeout."
  )
}

export const warningsOf = (stages: Stages, phases: PhaseLimits): ReadonlyArray<Warning> => [
  ...phaseWarnings(stages, phases),
  ...untimedRetry(stages, phases),
  ...stages.flatMap((stage, index) => {
    const { name, waitYields } = stage
    const around = surroundingsOf(stages, index, phases)
    const waitMillis = waitAt(stages, index)
    return [
      ...warningsIn(name, stage, around),
      ...warnIf(
        exceeds(waitMillis, around.deadlineMillis) && waitYields !== true,
        "queue-wait-exceeds-deadline",
        `The ${name} queue allows a wait of ${showMillis(waitMillis)}, which is longer than the deadline of ` +
          `${showMillis(around.deadlineMillis)}, so a call can spend all of its time waiting. Lower the longest wait.`
      )
    ]
  })
]
