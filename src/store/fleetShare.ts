/**
 * The share of a fleet's limit that one instance may use while the store is away. It is the instance's share of the
 * fleet's recent calls, which it learns while the store is up, so the shares add up to about one limit.
 */
import { type Census, FADE_MICROS, GROUPS, reportCalls } from "./census.js"
import type { Member } from "./member.js"
import { type Kind, StoreFailure } from "./operation.js"
import type { ShareSettings } from "./options.js"

/** A new instance reports a few times in quick succession, to hear of those that started with it. */
const FIRST_GAP_MILLIS = 125
const GAP_MILLIS = 1000
/** Traffic can move during an outage, so an instance that had none still gets this part of an even share. */
const LEAST_OF_EVEN_SHARE = 1 / 4
/** Of a longer key, only this many last characters pick its group. */
const HASHED_CHARACTERS = 64

/** FNV-1a, whose high bits are the well mixed ones. */
const groupOf = (key: string | undefined): number => {
  if (key === undefined) return 0
  let hash = 0x811c9dc5
  for (let index = Math.max(0, key.length - HASHED_CHARACTERS); index < key.length; index++) {
    hash = Math.imul(hash ^ key.charCodeAt(index), 0x01000193)
  }
  return Math.floor((Math.imul(hash, 0x9e3779b1) >>> 0) / (2 ** 32 / GROUPS))
}

const noCalls = (): Array<number> => Array.from({ length: GROUPS }, () => 0)

/** The others' last reports are half a gap old on average, so half of this instance's latest is left out. */
const evenlyAged = ({ all, instances, own }: Census, latest: ReadonlyArray<number>): Census => {
  const aged = (count: number, group: number) => count - latest[group]! / 2
  return { instances, own: own.map(aged), all: all.map(aged) }
}

/** A share of a number of calls. A learned share is inexact, so its result is rounded: 24.9 would admit only 24. */
export const partOf = (count: number, share: number, { localShare }: ShareSettings): number =>
  localShare === undefined && share < 1 ? Math.round(count * share) : count * share

export class FleetShare {
  readonly #instance: string
  #calls = noCalls()
  #isReportDue = false
  #gapMillis = FIRST_GAP_MILLIS
  #heard: { readonly census: Census; readonly at: number } | undefined
  /** How far the census had faded when an outage began. It is fixed then, or shares would drift during the outage. */
  #weight: number | undefined

  constructor(
    private readonly member: Member,
    private readonly kind: Kind,
    private readonly settings: () => ShareSettings
  ) {
    this.#instance = member.newName()
  }

  count(key: string | undefined): void {
    const { localShare, onStoreFailure } = this.settings()
    if (localShare !== undefined || onStoreFailure !== "local" || this.member.client.isEmbedded) return
    this.#calls[groupOf(key)]!++
    if (!this.#isReportDue) this.#reportLater()
  }

  /** Each instance is taken to have had one call more, so with few calls the shares are even. */
  of(key: string | undefined): number {
    const { localShare } = this.settings()
    if (localShare !== undefined) return localShare
    if (this.#heard === undefined || this.#heard.census.instances === 1) return 1
    const { all, instances, own } = this.#heard.census
    const weight = (this.#weight ??= Math.exp(((this.#heard.at - this.member.now()) * 1000) / FADE_MICROS))
    const group = groupOf(key)
    const share = (weight * own[group]! + 1) / (weight * all[group]! + instances)
    return Number(Math.min(1, Math.max(share, LEAST_OF_EVEN_SHARE / instances)).toPrecision(2))
  }

  #reportLater(): void {
    this.#isReportDue = true
    this.member.setIdleTimer(this.#gapMillis, () => {
      const report = { instance: this.#instance, calls: this.#calls }
      // No stage has an empty name, so this key is no stage's own.
      const key = { kind: this.kind, name: "", key: this.settings().name }
      this.#calls = noCalls()
      this.#isReportDue = false
      this.member.sendAside(reportCalls, key, report, (census) => {
        if (census instanceof StoreFailure) return
        this.#heard = { census: evenlyAged(census, report.calls), at: this.member.now() }
        this.#weight = undefined
      })
      if (this.#gapMillis >= GAP_MILLIS || this.member.isStoreClosed) return
      this.#gapMillis *= 2
      this.#reportLater()
    })
  }
}
