/**
 * A concurrency limit that needs no threshold. Round by round it steers the share of latency that is queueing towards a
 * target, as FAST TCP does, which keeps every worker of the dependency busy and its queue short.
 * `probes.ts` tests whether delay comes from load at all.
 */
import { HungCalls } from "./hungCalls.js"
import { type Bounds, clampLimit, type LimitRule, type Report } from "./limitRule.js"
import { type Probe, Probes } from "./probes.js"
import { RecentLatency, Round } from "./round.js"
import { blend, CHANGE, isMuchSlower, LONE_LOAD, queueingShare, type Sample, trustInMeans } from "./sample.js"
import { MOST_USUAL, UsualErrors } from "./usualErrors.js"

/** The share by which the limit grows in a round with no sign of a queue. It doubles with each such round. */
const GROWTH = { afterErrors: 0.01, afterDelay: 0.1, most: 2 }
/** How much of the way to the target one round goes. */
const GAIN = 0.7
/** The share of its size that the limit keeps through a spell of delay, by whether the last probe cured any. */
const KEPT = { unproven: 0.85, proven: 0.5 }
/** The share of latency in a queue that calls for a probe at once. */
const SUDDEN = 0.55
/** A load of this share of the limit is held back by it. */
const FULL = 0.7
/** In a long queue some calls pass for hung, so a larger load can look light when it is not. */
const MOST_LIGHT_LOAD = 32
/** A call that takes so many times the baseline is of another kind, and no part of its tail. */
const FAR_SLOWER = 20
/** The weight of one round in a baseline. */
const SMOOTHING = 0.25

/** A smaller limit may queue more, so clients that share a dependency converge on equal shares. */
const targetOf = (limit: number, baseline: Sample): number =>
  // Calls that vary are noisier to measure, so they need more room.
  Math.max(0.15, 0.46 - 0.06 * Math.log(limit) - 0.09 * trustInMeans(baseline, baseline))

/** A run of rounds with too much delay or too many errors, and what to go back to if load was not the cause. */
interface Spell {
  readonly limit: number
  readonly growth: number
  readonly errorRate: number
  rounds: number
  /** Whether calls have failed even under the least limit. */
  isOutage?: boolean
}

export class LatencyRule implements LimitRule {
  #limit: number
  #growth = GROWTH.most
  #hasJustLeapt = false
  readonly #recent = new RecentLatency()
  readonly #hung = new HungCalls(this.#recent)
  readonly #usualErrors = new UsualErrors()
  readonly #probes = new Probes()
  #round = new Round(this.#recent)
  #baseline: Sample | undefined
  #last: Sample | undefined
  #loadWithoutErrors = Infinity
  #delayed: Spell | undefined
  #failing: Spell | undefined
  #probe: Probe | undefined
  #wasDelayCured = false

  constructor(
    initialLimit: number,
    public bounds: Bounds
  ) {
    this.#limit = initialLimit
  }

