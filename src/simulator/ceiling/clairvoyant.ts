/**
 * The ceiling: which requests a caller that knew the future would get through in time. It takes them in order of
 * arrival, and books each call on a replica at the first instant at which the call will succeed. A request that cannot
 * end in time is never sent, so it takes no worker. No policy takes part, and nothing waits on the clock.
 *
 * In a chain it may do more than a real caller could, which makes the ceiling an upper bound there: a call waits
 * between hops without holding a worker, and its work is spread over the gaps that earlier bookings have left.
 */
import { drawWork, isLost, type Phase, phasesOf } from "../run/faults.js"
import { happens, type Luck, rngOf } from "../run/random.js"
import type { Plan } from "../scenario/plan.js"
import type { ServicePlan } from "../scenario/services.js"
import { Occupancy } from "./occupancy.js"

/** Work that would outlast the whole deadline is drawn again, as by a later instant, up to this many times. */
const MOST_DRAWS = 20

type Span = readonly [from: number, until: number]

class Calendar {
  readonly booked = new Occupancy()
  /** Without a limit on workers there is nothing to book. */
  readonly isLimited: boolean

  constructor(readonly phases: ReadonlyArray<Phase>) {
    this.isLimited = phases.some(({ workers }) => workers > 0 && workers < Infinity)
  }

  /** When work that starts with `workers` would run. It is `undefined` if the work would crash or never end. */
  spansOf(from: number, millis: number, workers: number): ReadonlyArray<Span> | undefined {
    const spans: Array<Span> = []
    let [at, left] = [from, millis]
    for (const phase of this.phases) {
      if (phase.untilMillis <= at) continue
      if (phase.isDown) return undefined
      // Work that is under way keeps its worker when the capacity falls.
      const limit = phase.isFrozen ? 0 : Math.max(workers, phase.workers)
      while ((at = this.booked.firstFree(at, limit)) < phase.untilMillis) {
        const until = this.booked.firstFull(at, Math.min(at + left, phase.untilMillis), limit)
        spans.push([at, until])
        if (until === at + left) return spans
        left -= until - at
        at = until
      }
      at = phase.untilMillis
    }
    return undefined
  }
}

/** A time at which one replica could do a call's own work. */
interface Slot {
  readonly calendar: Calendar
  readonly phase: Phase
  readonly spans: ReadonlyArray<Span>
  readonly workMillis: number
  readonly endsAt: number
}

interface Answer {
  readonly at: number
  /** How long the call keeps its caller's worker, which leaves out every wait. */
  readonly busyMillis: number
}

/** One try at booking all the calls of a request. */
class Booking {
  readonly #undo: Array<() => void> = []

  /** With `isHurried`, each call takes the slot that ends first, and those that only a share needs are left out. */
  constructor(
    private readonly services: ReadonlyArray<ServicePlan>,
    private readonly calendars: ReadonlyArray<ReadonlyArray<Calendar>>,
    private readonly luck: Luck,
    private readonly life: Span,
    private readonly isHurried: boolean
  ) {}

  /** Books the request if it ends in time, and otherwise nothing. */
  tryAt(service: number): boolean {
    const answer = this.#call(service, this.life[0], this.life[1])
    if (answer === undefined) for (const undo of this.#undo.toReversed()) undo()
    return answer !== undefined
  }

  #call(service: number, sentAt: number, answerBy: number): Answer | undefined {
    const { calls, networkMillis, parallel } = this.services[service]!
    const endBy = answerBy - networkMillis / 2
    const slot = this.#findSlot(service, sentAt + networkMillis / 2, endBy)
    if (slot === undefined) return undefined

    let [at, busyMillis] = [slot.endsAt, 0]
    const needed = calls.filter(({ share }) => (this.isHurried ? share >= 1 : happens(this.luck.rng, share)))
    for (const call of needed) {
      for (let made = 0; made < call.times; made++) {
        const answer = this.#call(call.service, parallel ? slot.endsAt : at, endBy)
        if (answer === undefined) return undefined
        at = Math.max(at, answer.at)
        busyMillis = parallel ? Math.max(busyMillis, answer.busyMillis) : busyMillis + answer.busyMillis
      }
    }
    this.#book(slot, busyMillis)
    return { at: at + networkMillis / 2, busyMillis: networkMillis + slot.workMillis + busyMillis }
  }

