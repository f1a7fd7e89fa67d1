/**
 * What a round of calls showed of a dependency's latency, and how two such samples compare.
 *
 * A queue delays every call, the fastest included, which a change in the mix of quick and slow calls does not. So the
 * fastest call of a round is the main sign of a queue, as in CoDel. The mean is the better one where calls are alike.
 */

export interface Sample {
  /** The mean of the permits in use as its calls started. */
  readonly load: number
  readonly count: number
  readonly fastestMillis: number
  readonly meanMillis: number
  /** Of one call, over the square of the mean: 0 for a constant latency, and 1 for an exponential one. */
  readonly variance: number
  /** The relative standard error of `meanMillis`. */
  readonly noise: number
}

/** The least share of latency that counts as a change. */
export const CHANGE = 0.15
/** Under this load, calls mostly run alone. */
export const LONE_LOAD = 2
/** The variance at which the mean and the fastest call weigh the same. */
const EVEN_VARIANCE = 0.14
/** The most variance that a queue adds to a constant latency, by making some calls wait one turn. */
const QUEUE_VARIANCE = 1 / 8
/** By what factors the mean, beyond its noise, and the slow calls must both have risen to be a sign of load alone. */
const MEAN_RISE = 1.3
const SLOW_CALLS_RISE = 1.5

/** The mean latency of the calls in flight at any instant, which are mostly the slow ones whatever the mix. */
export const slowMillisOf = ({ meanMillis, variance }: Pick<Sample, "meanMillis" | "variance">): number =>
  meanMillis * (1 + variance)

/** From 0 to 1: how far means can be trusted, which is as far as calls are alike. */
export const trustInMeans = ({ variance: one }: Sample, { variance: other }: Sample): number => {
  const variance = Math.max(Math.min(one, other), Math.max(one, other) - QUEUE_VARIANCE)
  return 1 / (1 + (variance / EVEN_VARIANCE) ** 2)
}

/** The factor by which two means may differ by chance. */
const marginOf = (sample: Sample, other: Sample): number => Math.exp(2 * Math.hypot(sample.noise, other.noise))

/** The share of the latency of `sample` that is queueing which `other` did not have. It may be negative. */
export const queueingShare = (sample: Sample, other: Sample): number => {
  const { count, fastestMillis, meanMillis } = sample
  // The fastest of a few calls is above the least possible latency by about this much.
  const luckMillis = (meanMillis - fastestMillis) / count
  const byFastest = (fastestMillis - luckMillis - other.fastestMillis) / meanMillis
  const ratio = other.meanMillis / meanMillis
  const trust = trustInMeans(sample, other)
  // A round that merely missed a rare kind of quick call has no higher mean.
  return Math.min(trust * (1 - ratio) + (1 - trust) * byFastest, 1 - ratio / marginOf(sample, other))
}

/** Shows load that the fastest call hides, as when a cache answers some calls, or all calls share a processor. */
export const isMuchSlower = (sample: Sample, other: Sample): boolean =>
  sample.meanMillis > MEAN_RISE * marginOf(sample, other) * other.meanMillis &&
  slowMillisOf(sample) > SLOW_CALLS_RISE * slowMillisOf(other)

/** Moves a baseline's averages towards a sample's, by `weight` from 0 to 1. Its fastest call can only get faster. */
export const blend = (baseline: Sample, sample: Sample, weight: number): Sample => {
  const moved = (name: keyof Sample) => baseline[name] + weight * (sample[name] - baseline[name])
  return {
    ...baseline,
    count: Infinity,
    fastestMillis: Math.min(baseline.fastestMillis, sample.fastestMillis),
    meanMillis: moved("meanMillis"),
    variance: moved("variance"),
    noise: moved("noise")
  }
}
