/**
 * How a policy's dependency is doing, for readiness probes and status pages.
 */
import { WindowedSum } from "../lib/window.js"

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
  #runEndsAt = -Infinity
  #attempts = new WindowedSum(RECENT_MILLIS)
  #failures = new WindowedSum(RECENT_MILLIS)
  /** When a call was last refused, by the error's tag. */
  readonly #refusedAt = new Map<string, number>()

  succeeded(now: number): void {
    this.#failuresInARow = 0
    this.#attempts.add(now, 1)
  }

  /** The next failure may take as long to come as this one did, so a run of slow ones is remembered for longer. */
  failed(now: number, tookMillis: number): void {
    this.#failuresInARow = now < this.#runEndsAt ? this.#failuresInARow + 1 : 1
    const gapMillis = Math.min(Math.max(RECENT_MILLIS, 2 * tookMillis), LONGEST_GAP_MILLIS)
    this.#runEndsAt = Math.max(this.#runEndsAt, now + gapMillis)
    this.#attempts.add(now, 1)
    this.#failures.add(now, 1)
  }

  refused(tag: string, now: number): void {
    this.#refusedAt.set(tag, now)
  }

  forget(): void {
    this.#failuresInARow = 0
    this.#attempts = new WindowedSum(RECENT_MILLIS)
    this.#failures = new WindowedSum(RECENT_MILLIS)
    this.#refusedAt.clear()
  }

  problems(now: number): ReadonlyArray<Problem> {
    const [failures, attempts] = [this.#failures.sum(now), this.#attempts.sum(now)]
    const isRun = this.#failuresInARow >= LEAST_FAILURES && now < this.#runEndsAt
    const isMany = failures >= Math.max(LEAST_FAILURES, attempts * FAILING_SHARE)
    const which = isRun ? `the last ${this.#failuresInARow}` : `${failures} of the last ${attempts}`
    return [
      ...problemIf(isRun || isMany, "degraded", `${which} attempts have failed`),
      ...[...this.#refusedAt].flatMap(([tag, at]) =>
        problemIf(now - at < RECENT_MILLIS, "degraded", `calls are being refused with ${tag}`)
      )
    ]
  }
}
