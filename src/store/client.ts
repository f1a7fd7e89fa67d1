/**
 * One stage's use of the store. Every operation ends within the timeout. After a server has failed, operations on its
 * keys fail at once and it is sent one probe at a time, so an outage costs callers one timeout and leaves no backlog.
 */
import type { Reporter } from "../kernel/reporter.js"
import { type AnyFiber, timeOf } from "../kernel/time.js"
import { type Kind, type Operation, probe, StoreFailure, type StoreKey, UnusableStore } from "./operation.js"
import { CLOSED, type Service } from "./service.js"
import { type Done, PendingRequest, RequestTimeouts } from "./requestTimeouts.js"

const FIRST_PROBE_MILLIS = 10
const LONGEST_PROBE_GAP_MILLIS = 250
/** After this long without a good answer, the connection is taken for dead. */
const RECONNECT_AFTER_MILLIS = 3000
/** A misconfiguration is logged again this often, for as long as it lasts. */
const REMINDER_MILLIS = 60_000

export class StoreClient {
  readonly #reporter: Reporter
  readonly #timeouts: RequestTimeouts
  /** The servers whose operations fail at once. A store that is not a cluster has one, named `undefined`. */
  readonly #outages = new Map<string | undefined, StoreFailure>()
  #hasFailed = false
  #hasLoggedBadKey = false
  #remindAt = -Infinity

  constructor(
    readonly store: Service,
    reporter: Reporter,
    /** A reload may change it. */
    public timeoutMillis: number
  ) {
    this.#reporter = reporter
    this.#timeouts = new RequestTimeouts(store.timeouts)
  }

  /** Throws if the store is known not to allow this kind of stage. */
  require(kind: Kind): void {
    const failure = this.store.forbidden.get(kind)
    if (failure !== undefined) throw new UnusableStore(failure)
  }

  get isEmbedded(): boolean {
    return this.store.backend.isEmbedded === true
  }

  get hasUnixClock(): boolean {
    return this.store.backend.hasUnixClock === true
  }

  /** `false` while the operations on any key fail at once. */
  get isAvailable(): boolean {
    return this.#outages.size === 0 && !this.store.isClosed
  }

  /** Why operations on a key fail at once, if they do. */
  outageOf(key: StoreKey): StoreFailure | undefined {
    if (this.store.isClosed) return CLOSED
    return this.#outages.size === 0 ? undefined : this.#outages.get(this.store.backend.nodeOf?.(key))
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
      else if (this.#outages.size === 0 && (this.#hasFailed || this.store.isFailing)) this.#recovered()
      done?.(result)
    }
    this.sendAside(fiber, operation, key, input, finish)
  }

  /** Like `send`, for an operation that no call depends on. Its failure is not reported, and begins no outage. */
  sendAside<Input, Output>(
    fiber: AnyFiber,
    operation: Operation<Input, Output>,
    key: StoreKey,
    input: Input,
    done: Done<Output>
  ): void {
    const outage = this.outageOf(key)
    if (outage !== undefined) return done(outage)
    this.#execute(new PendingRequest(fiber, operation, key, input, this.timeoutMillis, done), this.#timeouts)
  }

  #execute<Input, Output>(request: PendingRequest<Input, Output>, timeouts: RequestTimeouts): void {
    this.store.backend.execute(request)
    if (!request.isSettled) timeouts.add(request as PendingRequest)
  }

  #failed(fiber: AnyFiber, key: StoreKey, failure: StoreFailure): void {
    const { extent, misconfiguration, reason } = failure
    this.#reporter.announce({ _tag: "StoreFailed", reason })
    if (this.outageOf(key) !== undefined) return
    if (extent === "key") {
      if (!this.#hasLoggedBadKey) this.#reporter.log("warning", `a key in the shared store is unusable (${reason})`)
      this.#hasLoggedBadKey = true
      return
    }
    this.#hasFailed = true
    // Other commands may succeed beside one that is denied, and the log would then alternate between lost and back.
    if (misconfiguration !== undefined) this.#logMisconfiguration(fiber, failure)
    else if (!this.store.isFailing) {
      this.#reporter.log("warning", `the shared store is unavailable (${reason})`)
      this.store.isFailing = true
    }
    this.#beginOutage(fiber, key, failure)
  }

  #logMisconfiguration(fiber: AnyFiber, failure: StoreFailure): void {
    const now = timeOf(fiber).now()
    if (failure.misconfiguration === undefined || now < this.#remindAt) return
    this.#remindAt = now + REMINDER_MILLIS
    this.#reporter.log("error", new UnusableStore(failure).message)
  }

  /** An outage is over when real work succeeds, so a store that only passes probes is not logged again and again. */
  #recovered(): void {
    if (this.#hasFailed) this.#reporter.announce({ _tag: "StoreRecovered" })
    this.#hasFailed = false
    if (!this.store.isFailing || this.store.outages.size > 0) return
    this.store.isFailing = false
    this.#reporter.log("info", "the shared store is back")
  }

  /** Probes the key that failed, until its server answers within the timeout or the key has moved to another. */
  #beginOutage(fiber: AnyFiber, key: StoreKey, failure: StoreFailure): void {
    const { backend, outages } = this.store
    const node = backend.nodeOf?.(key)
    const time = timeOf(fiber)
    const timeouts = new RequestTimeouts(this.store.timeouts)
    const outage = { stop: (): void => {} }
    let connectedAt = time.now()
    const probeAfter = (gapMillis: number): void => {
      outage.stop = time.setTimer(fiber, gapMillis, () => {
        // A probe is awaited past the timeout, or more and more of them would queue behind a frozen server.
        const patienceMillis = Math.max(this.timeoutMillis, RECONNECT_AFTER_MILLIS)
        const sentAt = time.now()
        const done = (result: StoreFailure | undefined) => judge(result, sentAt, gapMillis)
        this.#execute(new PendingRequest(fiber, probe, key, undefined, patienceMillis, done), timeouts)
      })
    }
    const runningMillisSince = (at: number) => time.now() - at - time.pausedMillisSince(at)
    const judge = (failed: StoreFailure | undefined, sentAt: number, gapMillis: number): void => {
      if (this.store.isClosed) return
      const isWell = failed === undefined && runningMillisSince(sentAt) <= this.timeoutMillis
      if (isWell || backend.nodeOf?.(key) !== node) {
        this.#outages.delete(node)
        outages.delete(outage)
        return
      }
      if (failed !== undefined) this.#logMisconfiguration(fiber, failed)
      const seemsDead = failed !== undefined && runningMillisSince(connectedAt) >= RECONNECT_AFTER_MILLIS
      if (seemsDead) backend.reconnect?.()
      if (seemsDead || failed === undefined) connectedAt = time.now()
      probeAfter(failed === undefined ? FIRST_PROBE_MILLIS : Math.min(2 * gapMillis, LONGEST_PROBE_GAP_MILLIS))
    }
    this.#outages.set(node, failure)
    outages.add(outage)
    probeAfter(FIRST_PROBE_MILLIS)
  }
}
