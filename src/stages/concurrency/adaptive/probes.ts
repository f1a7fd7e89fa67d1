/**
 * Delay need not come from load, and the test is to lower the load: what that does not cure is the latency at rest. One
 * client among many cannot cure much alone, so all run their regular probes at the same times of day.
 */
import { blend, CHANGE, isMuchSlower, LONE_LOAD, queueingShare, type Sample, trustInMeans } from "./sample.js"

/** A regular probe's share of the load. The first on a new baseline is deep, as that may include a queue. */
const SHARE = { usual: 0.6, deep: 0.35, recheck: 0.2 }
/** Accepted delay that looks like a queue may be other clients'. Up to so many probes go low enough to empty it. */
const RECHECKS = 3
/** The least time between regular probes, in latencies at rest. */
const EVERY = 24
/** The delay of calls that run alone is their own work if it is this share of their latency. */
const NEW_WORK = 0.9
const DAY_MILLIS = 86_400_000

/** A day, halved as often as leaves it above `leastMillis`. Such periods start together in every process. */
const periodOf = (leastMillis: number): number => DAY_MILLIS / 2 ** Math.floor(Math.log2(DAY_MILLIS / leastMillis))

/** One round or more under a lowered limit. */
export interface Probe {
  readonly limit: number
  /** The last round under the full limit. */
  readonly before: Sample
  /** Whether the rule suspects that the limit is too high. */
  readonly isUrgent: boolean
  /** Whether delay that it does not cure may be accepted, as it cannot well be the doing of other clients. */
  readonly isConclusive: boolean
}

/** Latency is still moving, so the probe goes on at a lower load. */
export interface Unsettled {
  readonly next: Probe
  readonly baseline: Sample
}

export interface Finding {
  /** The share of the latency before the probe that has gone with the load. */
  readonly cured: number
  /** Whether delay is left, and whether that is taken for the latency at rest. */
  readonly isDelayed: boolean
  readonly isAccepted: boolean
}

export class Probes {
  /** When the next regular one is due. */
  dueAt = Infinity
  #isBaselineNew = true
  #rechecksLeft = 0

  schedule(now: number, baseline: Sample): void {
    const periodMillis = periodOf(EVERY * baseline.meanMillis)
    if (now < this.dueAt) this.dueAt = (Math.floor(now / periodMillis) + 1) * periodMillis
  }

  /** The probe that is due, from a load. `meanMillis` is the recent latency. */
  regular(before: Sample, load: number, isDelayed: boolean, meanMillis: number): Probe {
    // A client with a longer period takes part in only some of our probes, and these are among them.
    const isConclusive = this.dueAt % periodOf(32 * meanMillis) === 0
    const kind = this.#rechecksLeft > 0 ? "recheck" : this.#isBaselineNew && !isDelayed ? "deep" : "usual"
    if (kind === "recheck") this.#rechecksLeft--
    this.#isBaselineNew = false
    return { limit: SHARE[kind] * load, before, isUrgent: false, isConclusive }
  }

  /** `sample` is the probe's round, and `last` the one before. `target` is the share of latency that may be queueing. */
  judge(probe: Probe, sample: Sample, last: Sample, baseline: Sample, target: number): Finding | Unsettled {
    const queueing = queueingShare(sample, baseline)
    const isByMean = isMuchSlower(probe.before, baseline)
    const curedSince = (earlier: Sample) => {
      const ratio = sample.meanMillis / earlier.meanMillis
      const hasMeanFallen = isByMean && ratio < (sample.load / earlier.load) ** 0.3
      return Math.max(queueingShare(earlier, sample), hasMeanFallen ? 1 - ratio : 0)
    }
    const isDelayed = queueing > target / 2 || isMuchSlower(sample, baseline)
    const isFaster = queueingShare(baseline, sample) > CHANGE / 2 || isMuchSlower(baseline, sample)
    const isSteady = Math.max(curedSince(last), queueingShare(sample, last)) <= CHANGE
    if (isFaster) this.#isBaselineNew = true
    else if (!isDelayed && !probe.isUrgent) this.#rechecksLeft = 0
    if (isFaster || (isDelayed && !isSteady)) {
      // What is left of a queue that has begun to drain may be kept up by other clients.
      const isPrecise = !probe.isUrgent && trustInMeans(baseline, baseline) > 0.5
      const mayBeShared = curedSince(last) > 0 && !isPrecise && !(isByMean && queueing < target)
      return {
        next: { ...probe, limit: sample.load / 2, isUrgent: true, isConclusive: probe.isConclusive && !mayBeShared },
        // One lucky round of calls that vary must not set a baseline that no later probe can reach.
        baseline: blend(baseline, sample, isFaster ? Math.max(0.5, trustInMeans(sample, baseline)) : 0)
      }
    }

    const isConclusive = probe.isConclusive || (sample.load <= LONE_LOAD && queueing > NEW_WORK)
    const isAccepted = isDelayed && isConclusive && (probe.isUrgent || queueing > target)
    if (isAccepted) this.#rechecksLeft = queueing > target / 2 ? RECHECKS : 0
    return { cured: curedSince(probe.before), isDelayed, isAccepted }
  }
}
