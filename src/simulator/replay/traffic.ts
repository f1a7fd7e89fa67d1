/**
 * Recorded requests in order of arrival. They are kept in typed arrays, since they must all be
 * known before they can be sorted.
 */
import { count, limits } from "../limits.js"
import { rngOf } from "../run/random.js"
import { BadLog, type Outcome, toMicrosecond, usualVerdict } from "./cells.js"

export interface Traffic {
  /** Milliseconds since the first request. */
  readonly times: Float64Array
  readonly durations: Float64Array
  /** 1 if the dependency answered well. */
  readonly outcomes: Uint8Array
  /** The HTTP status, or 0 if the log gives none. */
  readonly statuses: Uint16Array
  /** Indexes into `keyNames`, where `""` stands for no key. */
  readonly keys: Uint32Array
  readonly keyNames: ReadonlyArray<string>
  /** What each request takes from a rate limit. */
  readonly costs: Float64Array
  /** When the first request arrived, on the log's own clock. */
  readonly startMillis: number
  /** The second or minute to which the log had rounded every time, or else 0. */
  readonly roundedToMillis: number
}

/** A row's fields, in the order in which they are stored. */
const [DAY, TIME, DURATION, OUTCOME, KEY, COST, FIELDS] = [0, 1, 2, 3, 4, 5, 6]
const ROWS_PER_BLOCK = 4096

export class TrafficBuilder {
  size = 0
  readonly #blocks: Array<Float64Array> = []
  readonly #keys = new Map<string, number>()
  #keyCharacters = 0

  /** `millis` counts from the start of a day, which `build` is told. */
  add(day: number, millis: number, durationMillis: number, outcome: Outcome, key: string, cost = 1): void {
    if (this.size === limits.loggedRequests) {
      throw new BadLog(
        `the log has more than the limit of ${count(limits.loggedRequests)} requests; replay a part of it`
      )
    }
    if (!this.#keys.has(key)) {
      this.#keyCharacters += key.length
      if (this.#keys.size === limits.keys || this.#keyCharacters > limits.keyCharacters) {
        const most = `${count(limits.keys)} keys, or ${count(limits.keyCharacters)} characters of them`
        throw new BadLog(`the log has more than the limit of ${most}; replay a part of it`)
      }
      // A copy, since a slice of a line would keep the whole line in memory.
      this.#keys.set(structuredClone(key), this.#keys.size)
    }
    const place = this.size++ % ROWS_PER_BLOCK
    if (place === 0) this.#blocks.push(new Float64Array(ROWS_PER_BLOCK * FIELDS))
    this.#blocks.at(-1)!.set([day, millis, durationMillis, Number(outcome), this.#keys.get(key)!, cost], place * FIELDS)
  }

  /** The result does not depend on the order in which the rows came. With `areEnds`, the times are those of answers. */
  build(days: ReadonlyArray<number>, areEnds = false): Traffic {
    const at = (row: number, field: number) =>
      this.#blocks[Math.floor(row / ROWS_PER_BLOCK)]![(row % ROWS_PER_BLOCK) * FIELDS + field]!
    const keyNames = [...this.#keys.keys()]
    const order = new Uint32Array(this.size).map((_, row) => row)
    const instants = new Float64Array(this.size).map((_, row) => days[at(row, DAY)]! + at(row, TIME))
    const first = instants.reduce((least, each) => Math.min(least, each))
    const since = (row: number) => toMicrosecond(instants[row]! - first)
    const byKey = (a: string, b: string) => (a < b ? -1 : Number(a > b))
    order.sort(
      (a, b) =>
        since(a) - since(b) ||
        at(a, DURATION) - at(b, DURATION) ||
        at(a, OUTCOME) - at(b, OUTCOME) ||
        byKey(keyNames[at(a, KEY)]!, keyNames[at(b, KEY)]!) ||
        at(a, COST) - at(b, COST)
    )
    const column = <A extends Float64Array | Uint32Array | Uint16Array | Uint8Array>(
      array: A,
      f: (row: number) => number
    ): A => {
      for (let index = 0; index < this.size; index++) array[index] = f(order[index]!)
      return array
    }
    const times = column(new Float64Array(this.size), since)
    // Rounded ends are spread before they become arrivals, which would hide the rounding.
    const roundedToMillis = separateTies(times, order)
    let earliest = 0
    if (areEnds) {
      const arrivals = instants
      order.forEach((row, index) => (arrivals[row] = toMicrosecond(times[index]! - at(row, DURATION))))
      order.sort((a, b) => arrivals[a]! - arrivals[b]!)
      earliest = arrivals[order[0]!]!
      column(times, (row) => toMicrosecond(arrivals[row]! - earliest))
    }
    const logged = column(new Uint16Array(this.size), (row) => at(row, OUTCOME))
    return {
      times,
      durations: column(new Float64Array(this.size), (row) => at(row, DURATION)),
      outcomes: new Uint8Array(logged.map((each) => (each > 1 ? Number(usualVerdict(each) === "success") : each))),
      statuses: logged.map((each) => (each > 1 ? each : 0)),
      keys: column(new Uint32Array(this.size), (row) => at(row, KEY)),
      keyNames,
      costs: column(new Float64Array(this.size), (row) => at(row, COST)),
      startMillis: first + earliest,
      roundedToMillis
    }
  }
}

/**
 * Shuffles the rows of each instant, or the sort would put failures side by side. A log in whole seconds would send a
 * burst every second, so there they are also spread evenly. It returns the step that they were spread over.
 */
const separateTies = (times: Float64Array, order: Uint32Array): number => {
  const steps = times.at(-1)! > 0 ? [60_000, 1000] : []
  const step = steps.find((millis) => times.every((time) => time % millis === 0)) ?? 0
  const rng = rngOf(0)
  let hasTies = false
  for (let from = 0, until = 0; from < times.length; from = until) {
    while (times[until] === times[from]) until++
    for (let index = from + 1; index < until; index++) {
      const other = from + Math.floor(rng.number() * (index - from + 1))
      ;[order[index], order[other]] = [order[other]!, order[index]!]
      times[index]! += toMicrosecond((step * (index - from)) / (until - from))
      hasTies = true
    }
  }
  return hasTies ? step : 0
}
