/**
 * A concurrency limit that needs no threshold. It stays a little above the number of calls that the dependency runs at
 * once, which keeps every worker busy and the dependency's queue short. It works in rounds: each measures one cohort of
 * calls under one limit, and then the knee is found afresh from the recent rounds.
 *
 * Under a steady limit a dependency that has become slower looks just like one that has become smaller, and a latency
 * at rest that is learned under load creeps up with it. So, as in Envoy, a round now and then probes a lowered limit.
 * Rounds are counted in calls and not in seconds, so no constant here depends on how fast the dependency is.
 */
import { Cohort, type Sample } from "./latencySample.js"
import { ErrorCeiling } from "./errorCeiling.js"
import { countOutdated, findKnee, type Knee, type Point } from "./knee.js"
import { type Bounds, clampLimit, type Ending, type LimitRule } from "./limitRule.js"

/** The limit, in knees. Varied latencies rise before every worker is busy, so they need more room above the knee. */
const ROOM = 1.35
const ROOM_PER_SPREAD = 0.25
/** While demand is below the limit there is no overload to guard against, and chance bursts should pass. */
const ROOM_FOR_BURSTS = 1.5
/** A round has enough calls for this relative standard error, within these bounds. */
const PRECISION = 0.2
const LEAST_CALLS = 12
const MOST_CALLS = 400
/** What no number of calls averages out: neighbours share their wait, and no dependency follows the curve exactly. */
const SHARED_NOISE = 1.1
const MODEL_ERROR = 0.08
const ROUNDS_KEPT = 32
/** For so many rounds after a change, what held before it still serves as a first guess. */
const ROUNDS_OF_EXPECTATION = 12
/** The limit may rise once this share of it is in use, and may fall or be probed from this one. */
const IN_USE = 0.5
const SATURATED = 0.75
const USAGE_SMOOTHING = 0.4
/** A probe's share of the limit. The first ones after a change go as deep as the knee may have fallen. */
const PROBE_SHARE = 0.58
const DEEPEST_SHARE = 0.35
const DEEP_PROBES = 2
const ROUNDS_BETWEEN_PROBES = { unsure: 3, sure: 9 }
/** After a leap in load, a leap in latency is put down to the knee and not to a change. */
const LEAP = 1.3

/** Quick to rise and slow to fall, as a small sample mostly misses the tail. Only a steady latency brings it down fast. */
const nextSpread = (spread: number, seen: number): number =>
  spread + (seen - spread) * (seen > spread ? 0.4 : seen < 0.3 * spread ? 0.5 : 0.1)

export class LatencyRule implements LimitRule {
  typicalMillis: number | undefined
  /** The limit by latency alone. */
  #limit: number
  readonly #ceiling = new ErrorCeiling()
  #round = 0
  #hadSuccess = false
  /** The share of the limit that recent rounds used. One busy round is a chance burst, and no reason to cut. */
  #usualUsage = 1
  #cohort = new Cohort(2 * LEAST_CALLS, 0)
  readonly #samples: Array<Sample> = []
  /** Of the latency at rest. Queueing evens latencies out, so rounds above the knee do not count. */
  #spread = 1
  #knee: Knee | undefined
  #expected: Knee | undefined
  /** The share of the limit that this round runs at. */
  #share = 1
  #roundsSinceProbe = 0
  #deepProbesLeft = 0

  constructor(
    initialLimit: number,
    public bounds: Bounds
  ) {
    this.#limit = initialLimit
  }

