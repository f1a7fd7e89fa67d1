/**
 * A retry budget whose counts are in a store. A call only adds to a counter here, which goes to the store with the
 * next retry or after a short time. A retry is one round trip.
 */
import * as Effect from "effect/Effect"
import { allowance, BUCKETS, RatioBudget, type RatioSettings } from "../../lib/budget.js"
import type { Account } from "./account.js"
import { StoreFailure, type StoreKey } from "../../store/operation.js"
import { updateBudget } from "./budgetOperation.js"
import type { Member } from "../../store/member.js"
import { FleetShare } from "../../store/fleetShare.js"
import type { ShareSettings } from "../../store/options.js"

export interface SharedBudgetSettings extends RatioSettings, ShareSettings {}

const LONGEST_BATCH_MILLIS = 250

export class SharedAccount implements Account<SharedBudgetSettings> {
  readonly isRemote = true
  readonly #member: Member
  /** It sees every call and retry of this instance, so that an outage does not begin with a fresh budget. */
  readonly #fallback: RatioBudget
  readonly #share: FleetShare
  #settings: SharedBudgetSettings
  #unsentCalls = 0
  #lastCallAt = -Infinity
  #isFlushDue = false
  #lastHeard: { readonly balance: number; readonly at: number } | StoreFailure | undefined

  constructor(member: Member, settings: SharedBudgetSettings) {
    member.require("budget")
    this.#member = member
    this.#settings = settings
    this.#fallback = new RatioBudget(settings)
    this.#share = new FleetShare(member, "budget", () => this.#settings)
    this.#configureFallback()
  }

  configure(settings: SharedBudgetSettings): void {
    this.#settings = settings
    this.#member.configure(settings)
    this.#configureFallback()
  }

  deposit(): void {
    const now = this.#member.now()
    this.#share.count(undefined)
    this.#fallback.deposit(now)
    this.#unsentCalls = this.#unsentCallsAt(now) + 1
    this.#lastCallAt = now
    if (this.#isFlushDue) return
    this.#isFlushDue = true
    this.#member.setIdleTimer(Math.min(LONGEST_BATCH_MILLIS, this.#settings.windowMillis / BUCKETS), () => {
      this.#isFlushDue = false
      if (this.#unsentCalls > 0) this.#post(false, () => {})
    })
  }

  /** As last heard, for gauges and snapshots. */
  balance(): number {
    const heard = this.#lastHeard
    const now = this.#member.now()
    if (heard instanceof StoreFailure) {
      return this.#settings.onStoreFailure === "reject" ? 0 : this.#fallback.balance(now)
    }
    const isFresh = heard !== undefined && now - heard.at < this.#settings.windowMillis
    return isFresh ? heard.balance : allowance(this.#settings, 0)
  }

  readonly withdraw: Effect.Effect<boolean> = Effect.async((resume) =>
    this.#post(true, (isPaid) => resume(Effect.succeed(isPaid)))
  )

  /** The balance, by a round trip. */
  readonly remaining: Effect.Effect<number> = Effect.async((resume) =>
    this.#post(false, () => resume(Effect.succeed(this.balance())))
  )

  /** An instance's own calls already earn it its share of the ratio. Only the floor would multiply with the fleet. */
  #configureFallback(): void {
    const minPerSecond = this.#settings.minPerSecond * this.#share.of(undefined)
    this.#fallback.configure({ ...this.#settings, minPerSecond })
  }

  /** Unsent calls no longer count once a whole window has passed without a call. */
  #unsentCallsAt(now: number): number {
    return now - this.#lastCallAt < this.#settings.windowMillis ? this.#unsentCalls : 0
  }

  /** Calls that fail to arrive are dropped. Sent later, they would earn retries in a window that they were not made in. */
  #post(wantsRetry: boolean, done: (isPaid: boolean) => void): void {
    const settings = this.#settings
    const update = { settings, calls: this.#unsentCallsAt(this.#member.now()), wantsRetry }
    this.#unsentCalls = 0
    // Counts mean the same under any ratio, but not under another window.
    const key: StoreKey = { kind: "budget", name: settings.name, key: String(settings.windowMillis) }
    this.#member.send(updateBudget, key, update, (result) => {
      const now = this.#member.now()
      if (result instanceof StoreFailure) {
        this.#lastHeard = result
        this.#configureFallback()
        const { onStoreFailure } = settings
        return done(
          wantsRetry && onStoreFailure !== "reject" && (this.#fallback.withdraw(now) || onStoreFailure === "allow")
        )
      }
      this.#lastHeard = { balance: result.balance, at: now }
      if (result.isPaid) this.#fallback.withdraw(now)
      done(result.isPaid)
    })
  }
}
