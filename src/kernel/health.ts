/**
 * How a policy's dependency is doing, for readiness probes and status pages.
 */

/** One thing that is wrong. Its `reason` is a sentence for a person, and never holds a key or an error's text. */
export interface Problem {
  readonly status: "degraded" | "down"
  readonly reason: string
}

export interface Health {
  /** `down`: calls are being refused as a whole. `degraded`: some calls fail, wait or are refused. */
  readonly status: "healthy" | "degraded" | "down"
  /** Why it is not healthy, the worst first. */
  readonly reasons: ReadonlyArray<string>
}

export const problemIf = (holds: boolean, status: Problem["status"], reason: string): ReadonlyArray<Problem> =>
  holds ? [{ status, reason }] : []

export const forcedProblem = (state: string): Problem => ({
  status: state === "open" ? "down" : "degraded",
  reason: `the breaker is forced ${state}`
})

export const healthOf = (problems: ReadonlyArray<Problem>): Health => {
  const down = problems.filter(({ status }) => status === "down")
  const reasons = [...new Set([...down, ...problems].map(({ reason }) => reason))]
  return { status: down.length > 0 ? "down" : problems.length > 0 ? "degraded" : "healthy", reasons }
}

/** How long trouble is remembered, so that health recovers without traffic. */
const RECENT_MILLIS = 10_000
const LEAST_FAILURES = 5
const FAILING_SHARE = 0.1
const LONGEST_GAP_MILLIS = 300_000

/**
 * The trouble that any policy can see, whatever its stages are. A run of failures shows an outage at once, and their
 * share shows one that lets some calls through.
 */
export class RecentTrouble {
  #failuresInARow = 0
  /** Until when the last failure is recent. */
  #failingUntil = -Infinity
  /** These two counts fade with time. */
  #attempts = 0
  #failures = 0
  #countedAt = -Infinity
  /** When a call was last refused, by the error's tag. */
  readonly #refusedAt = new Map<string, number>()

  succeeded(now: number): void {
    this.#failuresInARow = 0
    this.#count(now, 0)
  }

  /** The next failure may take as long to come as this one did, so a slow one stays recent for longer. */
  failed(now: number, tookMillis: number): void {
    const gapMillis = Math.min(Math.max(RECENT_MILLIS, 2 * tookMillis), LONGEST_GAP_MILLIS)
    this.#failuresInARow = now < this.#failingUntil ? this.#failuresInARow + 1 : 1
    this.#failingUntil = Math.max(this.#failingUntil, now + gapMillis)
    this.#count(now, 1)
  }

  refused(tag: string, now: number): void {
    this.#refusedAt.set(tag, now)
  }

  forget(): void {
    this.#failuresInARow = this.#failures = 0
    this.#refusedAt.clear()
  }

  problems(now: number): ReadonlyArray<Problem> {
    const isRun = this.#failuresInARow >= LEAST_FAILURES
    const isMany = this.#failures >= Math.max(LEAST_FAILURES, this.#attempts * FAILING_SHARE)
    const which = isRun
      ? `the last ${this.#failuresInARow}`
      : `${Math.round((100 * this.#failures) / this.#attempts)}% of recent`
    return [
      ...problemIf((isRun || isMany) && now < this.#failingUntil, "degraded", `${which} attempts have failed`),
      ...[...this.#refusedAt].flatMap(([tag, at]) =>
        problemIf(now - at < RECENT_MILLIS, "degraded", `calls are being refused with ${tag}`)
      )
    ]
  }

  #count(now: number, failures: number): void {
    const kept = Math.exp(-Math.abs(now - this.#countedAt) / RECENT_MILLIS)
    this.#countedAt = now
    this.#attempts = this.#attempts * kept + 1
    this.#failures = this.#failures * kept + failures
  }
}
