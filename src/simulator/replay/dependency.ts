/**
 * The dependency as a log shows it. The log tells what became of one attempt for each request. Any other attempt, a
 * retry or one that a policy held back, fares like a request that was logged at about the time when it is sent.
 */
import type { Rng, Work } from "../run/random.js"
import { firstAbove } from "../sorted.js"
import type { Traffic } from "./traffic.js"

/** A first attempt that is sent this soon after its logged time is still the logged one. */
const SAME_ATTEMPT_MILLIS = 250
/** After this many failures in a row, a key's retries fail too, even while other keys succeed. */
const FAILING_KEY = 5

/** The name of a failed status in the report. */
export const reasonFor = (status: number): string => (status === 0 ? "Failed" : `HTTP ${status}`)

/** For each request in such a run, when the run's last request arrived. For the others it is 0. */
const endsOfRuns = ({ keyNames, keys, outcomes, times }: Traffic): Float64Array => {
  const ends = new Float64Array(times.length)
  const [run, end] = [new Uint32Array(keyNames.length), new Float64Array(keyNames.length)]
  const lengths = keys.map((key, row) => (run[key] = outcomes[row] === 1 ? 0 : run[key]! + 1))
  for (let row = times.length - 1; row >= 0; row--) {
    const key = keys[row]!
    if (lengths[row]! >= FAILING_KEY) end[key] ||= times[row]!
    if (lengths[row]! > 0) ends[row] = end[key]!
    if (lengths[row] === 1) end[key] = 0
  }
  return ends
}

export class LoggedDependency {
  readonly #failsUntil: Float64Array
  /** The soonest that an attempt which fares like this row, or like a later one, can end well. */
  readonly #soonestEnd: Float64Array

  constructor(private readonly traffic: Traffic) {
    const { times } = traffic
    this.#failsUntil = endsOfRuns(traffic)
    this.#soonestEnd = new Float64Array(times.length + 1).fill(Infinity)
    for (let row = times.length - 1; row > 0; row--) {
      this.#soonestEnd[row] = Math.min(this.#soonestEnd[row + 1]!, times[row - 1]! + this.#millisToSucceed(row))
    }
  }

  /** The work of a request's attempt, counted from 1, that starts at `now`. */
  workOf(row: number, attempt: number, now: number, rng: Rng): Work {
    const { durations, outcomes, statuses, times } = this.traffic
    const isLogged = attempt === 1 && now <= times[row]! + SAME_ATTEMPT_MILLIS
    const neighbours = isLogged || now < this.#failsUntil[row]! ? [] : this.#neighbours(row, now)
    const like = neighbours[Math.floor(rng.number() * neighbours.length)] ?? row
    return { millis: durations[like]!, fails: outcomes[like] === 0, reason: reasonFor(statuses[like]!) }
  }

  /** Whether a caller who knew the log would get the request through in time. */
  isPossible(row: number, patienceMillis: number): boolean {
    const { times } = this.traffic
    const from = Math.max(times[row]!, this.#failsUntil[row]!)
    const ends = [
      times[row]! + this.#millisToSucceed(row),
      ...this.#neighbours(row, from).map((like) => from + this.#millisToSucceed(like)),
      this.#soonestEnd[firstAbove(times, from) + 1] ?? Infinity
    ]
    return Math.min(...ends) < times[row]! + patienceMillis
  }

  #millisToSucceed(row: number): number {
    return this.traffic.outcomes[row] === 1 ? this.traffic.durations[row]! : Infinity
  }

  /** The other requests that were logged just before and just after an instant. */
  #neighbours(row: number, now: number): ReadonlyArray<number> {
    const after = Math.max(row + 1, firstAbove(this.traffic.times, now))
    return [after - 1 === row ? row - 1 : after - 1, after].filter((each) => each in this.traffic.times)
  }
}
