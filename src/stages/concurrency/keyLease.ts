/**
 * This instance's lease on one key of a shared concurrency limit. It sets the limit of the key's semaphore, which counts the
 * calls and queues them: the semaphore admits what the store has lent, or in an outage what `onStoreFailure` allows.
 * Whenever the semaphore holds other than what the store counts, the store is told, so no path can forget a release.
 */
import type { PrioritySemaphore, SemaphoreSettings } from "./semaphore.js"
import { type Ask, PERMIT_ROUNDING } from "../../store/leases.js"
import type { LimitSource } from "./permits.js"
import { StoreFailure, type StoreKey } from "../../store/operation.js"
import type { Cancel } from "../../kernel/time.js"
import { stateLease } from "../../store/leaseOperation.js"
import { type Member, RENEWALS_A_LEASE } from "../../store/member.js"
import { type FleetShare, partOf } from "../../store/fleetShare.js"
import type { ShareSettings } from "../../store/options.js"
import { Signal } from "../../store/pendingAnswer.js"

export interface LeaseSettings extends ShareSettings {
  readonly semaphore: SemaphoreSettings
  readonly leaseMillis: number
  readonly perKey: boolean
  readonly maxKeys: number
}

export interface LeaseOwner {
  readonly member: Member
  readonly share: FleetShare
  readonly settings: LeaseSettings
  /** The time on the scale of the semaphore's tickets. */
  queueNow(): number
  drain(key: string | undefined): void
  forget(key: string | undefined, lease: KeyLease): void
}

/** One call's request for permits. It must be closed, however the call ends. */
export interface Claim {
  readonly permits: number
  readonly isGranted: Signal<boolean>
  readonly askedAt: number
  isClosed: boolean
}

/** A store cannot call back, so waiters ask again: soon while permits are moving, and less often while none is. */
const SHORTEST_GAP_MILLIS = 5
const LONGEST_GAP_MILLIS = 100
const MOST_ASKS = 64
/** A pause that outlasted our leases may have hit other instances too. They get this long to state theirs again. */
const RESUME_WAIT_MILLIS = 100

export class KeyLease implements LimitSource {
  /** Set from a failed operation until the next good one. */
  failure: StoreFailure | undefined

  readonly #owner: LeaseOwner
  readonly #key: string | undefined
  readonly #holder: string
  #semaphore: PrioritySemaphore | undefined
  #inFlight = 0
  /** Above 0 only while the semaphore hands a grant to its waiters. */
  #lent = 0
  #openClaims = 0
  /** Granted to calls that have yet to enter the semaphore. */
  #claimed = 0
  /** What the store counts, or `NaN` if that is unknown. */
  #stated = 0
  #sequence = 0
  /** Statements without an answer. The store's timeout bounds them. */
  readonly #unanswered = new Map<number, Signal<true>>()
  #isAskingForWaiters = false
  #mayHaveTurn = false
  #askAt = -Infinity
  #movedAt: number | undefined
  #retryAt = -Infinity
  #statedAt = -Infinity
  #timer: { readonly at: number; readonly isIdle: boolean; readonly cancel: Cancel } | undefined

  constructor(owner: LeaseOwner, key: string | undefined) {
    this.#owner = owner
    this.#key = key
    this.#holder = owner.member.newName()
  }

