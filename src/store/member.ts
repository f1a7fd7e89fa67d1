/**
 * One stage as a member of its fleet: its name among the instances, and a way to the store that outlasts any call,
 * since leases are renewed and counts are sent while no call is looking.
 */
import * as Effect from "effect/Effect"
import type * as Exit from "effect/Exit"
import { frozenFiber } from "../compat/fiber.js"
import type { Call } from "../kernel/call.js"
import type { Reporter } from "../kernel/reporter.js"
import { StoreClient } from "./client.js"
import type { MemberSettings } from "./options.js"
import type { Kind, Operation, StoreKey } from "./operation.js"
import type { Done } from "./requestTimeouts.js"
import { Store } from "./service.js"
import { type AnyFiber, type Cancel, setIdleHostTimer, type Time, timeOf } from "../kernel/time.js"
import type { Signal } from "./pendingAnswer.js"

/** Two renewals in a row can be late or lost before a lease runs out. */
export const RENEWALS_A_LEASE = 3

const LONGEST_RELEASE_WAIT_MILLIS = 100

export class Member {
  /** Not from Effect's `Random`, which two processes may have seeded alike. It decides nothing. */
  readonly #id = crypto.randomUUID().slice(-17).replace("-", "")
  readonly client: StoreClient
  readonly #fiber: AnyFiber
  readonly #time: Time
  #names = 0

  constructor(client: StoreClient, fiber: AnyFiber) {
    this.client = client
    this.#fiber = fiber
    this.#time = timeOf(fiber)
  }

  get isStoreAvailable(): boolean {
    return this.client.isAvailable
  }

  canReach(key: StoreKey): boolean {
    return this.client.outageOf(key) === undefined
  }

  /** Throws if the store is known not to allow this kind of stage. */
  require(kind: Kind): void {
    this.client.require(kind)
  }

  get isStoreClosed(): boolean {
    return this.client.store.isClosed
  }

  configure(settings: MemberSettings): void {
    this.client.timeoutMillis = settings.storeTimeoutMillis
  }

  /** A name that no other holder of a lease has, in any process. */
  newName(): string {
    return this.#id + (this.#names++).toString(36)
  }

  /** Milliseconds on the clock that the stage was built with. */
  now(): number {
    return this.#time.now()
  }

  pausedMillisSince(at: number): number {
    return this.#time.pausedMillisSince(at)
  }

  /** `done` is called exactly once, within the store's timeout and perhaps before this returns. */
  send<Input, Output>(operation: Operation<Input, Output>, key: StoreKey, input: Input, done: Done<Output>): void {
    this.client.send(this.#fiber, operation, key, input, done)
  }

  sendAside<Input, Output>(operation: Operation<Input, Output>, key: StoreKey, input: Input, done: Done<Output>): void {
    this.client.sendAside(this.#fiber, operation, key, input, done)
  }

  setTimer(delayMillis: number, task: () => void): Cancel {
    return this.#time.setTimer(this.#fiber, delayMillis, task)
  }

  /** A timer for work that no call waits for. It lets the process exit. */
  setIdleTimer(delayMillis: number, task: () => void): Cancel {
    return this.#time.host === undefined ? this.setTimer(delayMillis, task) : setIdleHostTimer(delayMillis, task)
  }

  /** Waits for a signal, but no longer than a time. */
  awaitAtMost(millis: number, signal: Signal<unknown>): Effect.Effect<void> {
    return Effect.async((resume) => {
      if (signal.value !== undefined) return resume(Effect.void)
      const cancel = this.setTimer(millis, () => resume(Effect.void))
      signal.listen(() => {
        cancel()
        resume(Effect.void)
      })
    })
  }

  /**
   * Keeps a call's result back until the store has heard that its lease is free, since the caller may turn to another
   * instance next, or close the store. The wait is short, and ends at the call's deadline.
   */
  awaitRelease<A, E>(call: Call, exit: Exit.Exit<A, E>, heard: Signal<unknown> | undefined): Effect.Effect<A, E> {
    if (heard === undefined || heard.value !== undefined) return exit
    const millis = Math.min(call.remainingMillis(), LONGEST_RELEASE_WAIT_MILLIS)
    return millis > 0 ? Effect.zipRight(this.awaitAtMost(millis, heard), exit) : exit
  }
}

export const makeMember = (reporter: Reporter, settings: MemberSettings): Effect.Effect<Member, never, Store> =>
  Effect.zipWith(
    Store,
    frozenFiber,
    (store, fiber) => new Member(new StoreClient(store, reporter, settings.storeTimeoutMillis), fiber)
  )
