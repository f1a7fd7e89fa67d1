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
const FAILING_RUN = 5

/** The trouble that any policy can see, whatever its stages are. */
export class RecentTrouble {
  #failuresInARow = 0
  #failedAt = -Infinity
  /** When a call was last refused, by the error's tag. */
  readonly #refusedAt = new Map<string, number>()

  succeeded(): void {
    this.#failuresInARow = 0
  }

  failed(now: number): void {
    this.#failuresInARow = now - this.#failedAt < RECENT_MILLIS ? this.#failuresInARow + 1 : 1
    this.#failedAt = now
  }

  refused(tag: string, now: number): void {
    this.#refusedAt.set(tag, now)
  }

  forget(): void {
    this.#failuresInARow = 0
    this.#refusedAt.clear()
  }

  problems(now: number): ReadonlyArray<Problem> {
    const isFailing = this.#failuresInARow >= FAILING_RUN && now - this.#failedAt < RECENT_MILLIS
    return [
      ...problemIf(isFailing, "degraded", `the last ${this.#failuresInARow} attempts have failed`),
      ...[...this.#refusedAt].flatMap(([tag, at]) =>
        problemIf(now - at < RECENT_MILLIS, "degraded", `calls are being refused with ${tag}`)
      )
    ]
  }
}
