/**
 * Takes calls through a concurrency limit whose permits are in a store. A call asks the store, and then goes through
 * the local semaphore: to be counted if it has a lease, and otherwise to wait or be refused.
 */
import * as Effect from "effect/Effect"
import type * as Exit from "effect/Exit"
import { Permits, type PermitSettings } from "./permits.js"
import type { Call } from "../../kernel/call.js"
import { Overloaded, StoreUnavailable } from "../../kernel/errors.js"
import { withExit } from "../../kernel/chain.js"
import type { Reporter } from "../../kernel/reporter.js"
import type { Time } from "../../kernel/time.js"
import { FleetShare } from "../../store/fleetShare.js"
import type { Member } from "../../store/member.js"
import { type LeaseOwner, type LeaseSettings, KeyLease } from "./keyLease.js"

type Next<A, E, R> = (call: Call) => Effect.Effect<A, E, R>

export class SharedPermits implements LeaseOwner {
  readonly local: Permits
  readonly share: FleetShare
  readonly #reporter: Reporter
  /** The keys in use, at most `maxKeys`. */
  readonly #byKey = new Map<string, KeyLease>()
  readonly #keyless: KeyLease
  #time: Time | undefined

  constructor(
    readonly member: Member,
    public settings: LeaseSettings,
    reporter: Reporter
  ) {
    member.require("concurrency")
    this.share = new FleetShare(member, "concurrency", () => this.settings)
    this.#reporter = reporter
    this.#keyless = new KeyLease(this, undefined)
    this.local = new Permits(reporter, this.#localSettings())
  }

  configure(settings: LeaseSettings): void {
    this.settings = settings
    this.member.configure(settings)
    this.local.configure(this.#localSettings())
  }

  queueNow(): number {
    return this.#time?.now() ?? 0
  }

  drain(key: string | undefined): void {
    this.local.drain(key)
  }

  forget(key: string | undefined, lease: KeyLease): void {
    if (key !== undefined && this.#byKey.get(key) === lease) this.#byKey.delete(key)
  }

  /** The `run` of a cooperative stage. */
  run<A, E, R>(next: Next<A, E, R>, call: Call): Effect.Effect<A, E | Overloaded | StoreUnavailable, R> {
    const { maxKeys, perKey } = this.settings
    const key = perKey ? call.key : undefined
    this.#time = call.state.time
    if (key !== undefined && this.#byKey.size >= maxKeys && !this.#byKey.has(key)) {
      return this.#reporter.refuse(call, Overloaded, { reason: "keys" })
    }
    this.share.count(key)
    const lease = this.#leaseOf(key)
    const claim = lease.claim(call.permits)
    if (claim === undefined) return this.#enter(lease, next, call, false)
    const enter = () => {
      // During the round trip a reload can change `perKey`, and a pause can outlast the grant.
      if (this.settings.perKey !== perKey || lease.mayHaveExpiredSince(claim.askedAt))
        return Effect.suspend(() => this.run(next, call))
      return this.#enter(lease, next, call, claim.isGranted.value === true)
    }
    if (claim.isGranted.value !== undefined) return lease.close(claim, enter)
    return withExit(call.wait(claim.isGranted.await()), (exit) =>
      lease.close(claim, exit._tag === "Success" ? enter : () => exit as Exit.Exit<never>)
    )
  }

  #enter<A, E, R>(
    lease: KeyLease,
    next: Next<A, E, R>,
    call: Call,
    hasLease: boolean
  ): Effect.Effect<A, E | Overloaded | StoreUnavailable, R> {
    let hasRun = false
    const proceed: Next<A, E | StoreUnavailable, R> = () => {
      const { failure } = lease
      if (failure !== undefined && !hasLease && call.permits > 0 && this.settings.onStoreFailure === "reject") {
        return this.#reporter.refuse(call, StoreUnavailable, { reason: failure.reason })
      }
      hasRun = true
      return next(call)
    }
    return withExit(this.local.run(proceed, call, hasLease), (exit) =>
      hasRun ? this.member.awaitRelease(call, exit, lease.pendingAnswer) : exit
    )
  }

  #leaseOf(key: string | undefined): KeyLease {
    if (key === undefined) return this.#keyless
    let lease = this.#byKey.get(key)
    if (lease === undefined) this.#byKey.set(key, (lease = new KeyLease(this, key)))
    return lease
  }

  #localSettings(): PermitSettings {
    return { perKey: this.settings.perKey, maxKeys: Infinity, limitOf: (key) => this.#leaseOf(key) }
  }
}
