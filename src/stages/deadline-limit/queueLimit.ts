/**
 * A concurrency limit that keeps the dependency's queue short, but only a queue that this caller is seen to cause.
 *
 * While it is `open`, the limit stays ahead of the load. When latency rises with the load, it is cut for a `trial`. If
 * latency then falls, the queue is `proven` and the limit follows Little's law: load × target / latency. If latency
 * does not fall, that is how long attempts take now, and the cut is given back.
 */
import type { Sample } from "./rounds.js"

/** The share of the time beyond the latency at rest that an attempt may spend in the dependency's queue. */
const QUEUE_SHARE = 1 / 6
/** A trial's share of the load. */
const CUT = 0.75
/** The limit may be twice the load and this much more, for the bursts of a quiet caller. */
const SPARE = 4
/** In time scales: how long a trial lasts at most, and how long a queue is remembered once latency is low. */
const MEMORY = 1.5
/** A proven queue is tried again about once in this many time scales. */
const RETRIAL = 16
/** Latency of this many times that at rest may be a queue shared with other instances, which need time to cut too. */
const SHARED_QUEUE = 4
/** Latency moves by about this share for no reason, however many attempts are measured. */
const DRIFT = 0.1
/** The log of the odds at which a comparison is believed. */
const ODDS = 3
const DAY_MILLIS = 86_400_000

type State = "open" | "trial" | "proven"

/** Between two samples, latency `follows` the load, is `flat` though the load changed, or has `moved` by itself. */
type Finding = "follows" | "flat" | "moved" | undefined

/**
 * Latency follows the load if it repeats `share` of the change, on a log scale. One instance of many moves a shared
 * queue only a little, so a cut is held to less than a rise, and is given back only on better odds.
 */
const TESTS = { rise: { share: 1 / 2, flatOdds: 2 }, cut: { share: 1 / 4, flatOdds: ODDS } }

const compare = (
  sample: Sample,
  earlier: Sample,
  variance: number,
  { flatOdds, share }: typeof TESTS.rise
): Finding => {
  const sign = sample.load >= earlier.load ? 1 : -1
  const step = sign * Math.log(sample.load / earlier.load)
  const rise = sign * Math.log(sample.millis / earlier.millis)
  const spread = variance / sample.attempts + variance / earlier.attempts + DRIFT ** 2
  const noise = Math.sqrt(2 * ODDS * spread)
  if (rise < -noise || rise > 1.5 * step + noise) return "moved"
  const odds = (step * (rise - share * step)) / spread
  return odds > ODDS ? "follows" : odds < -flatOdds ? "flat" : undefined
}

/** A sample beside the earlier one that it is compared with. */
interface Seen {
  readonly sample: Sample
  readonly earlier: Sample
  readonly finding: Finding
  /** Whether both its load and its latency are higher. */
  readonly isHigher: boolean
  /** The lower of the two latencies. */
  readonly leastMillis: number
  readonly targetMillis: number
  /** Half way from the latency at rest to the target. */
  readonly slowMillis: number
}

const targetOf = (restMillis: number, scaleMillis: number): number =>
  restMillis + QUEUE_SHARE * Math.max(0, scaleMillis - restMillis)

export class QueueLimit {
  limit = Infinity
  /** Until when the dependency is taken to queue our attempts. */
  queuesUntil = -Infinity
  #state: State = "open"
  /** The latency of an attempt that does not queue. */
  #restMillis = Infinity
  /** The sample that new ones are compared with. */
  #reference: Sample | undefined
  #triedAt = 0
  /** Whether latency has followed the load again. The rise that began the trial may be a step in service time. */
  #isConfirmed = false
  #limitBeforeTrial = 0

