/**
 * The client-side throttle of Google's SRE book: send about `factor` times what the dependency has lately accepted.
 */
import { WindowedSum } from "../../lib/window.js"

export interface AcceptanceSettings {
  readonly factor: number
  /** Refusals count as requests, so without it a few failures and no history can shut calls out for minutes. */
  readonly grace: number
  readonly windowMillis: number
  readonly maxRefusalRate: number
}

export type Ending = "accepted" | "failed" | "refused" | "ignored"

/** The share of the window for which a failure shows that the dependency is still unwell. */
const LATELY = 1 / 20

/** It reads its settings at each use, so new ones apply to what it has already counted. */
export class Acceptance {
  readonly #settings: () => AcceptanceSettings
  readonly #requests: WindowedSum
  readonly #accepts: WindowedSum
  #lastAt = -Infinity
  #failedAt = -Infinity

  constructor(settings: () => AcceptanceSettings) {
    this.#settings = settings
    this.#requests = new WindowedSum(settings().windowMillis)
    this.#accepts = new WindowedSum(settings().windowMillis)
  }

  /** The instant from which nothing is counted. */
  get idleAt(): number {
    return this.#lastAt + this.#settings().windowMillis
  }

  /**
   * Notes a request whose end is known. One that the throttle itself refused is a request too. If all that get through
   * are interrupted, as under `Effect.all`, those refusals would keep it shut for ever. So while no failure is seen, an
   * ignored request counts as accepted.
   */
  record(now: number, ending: Ending): void {
    const { windowMillis } = this.#fit()
    if (ending === "failed") this.#failedAt = now
    if (ending === "ignored" && now - this.#failedAt < LATELY * windowMillis) return
    this.#lastAt = now
    this.#requests.add(now, 1)
    if (ending === "accepted" || ending === "ignored") this.#accepts.add(now, 1)
  }

  /** The probability with which to refuse the next request. */
  refusalRate(now: number): number {
    const { factor, grace, maxRefusalRate } = this.#fit()
    const requests = this.#requests.sum(now)
    const excess = requests - factor * this.#accepts.sum(now) - grace
    return Math.min(maxRefusalRate, Math.max(0, excess / (requests + 1)))
  }

  #fit(): AcceptanceSettings {
    const settings = this.#settings()
    this.#requests.resize(settings.windowMillis)
    this.#accepts.resize(settings.windowMillis)
    return settings
  }
}