  get limit(): number {
    return Math.round(clampLimit(this.#limit, this.bounds))
  }

  get enforced(): number {
    // A regular probe is over once its calls have started, as later ones queue behind them.
    const probe = this.#probe?.isUrgent || this.#round.isOpen ? this.#probe : undefined
    return Math.round(clampLimit(Math.min(this.#limit, probe?.limit ?? Infinity), this.bounds))
  }

  get isRising(): boolean {
    return this.#growth === GROWTH.most && this.#delayed === undefined && this.#limit < this.bounds.maxLimit
  }

  get typicalMillis(): number | undefined {
    return this.#baseline?.meanMillis
  }

  passesAt(inFlight: number, now: number): number {
    const nextHungAt = this.#hung.update(now)
    return this.#hung.loadOf(inFlight) <= this.enforced ? now : Math.min(nextHungAt, this.#hung.extraCallAt)
  }

  started(startedAt: number, inFlight: number, permits = 1): Report {
    const load = Math.max(permits, this.#hung.loadOf(inFlight))
    const round = this.#round.join(startedAt, load, this.#hung.share) ? this.#round : undefined
    const call = this.#hung.started(startedAt, permits, round)
    const isEarly = this.#baseline === undefined
    return (now, ending) => {
      if (isEarly && call.isHung && ending === "good") this.#answeredLate(now - startedAt)
      if (!this.#hung.ended(call, ending === "good", now)) round?.record(startedAt, now, ending)
      if (ending === "good") this.#recent.add(now - startedAt)
      this.#hung.update(now)
      if (this.#usualErrors.isExceededBy(this.#round) || this.#round.isComplete(now, this.#hung.share))
        this.#endRound(now)
      if (now >= this.#probes.dueAt) this.#startRegularProbe()
    }
  }

  /** The first answers are the quick ones. If far slower calls beside them were taken for hung, it starts afresh. */
  #answeredLate(millis: number): void {
    if (!this.isRising || millis <= FAR_SLOWER * (this.#baseline?.meanMillis ?? Infinity)) return
    this.#baseline = this.#last = this.#probe = undefined
    this.#probes.dueAt = Infinity
    this.#round = new Round(this.#recent)
  }

  #endRound(now: number): void {
    const [round, probe] = [this.#round, this.#probe]
    this.#round = new Round(this.#recent)
    this.#probe = undefined
    const sample = round.sample(now)
    if (this.#isFailing(round)) this.#cutForErrors(round)
    else if (sample !== undefined) {
      if (probe && round.errorRate < this.#usualErrors.rate / 4) this.#usualErrors.forget()
      // Errors just below the dependency's size are the load's doing, and must not pass for the usual ones.
      if (probe || this.#failing || this.isRising || sample.load < this.#limit / 2) this.#usualErrors.learn(round)
      if (this.#failing?.isOutage === true) this.#limit = this.#failing.limit
      this.#failing = undefined
      this.#baseline ??= sample
      const isAlone = sample.load < LONE_LOAD && round.peakLoad < this.limit
      if (isAlone && !isMuchSlower(sample, this.#baseline)) this.#rest(sample, this.#baseline)
      else if (probe === undefined) this.#steer(sample, this.#rebased(sample, this.#baseline), round.peakLoad)
      else this.#judgeProbe(probe, sample, this.#baseline)
      this.#last = sample
      this.#probes.schedule(now, this.#baseline)
    } else this.#growth = Math.min(this.#growth, GROWTH.most / 2)
    this.#limit = clampLimit(this.#limit, this.bounds)
  }

  /** A load that is small in itself, and that the limit does not hold back. */
  get #lightLoad(): number {
    return Math.min(MOST_LIGHT_LOAD, FULL * this.#limit)
  }

  /** A spell of errors is over only when most of them have gone. */
  #isFailing(round: Round): boolean {
    const { rate } = this.#usualErrors
    const curedRate = this.#failing === undefined ? 1 : rate + (this.#failing.errorRate - rate) / 3
    return round.wentUnanswered || round.errorRate > curedRate || this.#usualErrors.isExceededBy(round)
  }

  #startSpell(errorRate: number): Spell {
    return { limit: this.#limit, growth: this.#growth, errorRate, rounds: 0 }
  }

  #cutForErrors(round: Round): void {
    const spell = (this.#failing ??= this.#startSpell(Math.min(MOST_USUAL, round.errorRate)))
    const load = Math.min(this.#limit, round.peakLoad)
    spell.isOutage = this.#limit <= this.bounds.minLimit
    if (++spell.rounds > 2 && round.errorRate <= MOST_USUAL && !round.wentUnanswered) {
      this.#usualErrors.forget()
      this.#usualErrors.learn({ errorRate: (round.errorRate + spell.errorRate) / 2, results: round.results })
      this.#limit = spell.limit
      this.#growth = spell.growth
      this.#failing = undefined
      return
    }
    this.#limit = spell.rounds === 1 ? Math.min(this.#loadWithoutErrors, 0.85 * load) : 0.6 * load
    // An outage says nothing about the dependency's size, so the way back from it is quick.
    this.#growth = spell.rounds > 3 ? GROWTH.most : GROWTH.afterErrors
  }

  /**
   * Slower calls that leave the quick ones alone, at a light load, are mostly a new mix of routes. So the baseline
   * takes the part of the rise that the load cannot explain, without a probe.
   */
  #rebased(sample: Sample, baseline: Sample): Sample {
    const last = this.#last ?? sample
    const isNewMix = isMuchSlower(sample, baseline) && queueingShare(sample, baseline) < CHANGE
    if (!isNewMix || sample.load > this.#lightLoad) return baseline
    const unexplained = (sample.meanMillis / last.meanMillis) * Math.min(1, last.load / sample.load)
    const meanMillis = Math.min(sample.meanMillis, Math.max(1, unexplained) * baseline.meanMillis)
    return (this.#baseline = { ...blend(baseline, sample, 1), meanMillis })
  }

  /** Calls that mostly ran alone show the latency at rest, and nothing of the dependency's size. */
  #rest(sample: Sample, baseline: Sample): void {
    this.#baseline = blend(baseline, sample, SMOOTHING)
    this.#delayed = undefined
  }

  #steer(sample: Sample, baseline: Sample, peakLoad: number): void {
    const queueing = queueingShare(sample, baseline)
    const target = targetOf(this.#limit, baseline)
    const factor = ((1 - queueing) / (1 - target)) ** GAIN
    const isSlower = isMuchSlower(sample, baseline)
    const isFaster = queueingShare(baseline, sample) > CHANGE && sample.load > FULL * this.#limit && !this.isRising
    this.#learn(sample, baseline, sample.load < this.#limit / 2 && queueing < target && !isSlower)
    this.#loadWithoutErrors = peakLoad
    if (queueing <= target && !isSlower && !isFaster) return this.#grow(queueing < target / 2, factor, peakLoad)

    const spell = (this.#delayed ??= this.#startSpell(0))
    spell.rounds++
    if (queueing > target) {
      const least = KEPT[this.#wasDelayCured ? "proven" : "unproven"] * spell.limit
      this.#limit = Math.min(this.#limit, 3 * peakLoad, Math.max(least, factor * this.#limit))
      this.#growth = GROWTH.afterDelay
    }
    // Every client sees a sudden change, so they all probe at once. Delay that crept up waits for a regular probe.
    const isSudden = spell.rounds <= 2 && queueing > SUDDEN
    if (isSudden || queueing <= target) {
      const limit = sample.load * (queueing > SUDDEN ? 0.4 : 0.5)
      this.#probe = { limit, before: sample, isUrgent: true, isConclusive: queueing <= target || !this.#hasJustLeapt }
    }
  }

  #grow(hasNoQueue: boolean, factorToTarget: number, peakLoad: number): void {
    const factor = hasNoQueue ? 1 + this.#growth : factorToTarget
    if (hasNoQueue) this.#growth = Math.min(GROWTH.most, 2 * this.#growth)
    else this.#slowGrowth()
    // A limit that is not used does not grow.
    const grown = Math.min(factor * this.#limit, Math.max(2, factor) * peakLoad)
    this.#hasJustLeapt = grown > 1.3 * this.#limit
    this.#limit = Math.max(this.#limit, grown)
    this.#delayed = undefined
  }

  #slowGrowth(): void {
    if (this.#growth > GROWTH.afterDelay) this.#growth = Math.max(GROWTH.afterDelay, this.#growth / 4)
  }

  /** A baseline falls with any sample, and rises only with one that is taken at rest, or else it creeps up with load. */
  #learn(sample: Sample, baseline: Sample, isAtRest: boolean): void {
    const trust = trustInMeans(sample, baseline)
    const rise = isAtRest ? SMOOTHING * (1 - trust) : 0
    this.#baseline = blend(
      baseline,
      sample,
      sample.meanMillis < baseline.meanMillis ? Math.max(SMOOTHING, trust) : rise
    )
  }

  #startRegularProbe(): void {
    const before = this.#last!
    const isUnderStrain = before.load > FULL * this.#limit || this.#delayed || this.#usualErrors.rate > 0.8 * MOST_USUAL
    if (!this.#probe && !this.#failing && isUnderStrain) {
      // Delay at a light load is no reason to go lower still, where a few slow calls would stop all others.
      const load = this.#delayed ? Math.max(before.load, this.#lightLoad) : before.load
      this.#probe = this.#probes.regular(before, load, this.#delayed !== undefined, this.#recent.meanMillis)
      this.#round = new Round(this.#recent)
    }
    this.#probes.dueAt = Infinity
  }

  #judgeProbe(probe: Probe, sample: Sample, baseline: Sample): void {
    const target = targetOf(this.#limit, baseline)
    const finding = this.#probes.judge(probe, sample, this.#last!, baseline, target)
    if ("next" in finding) {
      this.#probe = finding.next
      this.#baseline = finding.baseline
      return
    }

    const { cured, isAccepted, isDelayed } = finding
    if (isAccepted) this.#baseline = sample
    else this.#learn(sample, baseline, true)
    this.#wasDelayCured = cured > CHANGE
    // Every client cuts for a queue that a regular probe emptied, or else those that probed longest would lose their share.
    const wasTooLong = cured > (probe.isUrgent ? CHANGE : target)
    // A queue that formed well below the limit was a chance burst, and says little about the dependency's size.
    if (wasTooLong && probe.before.load > this.#limit / 2) {
      const working = Math.max(sample.load, probe.before.load * (1 - cured))
      this.#limit = Math.min(this.#limit, working / (1 - target))
      this.#slowGrowth()
    } else if (isAccepted && this.#delayed) {
      this.#limit = this.#delayed.limit
      this.#growth = this.#delayed.growth
    }
    if (isAccepted || !isDelayed) this.#delayed = undefined
    else if (probe.isUrgent) this.#delayed = { ...this.#startSpell(0), rounds: Infinity }
  }
}
