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
const CUT = 0.6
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
  #limitBeforeTrial = 0

  /** `variance` is that of one latency, over the square of the mean. */
  add(sample: Sample, variance: number, scaleMillis: number, now: number): void {
    const { load, millis } = sample
    const noise = Math.sqrt(variance / sample.attempts)
    if (now >= this.queuesUntil) this.#state = "open"
    if (sample.answers === 0) this.#enter("proven", scaleMillis, now)
    else this.#learn(sample, variance, noise, scaleMillis, now)

    const target = targetOf(Math.min(this.#restMillis, millis), scaleMillis)
    // A limit that is too low wastes capacity, and one that is too high only adds a little latency.
    const atTarget = Math.ceil(((load * target) / millis) * (1 + noise / 2))
    const doubled = 2 * Math.min(load, this.limit) + SPARE
    const mayGrow = this.#state !== "trial" && sample.answers > 0
    const wanted = this.#state === "open" ? Math.max(atTarget, doubled) : atTarget
    this.limit = Math.min(wanted, mayGrow ? Math.max(this.limit, doubled) : this.limit)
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
    const target = targetOf(this.#restMillis, scaleMillis)
    const slowMillis = (this.#restMillis + target) / 2
    const finding = compare(sample, earlier, variance, this.#state === "open" ? TESTS.rise : TESTS.cut)
    const leastMillis = Math.min(millis, earlier.millis)
    const isHigher = load >= earlier.load && millis > earlier.millis
    let isKept = finding === undefined

    if (this.#state === "open") {
      // A trial takes two round trips, which waiters must be able to sit out.
      const isWorthTrying = isHigher && millis > slowMillis * (1 + 2 * noise) && millis < scaleMillis / 2
      if (finding === "follows" && isWorthTrying) return this.#startTrial(sample, scaleMillis, now)
      isKept ||= finding === "follows"
      if (finding === "flat" && leastMillis > target) this.#restMillis = leastMillis
      // A queue of our own makes latency rise no faster than the load.
      if (finding === "moved") this.#restMillis = Math.max(this.#restMillis, millis * Math.min(1, earlier.load / load))
    } else if (this.#state === "trial") {
      const mayBeShared =
        now - this.#triedAt < scaleMillis && millis > Math.max(slowMillis, SHARED_QUEUE * this.#restMillis)
      const isInVain =
        finding === "flat" || (finding === "moved" && millis > earlier.millis && load < earlier.load / 1.35)
      if (mayBeShared && finding !== "follows") isKept = true
      else if (isInVain) this.#giveBack(finding === "flat" ? leastMillis : millis, -Infinity)
      else if (millis < earlier.millis && (!isKept || millis <= slowMillis)) this.#enter("proven", scaleMillis, now)
      // Attempts sent before the cut show how high latency went.
      isKept &&= !isHigher
    } else if (finding === "flat" && leastMillis > 1.3 * target) this.#giveBack(leastMillis, now)
    else if (millis > slowMillis) {
      // Every instance starts its trial at the same instant, or the others would fill the room that one has left.
      const periodMillis = 2 ** Math.round(Math.log2(RETRIAL * scaleMillis))
      const isDue = Math.floor(now / periodMillis) > Math.ceil(this.#triedAt / periodMillis)
      if (isDue) return this.#startTrial(sample, scaleMillis, now)
      this.#enter("proven", scaleMillis, now)
    }
    if (!isKept) this.#reference = sample
  }

  #startTrial(sample: Sample, scaleMillis: number, now: number): void {
    this.#enter("trial", scaleMillis, now)
    this.#reference = sample
    this.#triedAt = now
    this.#limitBeforeTrial = this.limit
    this.limit = Math.ceil(CUT * sample.load)
  }

  #enter(state: State, scaleMillis: number, now: number): void {
    this.#state = state
    this.queuesUntil = now + MEMORY * scaleMillis
  }

  #giveBack(restMillis: number, queuedUntil: number): void {
    if (this.#state === "trial") this.limit = Math.max(this.limit, this.#limitBeforeTrial)
    this.#state = "open"
    this.#restMillis = restMillis
    this.queuesUntil = queuedUntil
  }
}
