/**
 * Takes an endpoint that keeps failing out of use for a time, as Envoy's outlier detection does. Only the last tier has
 * none behind it to take its calls, so only there is the ejected share bounded.
 */
import type { Member } from "./member.js"

export interface EjectionSettings {
  readonly consecutiveFailures: number
  readonly baseMillis: number
  readonly maxMillis: number
  readonly maxShare: number
}

/**
 * An endpoint counts as down after this many failures in a row if it refused connections, or when a retry is choosing.
 * Ejected endpoints are then tried. With 1, every stray failure would send a call to a dead endpoint.
 */
const FEW_FAILURES = 2

export class Ejection {
  /** `members` and `tierSizes` are the pool's own, and change with it. */
  constructor(
    private readonly settings: EjectionSettings,
    private readonly members: ReadonlyArray<Member<unknown>>,
    private readonly tierSizes: ReadonlyMap<number, number>
  ) {}

  isFailing(member: Member<unknown>, failures = member.failures): boolean {
    return failures >= this.settings.consecutiveFailures
  }

  /** Whether it keeps failing, and has failed again since it last returned from an ejection. */
  isDown({ ejectedUntil, failures, lastFailureAt, turnsAway }: Member<unknown>, isRetry = false): boolean {
    const { consecutiveFailures } = this.settings
    const enough = isRetry || turnsAway ? Math.min(consecutiveFailures, FEW_FAILURES) : consecutiveFailures
    return failures >= enough && lastFailureAt >= ejectedUntil
  }

  /** Returns whether it was ejected. */
  ejectIfFailing(member: Member<unknown>, now: number): boolean {
    const { baseMillis, maxMillis, maxShare } = this.settings
    if (!this.isFailing(member) || maxShare === 0 || now < member.ejectedUntil) return false
    if (!this.members.includes(member)) return false
    if (member.tier === this.#lastTier && this.#ejectedOfLastTier(now).length >= this.#mostEjected) return false
    if (!member.onProbation && now - member.ejectedUntil > maxMillis) member.ejections = 0
    member.ejectedUntil = now + Math.min(maxMillis, baseMillis * ++member.ejections)
    member.onProbation = true
    member.generation++
    member.failureRate = 0
    member.latency.forget()
    return true
  }

  /** Ends a probation, if there is one. Until a call ends well too, one failure ejects it again. */
  restore(member: Member<unknown>, now: number): "restored" | undefined {
    if (!member.onProbation) return undefined
    member.onProbation = false
    member.ejectedUntil = Math.min(member.ejectedUntil, now)
    return "restored"
  }

  /** If too great a share is ejected, those nearest their return come back now. */
  restoreExcess(now: number): void {
    const longestFirst = this.#ejectedOfLastTier(now).toSorted((a, b) => b.ejectedUntil - a.ejectedUntil)
    for (const excess of longestFirst.slice(this.#mostEjected)) excess.ejectedUntil = now
  }

  /** The wait until an ejection ends, if every endpoint is ejected. */
  millisUntilReady(now: number): number | undefined {
    const millis = this.members.reduce((least, { ejectedUntil }) => Math.min(least, ejectedUntil - now), Infinity)
    return this.members.length > 0 && millis > 0 ? millis : undefined
  }

  get #lastTier(): number {
    return [...this.tierSizes.keys()].reduce((last, tier) => Math.max(last, tier), -Infinity)
  }

  get #mostEjected(): number {
    return Math.floor(this.settings.maxShare * (this.tierSizes.get(this.#lastTier) ?? 0) + 1e-9)
  }

  #ejectedOfLastTier(now: number): ReadonlyArray<Member<unknown>> {
    const last = this.#lastTier
    return this.members.filter(({ ejectedUntil, tier }) => tier === last && now < ejectedUntil)
  }
}
