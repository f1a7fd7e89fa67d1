/**
 * The counts of one load and of one service. Each knows its totals and the interval that is open, and nothing of
 * single requests.
 */
import type { Plan } from "../scenario/plan.js"
import { Histogram, ratio, rounded } from "./histogram.js"
import type { LoadReport, ServiceReport } from "./report.js"

export const byName = <A>(map: ReadonlyMap<string, A>): Record<string, A> =>
  Object.fromEntries([...map].toSorted(([a], [b]) => (a < b ? -1 : 1)))

/** A sum, and its rate a second in each interval. */
export class Counter {
  total = 0
  /** The part of it in the open interval. */
  open = 0
  readonly rates: Array<number>

  /** `closed` is how many intervals have gone by without it. */
  constructor(closed = 0) {
    this.rates = Array.from({ length: closed }, () => 0)
  }

  add(amount = 1): void {
    this.total += amount
    this.open += amount
  }

  close(seconds: number): void {
    this.rates.push(rounded(this.open / seconds))
    this.open = 0
  }
}

/** A depth, and its peak in each interval. A depth that lasts no time, as a call passes through, is no peak. */
class Depth {
  peak = 0
  readonly peaks: Array<number> = []
  #value = 0
  #since = 0
  #openPeak = 0

  add(now: number, change: number): void {
    if (now > this.#since) {
      this.#openPeak = Math.max(this.#openPeak, this.#value)
      this.peak = Math.max(this.peak, this.#value)
      this.#since = now
    }
    this.#value += change
  }

  close(at: number): void {
    this.add(at, 0)
    this.peaks.push(this.#openPeak)
    this.#openPeak = 0
  }
}

export class RequestTally {
  readonly sent = new Counter()
  readonly #succeeded = new Counter()
  readonly #failures = new Map<string, number>()
  readonly #latency = new Histogram()
  readonly #successLatency = new Histogram()

  end(latencyMillis: number, failure: string | undefined): void {
    this.#latency.add(latencyMillis)
    if (failure !== undefined) return void this.#failures.set(failure, (this.#failures.get(failure) ?? 0) + 1)
    this.#succeeded.add()
    this.#successLatency.add(latencyMillis)
  }

  close(seconds: number): void {
    this.sent.close(seconds)
    this.#succeeded.close(seconds)
  }

  report(name: string, durationMillis: number): LoadReport {
    return {
      name,
      sent: this.sent.total,
      succeeded: this.#succeeded.total,
      goodput: rounded((1000 * this.#succeeded.total) / durationMillis),
      failures: byName(this.#failures),
      latency: this.#latency.summary(),
      successLatency: this.#successLatency.summary(),
      timeline: { sent: this.sent.rates, goodput: this.#succeeded.rates }
    }
  }
}

export class ServiceTally {
  readonly calls = new Counter()
  /** The calls that the requests would have made if nothing had gone wrong. */
  readonly needed = new Counter()
  readonly inFault = { calls: 0, needed: 0 }
  readonly scored = { calls: 0, needed: 0 }
  readonly queue = new Depth()
  readonly held = new Depth()
  started = 0
  waitMillis = 0
  workMillis = 0
  readonly #multiplication: Array<number | null> = []
  /** By interval. Work is known to be wasted only when its call ends, which may be many intervals later. */
  readonly #wastedIn: Float64Array
  #wastedMillis = 0

  constructor(private readonly plan: Plan) {
    this.#wastedIn = new Float64Array(plan.intervals)
  }

  waste(from: number, until: number): void {
    const { durationMillis, intervalMillis, intervals } = this.plan
    this.#wastedMillis += until - from
    for (let at = Math.floor(from / intervalMillis); at < intervals && at * intervalMillis < until; at++) {
      const [start, end] = [at * intervalMillis, Math.min((at + 1) * intervalMillis, durationMillis)]
      this.#wastedIn[at]! += Math.max(0, Math.min(end, until) - Math.max(start, from)) / (end - start)
    }
  }

  close(at: number, seconds: number): void {
    this.#multiplication.push(ratio(this.calls.open, this.needed.open))
    this.calls.close(seconds)
    this.needed.close(seconds)
    this.queue.close(at)
    this.held.close(at)
  }

  report(name: string): ServiceReport {
    return {
      name,
      calls: this.calls.total,
      multiplication: ratio(this.calls.total, this.needed.total),
      faultMultiplication: ratio(this.inFault.calls, this.inFault.needed),
      load: ratio(this.scored.calls, this.scored.needed),
      peakQueue: this.queue.peak,
      meanWaitMillis: ratio(this.waitMillis, this.started),
      workMillis: rounded(this.workMillis),
      wastedMillis: rounded(this.#wastedMillis),
      timeline: {
        calls: this.calls.rates,
        multiplication: this.#multiplication,
        queue: this.queue.peaks,
        held: this.held.peaks,
        wasted: Array.from(this.#wastedIn, rounded)
      }
    }
  }
}