  get limit(): number {
    return Math.round(clampLimit(Math.min(this.#limit, this.#ceiling.value), this.bounds))
  }

  get enforced(): number {
    return Math.round(clampLimit(this.limit * this.#share, this.bounds))
  }

  started(now: number, inFlight: number): number {
    return this.#cohort.enrol(now, inFlight) ? this.#round : -1
  }

  ended(round: number, startedAt: number, now: number, ending: Ending): void {
    const cohort = this.#cohort
    if (ending === "good") this.#hadSuccess = true
    if (round === this.#round) cohort.record(startedAt, now, ending)
    if (!cohort.isComplete(now)) return

    const usage = cohort.meanInFlight / this.enforced
    this.#usualUsage += USAGE_SMOOTHING * (Math.min(1, usage) - this.#usualUsage)
    const sample = cohort.sample(now)
    this.#ceiling.update(cohort, this.#hadSuccess, this.limit)
    this.#hadSuccess = false
    if (sample !== undefined) this.#remember(sample)
    this.#share = 1
    if (sample !== undefined && usage >= IN_USE) this.#steer(usage)
    else this.typicalMillis = sample?.millis ?? this.typicalMillis

    const size = Math.min(MOST_CALLS, Math.max(LEAST_CALLS, (this.#spread / PRECISION) ** 2))
    this.#cohort = new Cohort(size, this.typicalMillis ?? 0)
    this.#round++
  }

  #remember(sample: Sample): void {
    if (this.#samples.push(sample) > ROUNDS_KEPT) this.#samples.shift()
    if (this.#samples.length > ROUNDS_OF_EXPECTATION) this.#expected = undefined
    if (this.#share < 1 || sample.load <= (this.#knee?.high ?? Infinity)) {
      this.#spread = nextSpread(this.#spread, sample.spread)
    }
  }

  #points(): ReadonlyArray<Point> {
    return this.#samples.map(({ count, load, millis }) => ({
      logLoad: Math.log(load),
      logMillis: Math.log(millis),
      weight: 1 / ((SHARED_NOISE * this.#spread) ** 2 / count + MODEL_ERROR ** 2)
    }))
  }

  #forgetOutdated(): void {
    const [previous, latest] = this.#samples.slice(-2)
    if (latest === undefined || latest.load > LEAP * previous!.load) return
    const points = this.#points()
    const outdated = countOutdated(points)
    if (outdated === 0) return
    const before = findKnee(points.slice(0, outdated), this.#expected)
    // A knee that was never reached is no guide.
    this.#expected = before.high < 3 * before.low ? before : undefined
    this.#samples.splice(0, outdated)
    this.#deepProbesLeft = DEEP_PROBES
    this.#roundsSinceProbe = Math.max(this.#roundsSinceProbe, ROUNDS_BETWEEN_PROBES.unsure)
  }

  /** Moves the limit by at most a factor of two. */
  #steer(usage: number): void {
    this.#forgetOutdated()
    const knee = (this.#knee = findKnee(this.#points(), this.#expected))
    this.typicalMillis = knee.restMillis

    const { limit } = this
    const isSaturated = Math.min(usage, this.#usualUsage) >= SATURATED
    const isLight = Math.max(usage, this.#usualUsage) < SATURATED
    const room = ROOM + ROOM_PER_SPREAD * Math.min(1, this.#spread)
    const wanted = knee.high * room * (isLight ? ROOM_FOR_BURSTS : 1)
    const least = isSaturated ? limit / 2 : this.#limit
    const most = Math.max(2 * limit, this.#limit)
    this.#limit = clampLimit(Math.max(least, Math.min(wanted, most)), this.bounds)
    this.#roundsSinceProbe++
    if (isSaturated && wanted < 2 * limit) this.#probeIfDue(knee)
  }

  #probeIfDue({ high, low }: Knee): void {
    const leastLoad = Math.min(...this.#samples.map(({ load }) => load))
    // The range is wide, or it reaches well below every load that has been tried.
    const isUnsure = high > 2 * low || low < 0.7 * leastLoad
    if (this.#roundsSinceProbe <= ROUNDS_BETWEEN_PROBES[isUnsure ? "unsure" : "sure"]) return
    this.#roundsSinceProbe = 0
    const deepShare = Math.max(DEEPEST_SHARE, Math.min(PROBE_SHARE, (1.2 * low) / this.limit))
    this.#share = this.#deepProbesLeft-- > 0 ? deepShare : PROBE_SHARE
  }
}