  /** `variance` is that of one latency, over the square of the mean. */
  add(sample: Sample, variance: number, scaleMillis: number, now: number): void {
    const { load, millis } = sample
    const noise = Math.sqrt(variance / sample.attempts)
    if (now >= this.queuesUntil) this.#state = "open"
    if (sample.answers > 0) this.#learn(sample, variance, noise, scaleMillis, now)
    else {
      this.#enter("proven", scaleMillis, now)
      // The dependency may still be working on those attempts, so our load no longer tells what it holds.
      this.#reference = undefined
    }

    const target = targetOf(Math.min(this.#restMillis, millis), scaleMillis)
    // A limit that is too low wastes capacity, and one that is too high only adds a little latency.
    const atTarget = Math.ceil(((load * target) / millis) * (1 + noise / 2))
    const doubled = 2 * Math.min(load, this.limit) + SPARE
    const mayGrow = this.#state !== "trial" && sample.answers > 0
    const wanted = this.#state === "open" ? Math.max(atTarget, doubled) : atTarget
    this.limit = Math.min(wanted, mayGrow ? Math.max(this.limit, doubled) : this.limit)
  }

  /** Whether a call that arrived then may be lost to the limit. An unconfirmed trial costs no earlier call. */
  binds(arrivedAt: number): boolean {
    return arrivedAt < this.queuesUntil && (this.#isConfirmed || arrivedAt > this.#triedAt)
  }

  /** After an outage the backlog starts from twice the usual load, as in TCP's slow start. */
  restart(): void {
    this.limit = Math.min(this.limit, 2 * (this.#reference?.load ?? Infinity) + SPARE)
  }

  #learn(sample: Sample, variance: number, noise: number, scaleMillis: number, now: number): void {
    const { load, millis } = sample
    const earlier = (this.#reference ??= sample)
    this.#restMillis = Math.min(this.#restMillis, millis * (1 + 2 * noise))
    if (sample.wasAlone && millis > targetOf(this.#restMillis, scaleMillis)) this.#restMillis = millis
    const targetMillis = targetOf(this.#restMillis, scaleMillis)
    const seen: Seen = {
      sample,
      earlier,
      finding: compare(sample, earlier, variance, this.#state === "open" ? TESTS.rise : TESTS.cut),
      isHigher: load >= earlier.load && millis > earlier.millis,
      leastMillis: Math.min(millis, earlier.millis),
      slowMillis: (this.#restMillis + targetMillis) / 2,
      targetMillis
    }
    if (this.#state === "open") this.#watch(seen, noise, scaleMillis, now)
    else if (this.#state === "trial") this.#judgeTrial(seen, scaleMillis, now)
    else this.#keepProven(seen, scaleMillis, now)
  }

  #watch(seen: Seen, noise: number, scaleMillis: number, now: number): void {
    const { earlier, finding, leastMillis, sample } = seen
    if (finding === "follows") {
      const isSlow = seen.isHigher && sample.millis > seen.slowMillis * (1 + 2 * noise)
      // A trial takes two round trips, which waiters must be able to sit out.
      if (isSlow && sample.millis < scaleMillis / 2) this.#startTrial(sample, scaleMillis, now)
      return
    }
    if (finding === "flat" && leastMillis > seen.targetMillis) this.#restMillis = leastMillis
    // A queue of our own makes latency rise no faster than the load.
    const unexplainedMillis = sample.millis * Math.min(1, earlier.load / sample.load)
    if (finding === "moved") this.#restMillis = Math.max(this.#restMillis, unexplainedMillis)
    if (finding !== undefined) this.#reference = sample
  }

  #judgeTrial(seen: Seen, scaleMillis: number, now: number): void {
    const { earlier, finding, sample, slowMillis } = seen
    // Attempts that were sent before the cut show how high latency went.
    if (seen.isHigher) this.#reference = sample
    this.#isConfirmed ||= finding === "follows"
    const mayBeShared = sample.millis > Math.max(slowMillis, SHARED_QUEUE * this.#restMillis)
    if (mayBeShared && finding !== "follows" && now - this.#triedAt < scaleMillis) return
    if (finding !== undefined) this.#reference = sample
    if (finding === "flat") this.#giveBack(seen.leastMillis, now)
    else if (sample.millis < earlier.millis) {
      if (finding !== undefined || sample.millis <= slowMillis) this.#enter("proven", scaleMillis, now)
    } else if (finding === "moved" && sample.load < CUT * earlier.load) this.#giveBack(sample.millis, now)
  }

  #keepProven(seen: Seen, scaleMillis: number, now: number): void {
    const { finding, leastMillis, sample } = seen
    if (finding !== undefined) this.#reference = sample
    if (finding === "flat" && leastMillis > 1.3 * seen.targetMillis) return this.#giveBack(leastMillis, now)
    if (sample.millis <= seen.slowMillis) return
    // Every instance starts its trial at the same time of day, or the others would fill the room that one has left.
    const periodMillis = DAY_MILLIS / 2 ** Math.round(Math.log2(DAY_MILLIS / (RETRIAL * scaleMillis)))
    const isDue = Math.floor(now / periodMillis) > Math.ceil(this.#triedAt / periodMillis)
    if (isDue) this.#startTrial(sample, scaleMillis, now)
    else this.#enter("proven", scaleMillis, now)
  }

  #startTrial(sample: Sample, scaleMillis: number, now: number): void {
    this.#enter("trial", scaleMillis, now)
    this.#reference = sample
    this.#triedAt = now
    this.#limitBeforeTrial = this.limit
    this.limit = Math.ceil(CUT * sample.load)
  }

  #enter(state: State, scaleMillis: number, now: number): void {
    this.#isConfirmed = state === "proven" || this.#state === "proven"
    this.#state = state
    this.queuesUntil = now + MEMORY * scaleMillis
  }

  #giveBack(restMillis: number, now: number): void {
    if (this.#state === "trial") this.limit = Math.max(this.limit, this.#limitBeforeTrial)
    this.#state = "open"
    this.#restMillis = restMillis
    // The backlog of a real overload must not be let in at once.
    this.queuesUntil = this.#isConfirmed ? now : -Infinity
  }
}
