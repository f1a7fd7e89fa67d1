/**
 * A percentile of recent latencies for each server that a stage's calls go to. With one for all, a quick server's would
 * have a slow server's calls cut or hedged.
 */
import { type PercentileSettings, RecentPercentile } from "../lib/percentile.js"
import { PerOrigin } from "./dependencies.js"

/** Each takes 24 kB or more. */
const MAX_ORIGINS = 100

export const makeLatencies = (settings: PercentileSettings): PerOrigin<PercentileSettings, RecentPercentile> =>
  new PerOrigin(MAX_ORIGINS, settings, (current) => new RecentPercentile(current))
