/**
 * Finds how many calls a dependency runs at once, from samples of its latency at different loads.
 *
 * Up to that number, the knee, latency is flat; past it, calls queue and latency grows in proportion (Little's law).
 * Each candidate knee is weighed by how well it explains all recent samples together. So no single lucky sample is
 * taken for the latency at rest, and what the samples leave open shows as a wide range and not as a wrong answer.
 */

/** Latency at one load. Both are logarithms, in which noise is alike at every scale. */
export interface Point {
  readonly logLoad: number
  readonly logMillis: number
  /** One over the variance of `logMillis`. */
  readonly weight: number
}

export interface Knee {
  /** The knee is unlikely to be below `low`, and is more likely below `high` than above it. */
  readonly low: number
  readonly high: number
  readonly restMillis: number
}

/** The quantiles that `low` and `high` are. Too high a limit costs a little latency, and too low a one goodput. */
const LOW = 0.15
const HIGH = 0.6
/** The gain in χ² that shows a change: about four standard deviations. */
const CHANGE = 16
/** With no earlier knee to go by, how fast belief falls off below the least load sampled, as a logarithm. */
const FALL_OFF = 0.3
/** After a change, how near the knee or the latency at rest is expected to stay, as a logarithm. */
const NEAR = 0.2
/** The odds that a change left the latency at rest as it was, against leaving the knee. Wrongly yes loses goodput. */
const ODDS_OF_RESIZE = 0.1
/** Candidates are this far apart, about 8%, and reach this far beyond the loads that were sampled. */
const STEP = 0.08
const REACH_BELOW = Math.log(3)
const REACH_ABOVE = Math.log(20)

const candidatesFor = (points: ReadonlyArray<Point>): ReadonlyArray<number> => {
  const loads = points.map(({ logLoad }) => logLoad)
  const least = Math.min(...loads) - REACH_BELOW
  const count = Math.ceil((Math.max(...loads) + REACH_ABOVE - least) / STEP)
  return Array.from({ length: count }, (_, index) => least + index * STEP)
}

/** What some points imply for the latency at rest under one knee: its weighted mean, and how far they disagree. */
class Fit {
  #weight = 0
  #sum = 0
  #sumOfSquares = 0

  constructor(readonly logKnee: number) {}

  add({ logLoad, logMillis, weight }: Point): this {
    const logRest = logMillis - Math.max(0, logLoad - this.logKnee)
    this.#weight += weight
    this.#sum += weight * logRest
    this.#sumOfSquares += weight * logRest * logRest
    return this
  }

  get logRest(): number {
    return this.#sum / this.#weight
  }

  get chiSquare(): number {
    return this.#sumOfSquares - this.#sum * this.logRest
  }
}

const fitOf = (points: ReadonlyArray<Point>, logKnee: number): Fit =>
  points.reduce((fit, point) => fit.add(point), new Fit(logKnee))

/** For each length, the χ² of the best knee for that many of the first points. */
const bestFits = (points: ReadonlyArray<Point>, candidates: ReadonlyArray<number>): Float64Array => {
  const best = new Float64Array(points.length).fill(Infinity)
  for (const logKnee of candidates) {
    const fit = new Fit(logKnee)
    for (let last = 0; last < points.length; last++)
      best[last] = Math.min(best[last]!, fit.add(points[last]!).chiSquare)
  }
  return best
}

/** How many of the oldest points describe a dependency that has since changed: two curves fit far better than one. */
export const countOutdated = (points: ReadonlyArray<Point>): number => {
  const candidates = candidatesFor(points)
  const before = bestFits(points, candidates)
  const after = bestFits(points.toReversed(), candidates).reverse()
  let outdated = 0
  let least = after[0]! - CHANGE
  for (let split = 1; split < points.length; split++) {
    const chiSquare = before[split - 1]! + after[split]!
    if (chiSquare < least) [outdated, least] = [split, chiSquare]
  }
  return outdated
}

/** `expected` is what held before the dependency changed. It decides only what the points leave open. */
export const findKnee = (points: ReadonlyArray<Point>, expected: Knee | undefined): Knee => {
  const fits = candidatesFor(points).map((logKnee) => fitOf(points, logKnee))
  const least = Math.min(...fits.map(({ chiSquare }) => chiSquare))
  const leastLoad = Math.min(...points.map(({ logLoad }) => logLoad))
  const near = (log: number, value: number) => 1 / (1 + ((log - Math.log(value)) / NEAR) ** 2)
  const prior = ({ logKnee, logRest }: Fit) =>
    expected === undefined
      ? Math.exp(Math.min(0, logKnee - leastLoad) / FALL_OFF)
      : near(logKnee, expected.high) + ODDS_OF_RESIZE * near(logRest, expected.restMillis)
  const masses = fits.map((fit) => Math.exp((least - fit.chiSquare) / 2) * prior(fit))
  const total = masses.reduce((sum, mass) => sum + mass)
  const quantile = (share: number) => {
    let index = 0
    let left = share * total
    while (left > masses[index]!) left -= masses[index++]!
    return fits[index]!.logKnee + STEP * (left / masses[index]! - 0.5)
  }
  const high = quantile(HIGH)
  return { low: Math.exp(quantile(LOW)), high: Math.exp(high), restMillis: Math.exp(fitOf(points, high).logRest) }
}