  /** Of each replica's first slot, the one that ends soonest. */
  #findSlot(service: number, arrivesAt: number, endBy: number): Slot | undefined {
    const { rng } = this.luck
    const state = rng.getState()
    let best: Slot | undefined
    for (const calendar of this.calendars[service]!) {
      for (const phase of calendar.phases) {
        const before = best?.endsAt ?? endBy
        if (phase.fromMillis >= before) break
        if (phase.untilMillis <= arrivesAt) continue
        // Each replica gets the same draws, or the best of many replicas would mean shorter work.
        rng.setState(state)
        const slot = this.#slotIn(service, calendar, phase, arrivesAt)
        if (slot === undefined || slot.endsAt >= before) continue
        best = slot
        // Without a fault or a wait, no other slot can end sooner.
        if (phase.faults.length === 0 && slot.endsAt === arrivesAt + slot.workMillis) return best
        if (!this.isHurried) break
      }
    }
    return best
  }

  #slotIn(service: number, calendar: Calendar, phase: Phase, arrivesAt: number): Slot | undefined {
    const allowedAt = Math.max(arrivesAt, phase.fromMillis, ...phase.quotas.map(({ nextTokenAt }) => nextTokenAt))
    const startsAt = calendar.booked.firstFree(allowedAt, phase.workers)
    if (startsAt >= phase.untilMillis || isLost(phase, this.luck)) return undefined
    for (let draws = 0; draws < MOST_DRAWS; draws++) {
      const { fails, millis } = drawWork(this.services[service]!, phase, this.luck)
      if (fails) return undefined
      if (millis >= this.life[1] - this.life[0]) continue
      const spans = calendar.spansOf(startsAt, millis, phase.workers)
      return spans && { calendar, phase, spans, workMillis: millis, endsAt: spans.at(-1)![1] }
    }
    return undefined
  }

  /** The worker is kept for `callsMillis` after its own work, while the calls beneath it run. */
  #book({ calendar, endsAt, phase, spans }: Slot, callsMillis: number): void {
    const [now] = this.life
    for (const quota of phase.quotas) {
      const { fullAt } = quota
      this.#undo.push(() => (quota.fullAt = fullAt))
      // The token is taken at the request's arrival, so that a call booked far ahead blocks no earlier one.
      quota.take(now)
    }
    if (!calendar.isLimited) return
    calendar.booked.forgetBefore(now)
    const held = callsMillis > 0 ? (calendar.spansOf(endsAt, callsMillis, phase.workers) ?? []) : []
    for (const [from, until] of [...spans, ...held]) {
      calendar.booked.add(from, until, 1)
      this.#undo.push(() => calendar.booked.add(from, until, -1))
    }
  }
}

/** Says whether a request would succeed. Ask once for each, in order of arrival, before its `rng` is used again. */
export type Clairvoyant = (load: number, arrivesAt: number, luck: Luck) => boolean

export const makeClairvoyant = (plan: Plan): Clairvoyant => {
  const { loads, services } = plan
  // Faults strike the first replicas, so the last are the likeliest to end a search.
  const calendars = services.map((_, service) =>
    phasesOf(plan, service)
      .map((phases) => new Calendar(phases))
      .reverse()
  )
  const rng = rngOf(0)
  return (load, arrivesAt, luck) => {
    const { patienceMillis, service } = loads[load]!
    const copy = { rng, firstState: luck.firstState, avoidsChance: true }
    const succeeds = (isHurried: boolean) => {
      rng.setState(luck.rng.getState())
      return new Booking(services, calendars, copy, [arrivesAt, arrivesAt + patienceMillis], isHurried).tryAt(service)
    }
    // In a chain, the first slot of one call may leave too little time for the next.
    return succeeds(false) || (services[service]!.calls.length > 0 && succeeds(true))
  }
}
