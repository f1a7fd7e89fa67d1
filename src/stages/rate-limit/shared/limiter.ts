/**
 * A rate limiter whose state is in a store, and what it does while the store is away.
 */
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import { callback } from "../../../compat/regions.js"
import type { Call } from "../../../kernel/call.js"
import type { Details } from "../../../kernel/chain.js"
import { localError, type RateLimited, StoreUnavailable } from "../../../kernel/errors.js"
import type { Reporter } from "../../../kernel/reporter.js"
import { type AnyFiber, timeOf } from "../../../kernel/time.js"
import { WaitingRoom } from "../../../kernel/waitingRoom.js"
import type { StoreClient } from "../../../store/client.js"
import { FleetShare } from "../../../store/fleetShare.js"
import type { Member } from "../../../store/member.js"
import { StoreFailure } from "../../../store/operation.js"
import type { Limits } from "../algorithms/limits.js"
import type { Allowances } from "../allowances.js"
import { type Amend, Receipt } from "../charge.js"
import { type Change, type Claim, counted, type Decision, decisionOf } from "../decision.js"
import type { Limiter } from "../limiterApi.js"
import { LocalLimiter } from "../local.js"
import { toMicros } from "../micros.js"
import { StartPacer, startSettingsOf } from "../startPacer.js"
import { Counter, waitMillisOf } from "./counter.js"
import type { Reply } from "./replies.js"
import { type SharedSettings, shareOf, fallbackSettingsOf } from "./settings.js"

const UNCOUNTED: Amend = (_fiber, _claim, _cost, _stamp, done) => done()

