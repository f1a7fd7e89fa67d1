/**
 * A dependency's own rate limit, as APIs really keep them. Times are in deadlines.
 */

export interface QuotaTerms {
  /** `random` refuses one request in five, whatever the load. */
  readonly kind: "fixed window" | "sliding window" | "bucket" | "random"
  readonly size: number
  readonly window: number
  /** Whether a refused request uses the quota up too. */
  readonly countsRefused: boolean
  /** A rounded wait is a whole number of quarter deadlines, as a `Retry-After` is of seconds. */
  readonly wait: "exact" | "rounded" | "unsaid"
}

export interface Refusal {
  readonly isTooMany: true
  readonly retryAfter: number | undefined
}

export class Quota {
  readonly #counted: Array<number> = []
  #fullAt = 0

  constructor(
    private readonly terms: QuotaTerms,
    private readonly random: () => number
  ) {}

  /** `undefined` admits the request. */
  take(now: number): Refusal | undefined {
    const { countsRefused, size, wait, window } = this.terms
    const exact = this.#opensAt(now) - now
    if (exact <= 1e-9 || countsRefused) {
      this.#counted.push(now)
      this.#fullAt = Math.min(now + 2 * window, Math.max(now, this.#fullAt) + window / size)
    }
    if (exact <= 1e-9) return undefined
    return { isTooMany: true, retryAfter: { exact, rounded: Math.ceil(4 * exact) / 4, unsaid: undefined }[wait] }
  }

  #opensAt(now: number): number {
    const { kind, size, window } = this.terms
    const oldest = this.#counted.at(-size) ?? -Infinity
    if (kind === "fixed window") return (Math.floor(oldest / window) + 1) * window
    if (kind === "sliding window") return oldest + window
    if (kind === "bucket") return this.#fullAt - window + window / size
    return this.random() < 1 / 5 ? now + window / 4 : now
  }
}
