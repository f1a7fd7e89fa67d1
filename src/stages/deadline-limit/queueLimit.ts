/**
 * A concurrency limit that keeps the dependency's queue short, but only a queue that this caller is seen to cause.
 *
 * The limit follows Little's law: throughput × target latency. It also stays ahead of the load, until latency rises
 * with the load. Then it is cut as an experiment. If latency does not fall, that is how long attempts take now, and the
 * cut is given back.
 */
import { Baseline, targetOf } from "./baseline.js"
import { compare, DRIFT, type Finding } from "./comparison.js"
import { LOAD_STEP, type Sample, throughputOf } from "./rounds.js"
import { ThrashCeiling } from "./thrashCeiling.js"

/** An experiment's share of the load. */
export const CUT = 0.75
/** Latency that is still high at this share of the load does not come from the load. */
const DEEPEST_CUT = 1 / 4
/** The limit may be twice the load and this much more, for the bursts of a quiet caller. */
const SPARE = 4
/** In time scales: how long evidence lasts, and how long the other instances have to cut their load too. */
export const MEMORY = 2
/** Latency that stays at this many times the target, whatever the load, is not under our control. */
const ABOVE_TARGET = 1.5
/** With less than this share of a sample answered, the dependency is taken to be overloaded. */
const FEW_ANSWERS = 1 / 3
/** A surge is noticed before latency reaches this share of the time scale. Slower calls may start above it. */
const SURGE_BELOW = 1 / 3
/** Latency of this many times that at rest may be a queue that is shared with other instances. */
const SHARED_QUEUE = 4

/**
 * A queue is `suspected` once latency has risen with the load, and `likely` when it has risen further. It is `proven`
 * when latency has also fallen with the load, or when calls are being lost to it.
 */
export type Evidence = "none" | "suspected" | "likely" | "proven"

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

export class QueueLimit {
  limit = Infinity
  /** That of the last sample, in permits a millisecond. */
  throughput = Infinity
  /** A first suspicion costs no call that arrived before it, since a burst of slower calls looks the same. */
  sparesUntil = -Infinity
  #suspectedAt = 0
  /** Whether the suspicion came with a surge of calls, and the longest latency in the sample that raised it. */
  #isSurge = false
  #suspectedMillis = 0
  /** What latency has shown. */
  #shown: Exclude<Evidence, "proven"> = "none"
  #isProven = false
  #lapsesAt = -Infinity
  /** When a proof was last dropped. */
  #provenUntil = -Infinity
  readonly #baseline = new Baseline()
  /** The sample that new ones are compared with. */
  #reference: Sample | undefined
  readonly #ceiling = new ThrashCeiling()

  /** The evidence against a call that arrived then. The backlog of a real overload must never be let in at once. */
  evidenceAt(at: number): Evidence {
    return at < this.#provenUntil ? "proven" : at < this.#lapsesAt ? this.#evidence : "none"
  }

  prove(): void {
    this.#isProven = true
  }