export class SharedLimiter implements Limiter<StoreUnavailable, SharedSettings> {
  readonly #reporter: Reporter
  readonly #client: StoreClient
  readonly #room: WaitingRoom
  readonly #admissions: Counter
  readonly #starts: Counter
  readonly #pacer: StartPacer = new StartPacer(
    (call, claim) => this.#countStart(call, claim),
    (fiber, claim) => this.adjust(fiber, claim, { isReset: true })
  )
  readonly #fallback: LocalLimiter
  readonly #share: FleetShare
  /** Each plan, scaled by each share that was needed. Shares have two digits, so there are few. */
  readonly #scaled = new WeakMap<Limits, Map<number, Limits>>()
  /** Every grant from one lease has the same answer. This is the latest. */
  #leased: { readonly reply: Reply; readonly answer: Effect.Effect<Decision> } | undefined

  constructor(settings: SharedSettings, member: Member, reporter: Reporter) {
    this.#reporter = reporter
    this.#client = member.client
    this.#share = new FleetShare(member, "rate", () => this.settings)
    this.#client.require("rate")
    this.#room = new WaitingRoom(reporter)
    this.#admissions = new Counter(settings, false, this.#client, reporter, this.#room)
    this.#starts = new Counter(startSettingsOf(settings), true, this.#client, reporter, this.#room)
    this.#fallback = new LocalLimiter(fallbackSettingsOf(settings), reporter, this.#room)
  }

  get settings(): SharedSettings {
    return this.#admissions.settings
  }

  state(): Details {
    return { queued: this.#room.size, storeAvailable: this.#client.isAvailable }
  }

  change(settings: SharedSettings): void {
    this.#admissions.change(settings)
    this.#starts.change(startSettingsOf(settings))
    this.#client.timeoutMillis = settings.storeTimeoutMillis
    this.#fallback.change(fallbackSettingsOf(settings))
  }

  take(fiber: AnyFiber, claim: Claim): Effect.Effect<Decision, StoreUnavailable> {
    this.#share.count(claim.key)
    const counter = this.#admissions
    const operations = counter.operationsFor(claim)
    const canFit = operations.stored.canEverFit(claim.cost)
    // A cost that can never fit only reads the allowance.
    const ask = { cost: canFit ? claim.cost : 0, patience: 0 }
    const now = toMicros(timeOf(fiber).now())
    const known = counter.recall(fiber, claim.key, operations, ask, now)
    if (known?.isGranted === true) return this.#grantFromLease(known)
    if (known !== undefined) return this.#answer(decisionOf(known, canFit ? waitMillisOf(known) : Infinity))
    return callback((resume) =>
      counter.ask(fiber, claim.key, operations, ask, now, (reply) =>
        resume(
          reply instanceof StoreFailure
            ? this.#takeWithoutStore(fiber, claim, reply)
            : this.#answer(decisionOf(reply, canFit ? waitMillisOf(reply) : Infinity))
        )
      )
    )
  }

  run<A, E, R>(
    next: (call: Call) => Effect.Effect<A, E, R>,
    call: Call,
    claim: Claim
  ): Effect.Effect<A, E | RateLimited | StoreUnavailable, R> {
    this.#share.count(claim.key)
    const proceed = (receipt: Receipt) => this.#pacer.run(next, call, claim, receipt)
    return Effect.withFiberRuntime<A, E | RateLimited | StoreUnavailable, R>((fiber) =>
      Effect.flatMap(
        this.#admissions.admit(fiber, call, claim),
        (outcome): Effect.Effect<A, E | RateLimited | StoreUnavailable, R> => {
          if (outcome instanceof Receipt) return proceed(outcome)
          if (this.settings.onStoreFailure === "reject") {
            return this.#reporter.refuse(call, StoreUnavailable, { reason: outcome.reason })
          }
          return Effect.flatMap(this.#admitWithoutStore(this.#fallback.admissions, call, claim), proceed)
        }
      )
    )
  }

  /** A reset or a block reaches the local fallback too, so that it holds here through an outage. */
  adjust(fiber: AnyFiber, claim: Claim, change: Change): Effect.Effect<void, StoreUnavailable> {
    const isRefund = change.isReset !== true && change.blockMicros === undefined
    return Effect.async((resume) => {
      if (isRefund && this.#pacer.isCounting) this.#starts.adjust(fiber, claim, change, () => {})
      this.#admissions.adjust(fiber, claim, change, (result) => {
        const hasFailed = result instanceof StoreFailure
        if (hasFailed && this.settings.onStoreFailure === "reject") return resume(this.#unavailable(result))
        if (isRefund && !hasFailed) return resume(Effect.void)
        resume(this.#fallback.adjust(fiber, this.#localClaim(claim), change))
      })
    })
  }

  /** A turn to start that passed during a pause is lost, and the call asks for another. */
  #countStart(call: Call, claim: Claim): Effect.Effect<Receipt, RateLimited> {
    return Effect.withFiberRuntime((fiber) =>
      Effect.flatMap(this.#starts.admit(fiber, call, claim), (outcome) => {
        if (outcome instanceof Receipt) return outcome.isLate ? this.#countStart(call, claim) : Exit.succeed(outcome)
        // The call has been admitted, so a failure of the store must not refuse it now.
        return this.#admitWithoutStore(this.#fallback.starts, call, claim)
      })
    )
  }

  #grantFromLease(reply: Reply): Effect.Effect<Decision> {
    if (this.#leased?.reply !== reply) this.#leased = { reply, answer: Exit.succeed(decisionOf(reply, 0)) }
    return this.#leased.answer
  }

  #answer(decision: Decision): Effect.Effect<Decision> {
    return Exit.succeed(counted(this.#reporter, decision))
  }

  #unavailable({ reason }: StoreFailure): Effect.Effect<never, StoreUnavailable> {
    return Exit.fail(localError(StoreUnavailable, { policy: this.#reporter.policy, reason }))
  }

  #takeWithoutStore(fiber: AnyFiber, claim: Claim, failure: StoreFailure): Effect.Effect<Decision, StoreUnavailable> {
    const limits = claim.plan ?? this.settings.limits
    const canFit = limits.canEverFit(claim.cost)
    switch (this.settings.onStoreFailure) {
      case "local":
        return this.#fallback.take(fiber, this.#localClaim(canFit ? claim : { ...claim, cost: NaN }))
      case "allow": {
        const untouched = { limits, usage: limits.create(0), now: 0, openAt: 0, isSpokenFor: false }
        return this.#answer(decisionOf(untouched, canFit ? 0 : Infinity))
      }
      case "reject":
        this.#reporter.announce({ _tag: "Refused", error: "StoreUnavailable" })
        return this.#unavailable(failure)
    }
  }

  #admitWithoutStore(fallback: Allowances, call: Call, claim: Claim): Effect.Effect<Receipt, RateLimited> {
    const entry =
      this.settings.onStoreFailure === "allow"
        ? new Receipt(claim.plan ?? this.settings.limits, claim, 0, undefined, UNCOUNTED)
        : fallback.admit(call, this.#localClaim(claim))
    return entry instanceof Receipt ? Exit.succeed(entry) : entry
  }

  /** A cost that fits the fleet's limit but not this instance's share takes the whole share. */
  #localClaim({ cost, key, plan }: Claim): Claim {
    const share = this.#share.of(key)
    const isUsual = plan === undefined && share === (this.settings.localShare ?? 1)
    const scaled = isUsual ? undefined : this.#scale(plan ?? this.settings.limits, share)
    return { key, plan: scaled, cost: (scaled ?? this.#fallback.settings.limits).clamp(cost) }
  }

  #scale(limits: Limits, share: number): Limits {
    const byShare = this.#scaled.get(limits) ?? new Map<number, Limits>()
    const scaled = byShare.get(share) ?? shareOf(limits, share, this.settings)
    this.#scaled.set(limits, byShare.set(share, scaled))
    return scaled
  }
}
