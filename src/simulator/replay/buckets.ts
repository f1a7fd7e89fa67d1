/**
 * Requests from a latency histogram. It has no times, so they are drawn in random order, at a rate that is given.
 *
 * A histogram is Prometheus's text for one metric, or a `count` column with an optional `outcome` and `series`. Under
 * `le`, counts are cumulative and bounds are seconds; latencies spread evenly in a bucket, and `+Inf` takes the last
 * bound. Under `duration`, a row counts that latency alone.
 */
import { limits } from "../limits.js"
import { rngOf } from "../run/random.js"
import { BadLog, type Outcome, toMicrosecond } from "./cells.js"
import { type Traffic, TrafficBuilder } from "./traffic.js"

export interface Bucket {
  readonly line: number
  /** Each series has buckets of its own. */
  readonly series: string
  readonly outcome: Outcome
  readonly millis: number
  readonly count: number
}

/** In a cumulative histogram, `millis` is an upper bound, and `count` includes every bucket below. */
const spansOf = (buckets: ReadonlyArray<Bucket>, isCumulative: boolean) =>
  buckets
    .toSorted((a, b) => a.series.localeCompare(b.series, "en") || a.millis - b.millis)
    .map((bucket, index, all) => {
      if (!isCumulative) return { ...bucket, fromMillis: bucket.millis }
      const below = all[index - 1]?.series === bucket.series ? all[index - 1] : undefined
      if (below?.millis === bucket.millis) throw new BadLog(`repeats the bound of line ${below.line}`, bucket.line)
      const count = bucket.count - (below?.count ?? 0)
      if (count < 0) {
        throw new BadLog(
          "the count falls, but under le it must include the lower buckets; else use duration",
          bucket.line
        )
      }
      const fromMillis = below?.millis ?? 0
      return { ...bucket, count, fromMillis, millis: bucket.millis === Infinity ? fromMillis : bucket.millis }
    })

export const trafficOf = (buckets: ReadonlyArray<Bucket>, isCumulative: boolean, rate: number): Traffic => {
  const spans = spansOf(buckets, isCumulative)
  const total = spans.reduce((sum, { count }) => sum + count, 0)
  const scale = Math.min(1, limits.drawnRequests / total)
  let [counted, made] = [0, 0]
  const rng = rngOf(0)
  const traffic = new TrafficBuilder()
  const spanMillis = (1000 * total * scale) / rate
  for (const { count, fromMillis, millis, outcome } of spans) {
    for (counted += count * scale; made < Math.round(counted); made++) {
      // Instants that are uniform and independent are Poisson arrivals.
      const at = rng.number() * spanMillis
      traffic.add(0, at, toMicrosecond(fromMillis + rng.number() * (millis - fromMillis)), outcome, "")
    }
  }
  if (made === 0) throw new BadLog("counts no requests")
  return traffic.build([0])
}
