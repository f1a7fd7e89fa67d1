/**
 * Fails the requests that a store does not answer in time. They time out in the order in which they were made, so one
 * timer serves them all, and a steady flow of quick answers sets it only once in each timeout.
 */
import { IntrusiveList } from "../lib/linkedList.js"
import { type AnyFiber, type Cancel, type Time, timeOf } from "../kernel/time.js"
import { type Operation, type Request, StoreFailure, type StoreKey } from "./operation.js"

export type Done<Output> = (result: Output | StoreFailure) => void

/** A timeout that a pause of this process used up begins again. The bound is for a process that pauses all the time. */
const MAX_RESTARTS = 3
/** A timer that is this late shows a pause too short for the clock to record. */
const LATE_MILLIS = 10

export class PendingRequest<Input = unknown, Output = unknown> implements Request<Input, Output> {
  readonly time: Time
  /** When its timeout began. */
  now: number
  restarts = 0
  isSettled = false
  list: IntrusiveList<PendingRequest> | undefined
  ahead: PendingRequest | undefined
  behind: PendingRequest | undefined

  constructor(
    readonly fiber: AnyFiber,
    readonly operation: Operation<Input, Output>,
    readonly key: StoreKey,
    readonly input: Input,
    readonly timeoutMillis: number,
    private readonly done: Done<Output>
  ) {
    this.time = timeOf(fiber)
    this.now = this.time.now()
  }

  millisLeft(): number {
    return this.now + this.timeoutMillis - this.time.now()
  }

  settle(result: Output | StoreFailure): void {
    if (this.isSettled) return
    this.isSettled = true
    this.list?.unlink(this as PendingRequest)
    this.done(result)
  }
}

export class RequestTimeouts {
  readonly #pending = new IntrusiveList<PendingRequest>()
  readonly #running: Set<RequestTimeouts>
  #cancel: Cancel | undefined

  /** It is in `running` while its timer is set, so that the store can stop it on closing. */
  constructor(running: Set<RequestTimeouts>) {
    this.#running = running
  }

  add(request: PendingRequest): void {
    request.list = this.#pending
    this.#pending.append(request)
    if (this.#cancel === undefined) this.#setTimer()
  }

  /** Fails all that is pending. */
  stop(failure: StoreFailure): void {
    while (this.#pending.first !== undefined) this.#pending.first.settle(failure)
    this.#cancel?.()
    this.#setTimer()
  }

  #setTimer(): void {
    const first = this.#pending.first
    if (first === undefined) {
      this.#cancel = undefined
      this.#running.delete(this)
      return
    }
    const { fiber, time } = first
    const delayMillis = Math.max(1, Math.ceil(first.millisLeft()))
    const dueAt = time.now() + delayMillis
    this.#running.add(this)
    this.#cancel = time.setTimer(fiber, delayMillis, () => {
      this.#expire(time.host !== undefined && time.now() - dueAt > LATE_MILLIS)
      this.#setTimer()
    })
  }

  #expire(isLate: boolean): void {
    for (let request = this.#pending.first; request !== undefined; request = this.#pending.first) {
      if (request.millisLeft() > 0) return
      if ((isLate || request.time.pausedMillisSince(request.now) > 0) && request.restarts++ < MAX_RESTARTS) {
        request.now = request.time.now()
        this.#pending.unlink(request)
        this.add(request)
      } else request.settle(new StoreFailure(`no answer within ${request.timeoutMillis} ms`))
    }
  }
}