  /** With `"reject"`, an outage lets all waiters out of the queue, to be refused. */
  get limit(): number {
    if (this.failure === undefined) return this.#lent
    const { settings, share } = this.#owner
    if (settings.onStoreFailure !== "local") return Infinity
    return partOf(settings.semaphore.limit, share.of(this.#key), settings)
  }
  get isLent(): boolean {
    return this.failure === undefined
  }
  get fair(): boolean | undefined {
    return this.#owner.settings.semaphore.fair
  }
  get maxPermits(): number {
    return this.#owner.settings.semaphore.maxPermits
  }
  get places(): number {
    return this.#owner.settings.semaphore.places
  }
  get maxWaitMillis(): number {
    return this.#owner.settings.semaphore.maxWaitMillis
  }
  get standingAfterMillis(): number {
    return this.#owner.settings.semaphore.standingAfterMillis
  }
  get standingWaitMillis(): number {
    return this.#owner.settings.semaphore.standingWaitMillis
  }

  changed(semaphore: PrioritySemaphore): void {
    if (semaphore.inFlight < this.#inFlight) this.#askAt = -Infinity
    this.#semaphore = semaphore
    this.#inFlight = semaphore.inFlight
    this.#lent = 0
    this.#catchUp()
  }

  /** `undefined` if the semaphore can decide alone: the call needs no lease, cannot get one, or must not overtake. */
  claim(permits: number): Claim | undefined {
    if (!(permits > 0 && permits <= this.maxPermits) || this.#queued > 0) return undefined
    if (!this.#couldFit(permits) && this.#owner.member.canReach(this.#storeKey)) return undefined
    const { member } = this.#owner
    const claim: Claim = { permits, isGranted: new Signal(), askedAt: member.now(), isClosed: false }
    const ask = () => {
      if (claim.isClosed) return
      this.#state([{ permits, waited: 0 }], (granted) => {
        if (claim.isClosed) return
        this.#claimed += granted
        claim.isGranted.set(granted > 0)
      })
    }
    this.#openClaims++
    if (this.#hasJustResumed(claim.askedAt)) member.setTimer(RESUME_WAIT_MILLIS, ask)
    else ask()
    return claim
  }

  /** Ends a claim. Its permits go back unless `enter` takes them through the semaphore. */
  close<T>(claim: Claim, enter: () => T): T {
    claim.isClosed = true
    if (--this.#openClaims === 0) this.#claimed = 0
    else if (claim.isGranted.value === true) this.#claimed -= claim.permits
    const entered = enter()
    this.#catchUp()
    return entered
  }

  /** The answer to the latest statement, if that is still on its way. */
  get pendingAnswer(): Signal<true> | undefined {
    return this.#unanswered.get(this.#sequence)
  }

  /** Whether this process has been paused for long enough since an instant to have missed every renewal. */
  mayHaveExpiredSince(at: number): boolean {
    const { member, settings } = this.#owner
    return member.pausedMillisSince(at) >= settings.leaseMillis * (1 - 1 / RENEWALS_A_LEASE)
  }

  #hasJustResumed(now: number): boolean {
    const { member, settings } = this.#owner
    const since = now - RESUME_WAIT_MILLIS
    return member.pausedMillisSince(since) > 0 && this.mayHaveExpiredSince(since - settings.leaseMillis)
  }

  get #storeKey(): StoreKey {
    return { kind: "concurrency", name: this.#owner.settings.name, key: this.#key }
  }

  get #held(): number {
    return this.#inFlight + this.#claimed
  }

  get #queued(): number {
    return this.#semaphore?.queued ?? 0
  }

  #couldFit(permits: number): boolean {
    return this.#held + permits <= this.#owner.settings.semaphore.limit + PERMIT_ROUNDING
  }

  /** Sends what is due, or sets the timer for it. Every answer leads back here. */
  #catchUp(): void {
    const { member, settings } = this.#owner
    const now = member.now()
    const isInUse = this.#held > 0 || this.#queued > 0
    if (this.#queued === 0) this.#movedAt = undefined
    const isStale =
      !(Math.abs(this.#held - this.#stated) <= PERMIT_ROUNDING) || (this.#mayHaveTurn && this.#queued === 0)
    const hasLapsed = member.isStoreClosed || now >= this.#statedAt + settings.leaseMillis
    if (!isInUse && (!isStale || hasLapsed)) return this.#rest()

    if (this.failure !== undefined && !(member.canReach(this.#storeKey) && now >= this.#retryAt)) {
      return this.#wakeAt(member.isStoreClosed ? Infinity : now + LONGEST_GAP_MILLIS, now)
    }
    const next = this.#isAskingForWaiters ? undefined : this.#semaphore?.nextUp(1, this.#owner.queueNow())[0]
    // While this instance's own calls fill the limit, only the end of one can make room.
    let askAt = next !== undefined && this.#couldFit(next.permits) ? this.#askAt : Infinity
    const renewAt = this.#held > 0 ? this.#statedAt + settings.leaseMillis / RENEWALS_A_LEASE : Infinity
    if (now >= askAt && this.#hasJustResumed(now)) askAt = this.#askAt = now + RESUME_WAIT_MILLIS
    if (now >= askAt) this.#askForWaiters(now)
    else if (isStale || now >= renewAt) this.#state([], () => {})
    else this.#wakeAt(Math.min(askAt, renewAt), now)
  }

  #rest(): void {
    this.#wakeAt(Infinity, 0)
    if (this.#openClaims > 0 || this.#unanswered.size > 0) return
    this.#stated = 0
    this.#mayHaveTurn = false
    this.#owner.forget(this.#key, this)
  }

  /** An earlier timer is left to run, which spares a busy key a new one on every call. Only waiters hold the process. */
  #wakeAt(at: number, now: number): void {
    const { member } = this.#owner
    const isIdle = this.#queued === 0
    if (at !== Infinity && this.#timer?.isIdle === isIdle && this.#timer.at <= at) return
    this.#timer?.cancel()
    this.#timer = undefined
    if (at === Infinity) return
    const wake = () => {
      this.#timer = undefined
      this.#catchUp()
    }
    const delayMillis = Math.ceil(at - now)
    this.#timer = {
      at,
      isIdle,
      cancel: isIdle ? member.setIdleTimer(delayMillis, wake) : member.setTimer(delayMillis, wake)
    }
  }

  #askForWaiters(now: number): void {
    const queueNow = this.#owner.queueNow()
    const asks = this.#semaphore!.nextUp(MOST_ASKS, queueNow).map(({ permits, queuedAt }) => ({
      permits,
      waited: Math.round((queueNow - queuedAt) * 1000)
    }))
    const stillMillis = now - (this.#movedAt ??= now)
    this.#askAt = now + Math.min(Math.max(stillMillis / 4, SHORTEST_GAP_MILLIS), LONGEST_GAP_MILLIS)
    this.#isAskingForWaiters = true
    this.#state(asks, (granted) => {
      this.#isAskingForWaiters = false
      if (granted === 0 || this.mayHaveExpiredSince(now)) return
      this.#movedAt = undefined
      if (granted === asks.reduce((sum, { permits }) => sum + permits, 0)) this.#askAt = -Infinity
      this.#lent = this.#inFlight + granted
    })
  }

