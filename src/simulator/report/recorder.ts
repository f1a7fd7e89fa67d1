/**
 * Turns what happens in one variant into its report, as it happens. Intervals are closed when the time is next read,
 * so the order of timers at a boundary cannot move an event across it.
 */
import type { Event } from "../../kernel/events.js"
import { Histogram, ratio } from "./histogram.js"
import type { Plan } from "../scenario/plan.js"
import { Recovery } from "./recovery.js"
import type { Request } from "../run/request.js"
import type { Job } from "../run/replica.js"
import type { Latencies, Period, VariantReport } from "./report.js"
import { byName, Counter, RequestTally, ServiceTally } from "./counters.js"

const highest = (values: ReadonlyArray<number | null>): number | null =>
  values.reduce((most, value) => (value === null ? most : Math.max(most ?? 0, value)), null)

export class Recorder {
  /** In the order of the plan's. */
  readonly services: ReadonlyArray<ServiceTally>
  readonly #loads: ReadonlyArray<RequestTally>
  readonly #all = new RequestTally()
  readonly #refusals = new Map<string, Counter>()
  readonly #recovery: Recovery
  /** Those that have not begun, the earliest last. */
  readonly #periods: Array<Period>
  #latestEnd = -Infinity
  readonly #scored = { sent: 0, succeeded: 0, possible: 0 }
  readonly #closed: Array<{ readonly all: Latencies | null; readonly success: Latencies | null }> = []
  #open = { all: new Histogram(), success: new Histogram() }
  #closesAt: number
  #retries = 0
  #hedges = 0

  constructor(
    private readonly plan: Plan,
    private readonly clock: () => number
  ) {
    this.services = plan.services.map(() => new ServiceTally(plan))
    this.#loads = plan.loads.map(() => new RequestTally())
    this.#recovery = new Recovery(plan.periods, plan.durationMillis)
    this.#periods = plan.periods.toReversed()
    this.#closesAt = this.#endOf(0)
  }

  /** Milliseconds since the scenario began. Read it before changing a tally. */
  now(): number {
    const now = this.clock()
    while (now >= this.#closesAt) this.#close()
    return now
  }

  /** Whether a request that arrives now counts in the score. */
  isScored(load: number, now: number): boolean {
    const { loads, periods } = this.plan
    return periods.length === 0 || now < this.#endOfPeriods(now) + 2 * loads[load]!.patienceMillis
  }

  /** `isPossible` is whether the clairvoyant caller gets it through. */
  sent({ isScored, load, sentAt }: Request, isPossible: boolean): void {
    const isInFault = sentAt < this.#endOfPeriods(sentAt)
    this.#all.sent.add()
    this.#loads[load]!.sent.add()
    if (isScored) this.#scored.sent++
    if (isScored && isPossible) this.#scored.possible++
    for (const [service, calls] of this.plan.loads[load]!.needs) {
      const tally = this.services[service]!
      tally.needed.add(calls)
      if (isInFault) tally.inFault.needed += calls
      if (isScored) tally.scored.needed += calls
    }
  }

  ended({ isScored, load, sentAt }: Request, failure: string | undefined): void {
    const now = this.now()
    const latencyMillis = now - sentAt
    if (isScored && failure === undefined) this.#scored.succeeded++
    this.#all.end(latencyMillis, failure)
    this.#loads[load]!.end(latencyMillis, failure)
    this.#open.all.add(latencyMillis)
    if (failure === undefined) this.#open.success.add(latencyMillis)
    this.#recovery.add(sentAt, now, failure === undefined)
  }

  called(service: ServiceTally, { isScored }: Request): void {
    const now = this.now()
    if (now < this.#endOfPeriods(now)) service.inFault.calls++
    if (isScored) service.scored.calls++
    service.calls.add()
  }

  worked(service: ServiceTally, { startedAt, workMillis }: Job, isWasted: boolean): void {
    this.now()
    service.workMillis += workMillis
    if (isWasted) service.waste(startedAt, startedAt + workMillis)
  }

  refused(cause: string): void {
    this.now()
    if (!this.#refusals.has(cause)) this.#refusals.set(cause, new Counter(this.#closed.length))
    this.#refusals.get(cause)!.add()
  }

  event(event: Event): void {
    if (event.shadow === true) return
    if (event._tag === "Refused") this.refused(event.error)
    else if (event._tag === "Retrying") this.#retries++
    else if (event._tag === "HedgeSent") this.#hedges++
  }

  report(name: string): VariantReport {
    while (this.#closesAt !== Infinity) this.#close()
    const { plan } = this
    const { timeline, ...requests } = this.#all.report(name, plan.durationMillis)
    const services = this.services.map((tally, index) => tally.report(plan.services[index]!.name))
    const sum = (field: "workMillis" | "wastedMillis") => services.reduce((total, each) => total + each[field], 0)
    const refusals = <A>(f: (counter: Counter) => A) =>
      byName(new Map([...this.#refusals].map(([cause, counter]) => [cause, f(counter)])))
    return {
      ...requests,
      scored: { ...this.#scored },
      ceiling: ratio(this.#scored.possible, this.#scored.sent),
      score: ratio(this.#scored.succeeded, this.#scored.possible),
      load: highest(services.map(({ load }) => load)),
      multiplication: highest(services.map(({ multiplication }) => multiplication)),
      faultMultiplication: highest(services.map(({ faultMultiplication }) => faultMultiplication)),
      refusals: refusals(({ total }) => total),
      retries: this.#retries,
      hedges: this.#hedges,
      peakQueue: Math.max(...services.map(({ peakQueue }) => peakQueue)),
      wasted: ratio(sum("wastedMillis"), sum("workMillis")) ?? 0,
      recoveryMillis: this.#recovery.millis(),
      loads: this.#loads.map((tally, index) => tally.report(plan.loads[index]!.name, plan.durationMillis)),
      services,
      timeline: {
        ...timeline,
        p50Millis: this.#closed.map(({ all }) => all?.p50Millis ?? null),
        p99Millis: this.#closed.map(({ all }) => all?.p99Millis ?? null),
        successP50Millis: this.#closed.map(({ success }) => success?.p50Millis ?? null),
        successP99Millis: this.#closed.map(({ success }) => success?.p99Millis ?? null),
        refusals: refusals(({ rates }) => rates)
      }
    }
  }

  /** The latest end of the faults, spikes and bursts that have begun. */
  #endOfPeriods(now: number): number {
    while (this.#periods.length > 0 && this.#periods.at(-1)!.fromMillis <= now) {
      this.#latestEnd = Math.max(this.#latestEnd, this.#periods.pop()!.untilMillis)
    }
    return this.#latestEnd
  }

  /** What happens after the last interval, while the last requests end, counts in the totals alone. */
  #endOf(interval: number): number {
    const { durationMillis, intervalMillis, intervals } = this.plan
    return interval >= intervals ? Infinity : Math.min((interval + 1) * intervalMillis, durationMillis)
  }

  #close(): void {
    const at = this.#closesAt
    const seconds = (at - this.#closed.length * this.plan.intervalMillis) / 1000
    for (const tally of [this.#all, ...this.#loads, ...this.#refusals.values()]) tally.close(seconds)
    for (const tally of this.services) tally.close(at, seconds)
    this.#closed.push({ all: this.#open.all.summary(), success: this.#open.success.summary() })
    this.#open = { all: new Histogram(), success: new Histogram() }
    this.#closesAt = this.#endOf(this.#closed.length)
  }
}
