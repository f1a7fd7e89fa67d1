/**
 * This instance's lease on one key of a shared concurrency limit. It regulates the key's local gate, which counts the
 * calls and queues them: the gate admits what the store has lent, or in an outage what `onStoreFailure` allows.
 * Whenever the gate holds other than what the store counts, the store is told, so no path can forget a release.
 */
import type { PrioritySemaphore, SemaphoreSettings } from "./semaphore.js"
import { type Ask, PERMIT_ROUNDING } from "../../store/leases.js"
import type { LimitSource } from "./admission.js"
import { StoreFailure } from "../../store/operation.js"
import type { Cancel } from "../../kernel/time.js"
import { stateLease } from "../../store/leaseOperation.js"
import { type Member, type MemberSettings, RENEWALS_A_LEASE } from "../../store/member.js"
import { Signal } from "../../store/pendingAnswer.js"

export interface LeaseSettings extends MemberSettings {
  readonly gate: SemaphoreSettings
  readonly leaseMillis: number
  readonly localShare: number
  readonly perKey: boolean
  readonly maxKeys: number
}

export interface LeaseOwner {
  readonly member: Member
  readonly settings: LeaseSettings
  /** The time on the scale of the gate's tickets. */
  gateNow(): number
  drain(key: string | undefined): void
  forget(key: string | undefined, tenancy: KeyLease): void
}

/** One call's request for permits. It must be closed, however the call ends. */
export interface Claim {
  readonly permits: number
  readonly isGranted: Signal<boolean>
  isClosed: boolean
}

/** A store cannot call back, so waiters ask again: soon while permits are moving, and less often while none is. */
const SHORTEST_GAP_MILLIS = 5
const LONGEST_GAP_MILLIS = 100
const MOST_ASKS = 64

export class KeyLease implements LimitSource {
  /** Set from a failed operation until the next good one. */
  failure: StoreFailure | undefined

  readonly #landlord: LeaseOwner
  readonly #key: string | undefined
  readonly #holder: string
  #gate: PrioritySemaphore | undefined
  #inFlight = 0
  /** Above 0 only while the gate hands a grant to its waiters. */
  #lent = 0
  #openClaims = 0
  /** Granted to calls that have yet to enter the gate. */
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

  constructor(landlord: LeaseOwner, key: string | undefined) {
    this.#landlord = landlord
    this.#key = key
    this.#holder = landlord.member.newName()
  }

  /** With `"reject"`, an outage lets all waiters out of the queue, to be refused. */
  get limit(): number {
    if (this.failure === undefined) return this.#lent
    const { gate, localShare, onStoreFailure } = this.#landlord.settings
    return onStoreFailure === "local" ? gate.limit * localShare : Infinity
  }
  get isLent(): boolean {
    return this.failure === undefined
  }
  get maxPermits(): number {
    return this.#landlord.settings.gate.maxPermits
  }
  get places(): number {
    return this.#landlord.settings.gate.places
  }
  get maxWaitMillis(): number {
    return this.#landlord.settings.gate.maxWaitMillis
  }
  get standingAfterMillis(): number {
    return this.#landlord.settings.gate.standingAfterMillis
  }
  get standingWaitMillis(): number {
    return this.#landlord.settings.gate.standingWaitMillis
  }

  changed(gate: PrioritySemaphore): void {
    if (gate.inFlight < this.#inFlight) this.#askAt = -Infinity
    this.#gate = gate
    this.#inFlight = gate.inFlight
    this.#lent = 0
    this.#catchUp()
  }

  /** `undefined` if the gate can decide alone: the call needs no lease, cannot get one, or must not overtake. */
  claim(permits: number): Claim | undefined {
    if (!(permits > 0 && permits <= this.maxPermits) || this.#queued > 0) return undefined
    if (!this.#couldFit(permits) && this.#landlord.member.isStoreAvailable) return undefined
    const claim: Claim = { permits, isGranted: new Signal(), isClosed: false }
    this.#openClaims++
    this.#state([{ permits, waited: 0 }], (granted) => {
      if (claim.isClosed) return
      this.#claimed += granted
      claim.isGranted.set(granted > 0)
    })
    return claim
  }

  /** Ends a claim. Its permits go back unless `enter` takes them through the gate. */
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

  get #held(): number {
    return this.#inFlight + this.#claimed
  }

