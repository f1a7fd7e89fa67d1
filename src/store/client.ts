/**
 * One stage's use of the store. Every operation ends within the timeout. After a failure, operations fail at once and
 * nothing is sent but one probe at a time, so an outage costs callers one timeout in all and leaves no backlog.
 */
import type * as Duration from "effect/Duration"
import type { Check } from "../kernel/options.js"
import type { Reporter } from "../kernel/reporter.js"
import { type AnyFiber, timeOf } from "../kernel/time.js"
import { type Operation, probe, StoreFailure, type StoreKey } from "./operation.js"
import { CLOSED, type Service } from "./service.js"
import { type Done, Pending, Watchdog } from "./requestTimeouts.js"

/** What every `shared` stage takes. */
export interface StoreOptions {
  /** Stages of one kind share their state if they have the same name and store. Any text but the empty one. */
  readonly name: string
  /** The longest wait for the store. Above 0. Default: 100 ms. */
  readonly storeTimeout?: Duration.DurationInput | undefined
}

export interface StoreSettings {
  readonly name: string
  readonly storeTimeoutMillis: number
}

export const storeSettingsOf = (check: Check, { name, storeTimeout }: StoreOptions): StoreSettings => ({
  name: typeof name === "string" && name !== "" ? name : check.refuse("name", name, "a string that is not empty"),
  storeTimeoutMillis: check.millis("storeTimeout", storeTimeout ?? 100, { above: 0 })
})

const FIRST_PROBE_MILLIS = 10
const LONGEST_PROBE_GAP_MILLIS = 250
/** After this long without a good answer, the connection is taken for dead. */
const RECONNECT_AFTER_MILLIS = 3000

export class StoreClient {
  readonly #store: Service
  readonly #reporter: Reporter
  readonly #watchdog: Watchdog
  /** Set while operations fail at once. */
  #outage: StoreFailure | undefined
  #hasFailed = false
  #hasLoggedBadKey = false

  constructor(
    store: Service,
    reporter: Reporter,
    /** A reload may change it. */
    public timeoutMillis: number
  ) {
    this.#store = store
    this.#reporter = reporter
    this.#watchdog = new Watchdog(store.watchdogs)
  }

  /** `false` while operations fail at once. */
  get isAvailable(): boolean {
    return this.#outage === undefined && !this.#store.isClosed
  }

  /** Starts an operation. `done` is called exactly once, perhaps before this returns. `fiber` lends its clock. */
  send<Input, Output>(
    fiber: AnyFiber,
    operation: Operation<Input, Output>,
    key: StoreKey,
    input: Input,
    done?: Done<Output>
  ): void {
    const finish: Done<Output> = (result) => {
      if (result instanceof StoreFailure) this.#failed(fiber, key, result)
      else if (this.#outage === undefined && (this.#hasFailed || this.#store.isFailing)) this.#recovered()
      done?.(result)
    }
    const known = this.#store.isClosed ? CLOSED : this.#outage
    if (known !== undefined) return finish(known)
    this.#execute(new Pending(fiber, operation, key, input, this.timeoutMillis, finish), this.#watchdog)
  }

  #execute<Input, Output>(request: Pending<Input, Output>, watchdog: Watchdog): void {
    this.#store.backend.execute(request)
    if (!request.isSettled) watchdog.watch(request as Pending)
  }

  #failed(fiber: AnyFiber, key: StoreKey, failure: StoreFailure): void {
    const { isOutage, reason } = failure
    this.#reporter.announce({ _tag: "StoreFailed", reason })
    if (this.#outage !== undefined || this.#store.isClosed) return
    if (!isOutage) {
      if (!this.#hasLoggedBadKey) this.#reporter.log("warning", `a key in the shared store is unusable (${reason})`)
      this.#hasLoggedBadKey = true
      return
    }
    this.#outage = failure
    this.#hasFailed = true
    if (!this.#store.isFailing) this.#reporter.log("warning", `the shared store is unavailable (${reason})`)
    this.#store.isFailing = true
    this.#probeUntilWell(fiber, key)
  }

  /** An outage is over when real work succeeds, so a store that only passes probes is not logged again and again. */
  #recovered(): void {
    if (this.#hasFailed) this.#reporter.announce({ _tag: "StoreRecovered" })
    this.#hasFailed = false
    if (!this.#store.isFailing || this.#store.outages.size > 0) return
    this.#store.isFailing = false
    this.#reporter.log("info", "the shared store is back")
  }

  /** Probes go to the key that failed, since on a cluster only its node may be down. */
  #probeUntilWell(fiber: AnyFiber, key: StoreKey): void {
    const { backend, outages } = this.#store
    const time = timeOf(fiber)
    const watchdog = new Watchdog(this.#store.watchdogs)
    const outage = { stop: (): void => {} }
    let connectedAt = time.now()
    const probeAfter = (gapMillis: number): void => {
      outage.stop = time.setTimer(fiber, gapMillis, () => {
        // A probe is awaited past the timeout, or more and more of them would queue behind a frozen server.
        const patienceMillis = Math.max(this.timeoutMillis, RECONNECT_AFTER_MILLIS)
        const sentAt = time.now()
        const done = (result: unknown) => judge(result instanceof StoreFailure, sentAt, gapMillis)
        this.#execute(new Pending(fiber, probe, key, undefined, patienceMillis, done), watchdog)
      })
    }
    const judge = (hasFailed: boolean, sentAt: number, gapMillis: number): void => {
      if (this.#store.isClosed) return
      const now = time.now()
      if (!hasFailed && now - sentAt <= this.timeoutMillis) {
        this.#outage = undefined
        outages.delete(outage)
        return
      }
      const seemsDead = hasFailed && now - connectedAt >= RECONNECT_AFTER_MILLIS
      if (seemsDead) backend.reconnect?.()
      if (seemsDead || !hasFailed) connectedAt = now
      probeAfter(hasFailed ? Math.min(2 * gapMillis, LONGEST_PROBE_GAP_MILLIS) : FIRST_PROBE_MILLIS)
    }
    outages.add(outage)
    probeAfter(FIRST_PROBE_MILLIS)
  }
}