  #state(asks: ReadonlyArray<Ask>, onAnswer: (granted: number) => void): void {
    const { member, settings } = this.#owner
    const sequence = ++this.#sequence
    const answered = new Signal<true>()
    this.#unanswered.set(sequence, answered)
    const isWaiting = this.#queued > 0
    this.#mayHaveTurn = isWaiting
    if (member.canReach(this.#storeKey)) this.#statedAt = member.now()
    const statement = {
      holder: this.#holder,
      sequence,
      held: (this.#stated = this.#held),
      heardBelow: this.#unanswered.keys().next().value!,
      limit: settings.semaphore.limit,
      life: Math.round(settings.leaseMillis * 1000),
      isWaiting,
      asks
    }
    member.send(stateLease, this.#storeKey, statement, (result) => {
      this.#unanswered.delete(sequence)
      if (result instanceof StoreFailure) {
        this.failure = result
        this.#stated = NaN
        this.#retryAt = member.now() + LONGEST_GAP_MILLIS
        onAnswer(0)
      } else {
        this.failure = undefined
        this.#stated = this.#unanswered.size === 0 ? result.holding : this.#stated + result.granted
        onAnswer(result.granted)
      }
      if (this.#queued > 0) this.#owner.drain(this.#key)
      this.#lent = 0
      this.#catchUp()
      answered.set(true)
    })
  }
}
