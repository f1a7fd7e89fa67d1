/**
 * Fails the requests that a store does not answer in time. They time out in the order in which they were made, so one
 * timer serves them all, and a steady flow of quick answers sets it only once in each timeout.
 */
import { LinkedList, type Node } from "../lib/linkedList.js"
import { type AnyFiber, type Cancel, timeOf } from "../kernel/time.js"
import { type Operation, type Request, StoreFailure, type StoreKey } from "./operation.js"

export type Done<Output> = (result: Output | StoreFailure) => void

export class Pending<Input = unknown, Output = unknown> implements Request<Input, Output> {
  readonly now: number
  isSettled = false
  watchdog: Watchdog | undefined
  place: Node<Pending> | undefined

  constructor(
    readonly fiber: AnyFiber,
    readonly operation: Operation<Input, Output>,
    readonly key: StoreKey,
    readonly input: Input,
    readonly timeoutMillis: number,
    private readonly done: Done<Output>
  ) {
    this.now = timeOf(fiber).now()
  }

  get millisLeft(): number {
    return this.now + this.timeoutMillis - timeOf(this.fiber).now()
  }

  settle(result: Output | StoreFailure): void {
    if (this.isSettled) return
    this.isSettled = true
    this.watchdog?.release(this.place!)
    this.done(result)
  }
}

export class Watchdog {
  readonly #pending = new LinkedList<Pending>()
  readonly #armed: Set<Watchdog>
  #cancel: Cancel | undefined

  /** It is in `armed` while its timer runs, so that the store can stop it on closing. */
  constructor(armed: Set<Watchdog>) {
    this.#armed = armed
  }

  watch(request: Pending): void {
    request.watchdog = this
    request.place = this.#pending.push(request)
    if (this.#cancel === undefined) this.#arm()
  }

  release(place: Node<Pending>): void {
    this.#pending.remove(place)
  }

  /** Fails all that is pending. */
  stop(failure: StoreFailure): void {
    while (this.#pending.first !== undefined) this.#pending.first.value.settle(failure)
    this.#cancel?.()
    this.#arm()
  }

  /** After a pause of this process, timers run before sockets are read. A last, short timer lets waiting answers in. */
  #arm(): void {
    const first = this.#pending.first?.value
    if (first === undefined) {
      this.#cancel = undefined
      this.#armed.delete(this)
      return
    }
    const { fiber, millisLeft } = first
    const isLast = millisLeft <= 1
    this.#armed.add(this)
    this.#cancel = timeOf(fiber).setTimer(fiber, isLast ? 1 : Math.ceil(millisLeft) - 1, () => {
      if (isLast) this.#expire()
      this.#arm()
    })
  }

  #expire(): void {
    for (
      let first = this.#pending.first;
      first !== undefined && first.value.millisLeft <= 0;
      first = this.#pending.first
    ) {
      first.value.settle(new StoreFailure(`no answer within ${first.value.timeoutMillis} ms`))
    }
  }
}