  /** `variance` is that of `Latency`. */
  add(sample: Sample, variance: number, scaleMillis: number, now: number): void {
    if (this.#evidence !== "none" && now >= this.#lapsesAt) this.#giveBack(now)
    const isAnswered = !this.#isUnanswered(sample)
    if (isAnswered) this.#learn(sample, variance, scaleMillis, now)
    else {
      this.prove()
      this.#lapsesAt = now + MEMORY * scaleMillis
      // The dependency may still be working on those attempts, so our load no longer tells what it holds.
      this.#reference = undefined
      if (sample.load <= this.#baseline.safeLoad) this.#baseline.usualLoad *= CUT
    }
    const targetMillis = targetOf(Math.min(this.#baseline.restMillis, sample.millis), scaleMillis)
    const doubled = 2 * Math.min(sample.load, this.limit) + SPARE
    const most = isAnswered ? Math.max(this.limit, doubled) : this.limit
    const wanted = this.#wanted(Math.ceil(throughputOf(sample) * targetMillis), doubled)
    this.limit = Math.max(this.#baseline.safeLoad, Math.min(wanted, most, this.#ceiling.value))
  }

  /** After an outage the backlog starts from twice the usual load, as in TCP's slow start. */
  restart(): void {
    this.limit = Math.min(this.limit, 2 * (this.#reference?.load ?? Infinity) + SPARE)
  }

  get #evidence(): Evidence {
    return this.#isProven ? "proven" : this.#shown
  }

  /** Whether most attempts timed out under a load that may be the cause. Their latencies then show nothing else. */
  #isUnanswered(sample: Sample): boolean {
    const mayBeLoad = sample.millis > ABOVE_TARGET * this.#baseline.restMillis && !this.#baseline.isLight(sample)
    return sample.answers === 0 || (mayBeLoad && sample.answers < FEW_ANSWERS * sample.attempts)
  }

  #wanted(atTarget: number, doubled: number): number {
    if (this.#evidence === "none") return Math.max(atTarget, doubled)
    if (this.#evidence !== "suspected") return atTarget
    // An experiment needs a change of load, so the load is cut unless the target calls for a clear rise.
    const { load } = this.#reference!
    return atTarget < LOAD_STEP * load ? Math.min(atTarget, Math.ceil(CUT * load)) : atTarget
  }

  #learn(sample: Sample, variance: number, scaleMillis: number, now: number): void {
    const { load, millis } = sample
    const baseline = this.#baseline
    const earlier = (this.#reference ??= sample)
    /** The factor by which its latency may be off by chance. */
    const margin = 1 + 2 * Math.sqrt(variance / sample.attempts)
    this.throughput = throughputOf(sample)
    baseline.restMillis = Math.min(baseline.restMillis, millis * margin)
    if (this.#evidence === "none") baseline.addUncut(sample)
    const isCutInVain = load < DEEPEST_CUT * baseline.uncutLoad && now - this.#suspectedAt > MEMORY * scaleMillis
    const isSlow = millis > targetOf(baseline.restMillis, scaleMillis)
    if (isSlow && (isCutInVain || baseline.isLight(sample))) baseline.restMillis = millis
    const targetMillis = targetOf(baseline.restMillis, scaleMillis)
    const seen: Seen = {
      sample,
      earlier,
      finding: compare(sample, earlier, variance, this.#evidence !== "none"),
      isHigher: load >= earlier.load && millis > earlier.millis,
      leastMillis: Math.min(millis, earlier.millis),
      slowMillis: (baseline.restMillis + targetMillis) / 2,
      targetMillis
    }
    if (this.#evidence === "none") this.#watch(seen, margin, scaleMillis, now)
    else this.#test(seen, scaleMillis, now)
    const isHeldBack = millis > seen.slowMillis || load > CUT * this.#ceiling.value
    if (this.#evidence !== "none" && isHeldBack) this.#lapsesAt = now + MEMORY * scaleMillis
  }

  #watch(seen: Seen, margin: number, scaleMillis: number, now: number): void {
    const { earlier, finding, leastMillis, sample } = seen
    if (finding === undefined) return
    if (finding === "follows") {
      if (!seen.isHigher) return
      this.#ceiling.keepIfBest(sample)
      if (sample.millis <= seen.slowMillis * margin) return
      this.#shown = "suspected"
      this.#suspectedMillis = sample.longestMillis
      this.#suspectedAt = this.sparesUntil = now
      this.#isSurge = this.#baseline.isSurge(sample) && sample.millis < SURGE_BELOW * scaleMillis
    } else this.#ceiling.forget()
    if (finding === "flat" && leastMillis > seen.targetMillis) this.#baseline.restMillis = leastMillis
    // A queue of our own makes latency rise no faster than the load.
    const unexplainedMillis = sample.millis * Math.min(1, earlier.load / sample.load)
    if (finding === "moved") this.#baseline.restMillis = Math.max(this.#baseline.restMillis, unexplainedMillis)
    this.#reference = sample
  }

  #test(seen: Seen, scaleMillis: number, now: number): void {
    const { earlier, finding, leastMillis, sample, targetMillis } = seen
    const isFlat = finding === "flat" && sample.millis > seen.slowMillis
    // The sample that raised the suspicion may have mixed quick attempts with slower ones, so its mean is too low.
    const hasRisen = sample.millis > (1 + DRIFT) * this.#suspectedMillis
    const hasFallen = finding === "follows" && sample.load < earlier.load
    if (hasFallen || (hasRisen && (finding === "follows" || this.#isSurge))) this.#shown = "likely"
    if (hasFallen) this.prove()
    if (hasRisen && finding === "follows") this.sparesUntil = -Infinity
    // One rise may have been slower calls. After a surge, only latency that is flat under a higher load shows that.
    const isInDoubt = this.#shown === "suspected" && (!this.#isSurge || sample.load > earlier.load)
    const mayBeShared = this.#isSurge && sample.millis > SHARED_QUEUE * this.#baseline.restMillis
    if (isFlat && !isInDoubt && mayBeShared && now - this.#suspectedAt < MEMORY * scaleMillis) return
    // Attempts that were sent before a cut show how high latency went.
    if (finding !== undefined || seen.isHigher) this.#reference = sample
    // Latency is also flat where a cut has emptied a real queue, and where the other instances keep it at the target.
    if (isFlat && (isInDoubt || leastMillis > ABOVE_TARGET * targetMillis)) {
      this.#baseline.restMillis = leastMillis
      this.#giveBack(now)
    } else if (this.#ceiling.add(sample) && this.#evidence === "likely") this.prove()
  }

  #giveBack(now: number): void {
    if (this.#isProven) this.#provenUntil = now
    this.#isProven = false
    this.#shown = "none"
    this.#ceiling.forget()
  }
}
