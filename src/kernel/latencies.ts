/**
 * A percentile of recent latencies for each server that a stage's calls go to. With one for all, a quick server's would
 * have a slow server's calls cut or hedged.
 */
import { type PercentileSettings, RecentPercentile } from "../lib/percentile.js"
import { RecentMap } from "../lib/recentMap.js"
import type { Call } from "./call.js"
import { makeDependencyOf } from "./dependencies.js"

/** Each takes 24 kB or more. One that is dropped starts again without a percentile. */
const MAX_ORIGINS = 100

export class Latencies {
  readonly #byOrigin = new RecentMap<string | undefined, RecentPercentile>(MAX_ORIGINS)
  readonly #dependencyOf = makeDependencyOf()

  constructor(private settings: PercentileSettings) {}

  configure(settings: PercentileSettings): void {
    this.settings = settings
    for (const [origin, each] of Array.from(this.#byOrigin)) this.#byOrigin.set(origin, each.withSettings(settings))
  }

  add(call: Call, now: number, millis: number): void {
    const origin = this.#dependencyOf(call, false)
    const recent = this.#byOrigin.get(origin) ?? new RecentPercentile(this.settings)
    this.#byOrigin.set(origin, recent)
    recent.add(now, millis)
  }

  /** Without a call, it is that of the first origin. */
  value(now: number, call?: Call): number | undefined {
    return this.#byOrigin.get(call && this.#dependencyOf(call, false))?.value(now)
  }
}
