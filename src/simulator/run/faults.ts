/**
 * What faults do to a replica. The running replica and the ceiling both follow these rules.
 */
import type { Plan } from "../scenario/plan.js"
import type { FaultPlan, ServicePlan } from "../scenario/services.js"
import { happens, type Luck, stickyDraw, type Work } from "./random.js"

/** A span of time in which the same faults are on. */
export interface Phase {
  readonly fromMillis: number
  readonly untilMillis: number
  /** The earliest first. */
  readonly faults: ReadonlyArray<FaultPlan>
  /** No work starts while this many are busy. */
  readonly workers: number
  readonly isDown: boolean
  readonly isFrozen: boolean
  readonly quotas: ReadonlyArray<Quota>
}

/** A token bucket that starts full, kept as the instant at which it will be full again. */
export class Quota {
  fullAt: number

  constructor(readonly fault: FaultPlan) {
    this.fullAt = fault.fromMillis
  }

  get nextTokenAt(): number {
    return this.fullAt - ((this.fault.burst - 1) * 1000) / this.fault.rate
  }

  take(now: number): void {
    this.fullAt = Math.max(this.fullAt, now) + 1000 / this.fault.rate
  }
}

const phasesUnder = (service: ServicePlan, own: ReadonlyArray<FaultPlan>): ReadonlyArray<Phase> => {
  const quotas = own.filter(({ kind }) => kind === "quota").map((fault) => new Quota(fault))
  const edges = new Set([0, Infinity, ...own.flatMap((fault) => [fault.fromMillis, fault.untilMillis])])
  const sorted = [...edges].toSorted((a, b) => a - b)
  return sorted.slice(0, -1).map((fromMillis, index) => {
    const on = own.filter((fault) => fault.fromMillis <= fromMillis && fromMillis < fault.untilMillis)
    const isFrozen = on.some(({ kind }) => kind === "frozen")
    return {
      fromMillis,
      untilMillis: sorted[index + 1]!,
      faults: on,
      workers: isFrozen ? 0 : Math.min(service.workers, ...on.map(({ workers }) => workers)),
      isDown: on.some(({ kind }) => kind === "down"),
      isFrozen,
      quotas: quotas.filter(({ fault }) => on.includes(fault))
    }
  })
}

/** For each replica of a service, its phases from time 0 on. */
export const phasesOf = ({ faults, services }: Plan, service: number): ReadonlyArray<ReadonlyArray<Phase>> => {
  const own = faults.filter((fault) => fault.service === service).toSorted((a, b) => a.fromMillis - b.fromMillis)
  return Array.from({ length: services[service]!.replicas }, (_, replica) =>
    phasesUnder(
      services[service]!,
      own.filter(({ replicas }) => replica < replicas)
    )
  )
}

interface Odds {
  readonly share: number
  readonly stickyId?: number | undefined
}

const strikes = ({ share, stickyId }: Odds, luck: Luck): boolean =>
  stickyId === undefined
    ? happens(luck.rng, share) && (share >= 1 || luck.avoidsChance !== true)
    : stickyDraw(luck, stickyId) < share

/** Whether a call that is sent in a phase never arrives. */
export const isLost = ({ faults }: Phase, luck: Luck): boolean =>
  faults.some((fault) => fault.kind === "lost" && strikes(fault, luck))

/** The work of a call that starts in a phase. */
export const drawWork = ({ errors, latency, tail }: ServicePlan, { faults }: Phase, luck: Luck): Work => {
  if (luck.recordedWork !== undefined) return luck.recordedWork()
  let draw = tail !== undefined && strikes(tail, luck) ? tail.latency : latency
  let factor = 1
  let fails = strikes({ share: errors }, luck)
  for (const fault of faults) {
    if (fault.kind === "failing" && !strikes(fault, luck)) continue
    draw = fault.latency ?? draw
    factor *= fault.factor
    fails ||= fault.kind === "failing"
  }
  return { millis: draw(luck.rng) * factor, fails }
}