  get #queued(): number {
    return this.#gate?.queued ?? 0
  }

  #couldFit(permits: number): boolean {
    return this.#held + permits <= this.#landlord.settings.gate.limit + PERMIT_ROUNDING
  }

  /** Sends what is due, or sets the timer for it. Every answer leads back here. */
  #catchUp(): void {
    const { member, settings } = this.#landlord
    const now = member.now()
    const isInUse = this.#held > 0 || this.#queued > 0
    if (this.#queued === 0) this.#movedAt = undefined
    const isStale =
      !(Math.abs(this.#held - this.#stated) <= PERMIT_ROUNDING) || (this.#mayHaveTurn && this.#queued === 0)
    const hasLapsed = member.isStoreClosed || now >= this.#statedAt + settings.leaseMillis
    if (!isInUse && (!isStale || hasLapsed)) return this.#rest()

    if (this.failure !== undefined && !(member.isStoreAvailable && now >= this.#retryAt)) {
      return this.#wakeAt(member.isStoreClosed ? Infinity : now + LONGEST_GAP_MILLIS, now)
    }
    const next = this.#isAskingForWaiters ? undefined : this.#gate?.nextUp(1, this.#landlord.gateNow())[0]
    // While this instance's own calls fill the limit, only the end of one can make room.
    const askAt = next !== undefined && this.#couldFit(next.permits) ? this.#askAt : Infinity
    const renewAt = this.#held > 0 ? this.#statedAt + settings.leaseMillis / RENEWALS_A_LEASE : Infinity
    if (now >= askAt) this.#askForWaiters(now)
    else if (isStale || now >= renewAt) this.#state([], () => {})
    else this.#wakeAt(Math.min(askAt, renewAt), now)
  }

  #rest(): void {
    this.#wakeAt(Infinity, 0)
    if (this.#openClaims > 0 || this.#unanswered.size > 0) return
    this.#stated = 0
    this.#mayHaveTurn = false
    this.#landlord.forget(this.#key, this)
  }

  /** An earlier timer is left to run, which spares a busy key a new one on every call. Only waiters hold the process. */
  #wakeAt(at: number, now: number): void {
    const { member } = this.#landlord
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
    const gateNow = this.#landlord.gateNow()
    const asks = this.#gate!.nextUp(MOST_ASKS, gateNow).map(({ permits, queuedAt }) => ({
      permits,
      waited: Math.round((gateNow - queuedAt) * 1000)
    }))
    const stillMillis = now - (this.#movedAt ??= now)
    this.#askAt = now + Math.min(Math.max(stillMillis / 4, SHORTEST_GAP_MILLIS), LONGEST_GAP_MILLIS)
    this.#isAskingForWaiters = true
    this.#state(asks, (granted) => {
      this.#isAskingForWaiters = false
      if (granted === 0) return
      this.#movedAt = undefined
      if (granted === asks.reduce((sum, { permits }) => sum + permits, 0)) this.#askAt = -Infinity
      this.#lent = this.#inFlight + granted
    })
  }

  #state(asks: ReadonlyArray<Ask>, onAnswer: (granted: number) => void): void {
    const { member, settings } = this.#landlord
    const sequence = ++this.#sequence
    const answered = new Signal<true>()
    this.#unanswered.set(sequence, answered)
    const isWaiting = this.#queued > 0
    this.#mayHaveTurn = isWaiting
    if (member.isStoreAvailable) this.#statedAt = member.now()
    const statement = {
      holder: this.#holder,
      sequence,
      held: (this.#stated = this.#held),
      heardBelow: this.#unanswered.keys().next().value!,
      limit: settings.gate.limit,
      life: Math.round(settings.leaseMillis * 1000),
      isWaiting,
      asks
    }
    member.send(stateLease, { kind: "concurrency", name: settings.name, key: this.#key }, statement, (result) => {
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
      if (this.#queued > 0) this.#landlord.drain(this.#key)
      this.#lent = 0
      this.#catchUp()
      answered.set(true)
    })
  }
}
