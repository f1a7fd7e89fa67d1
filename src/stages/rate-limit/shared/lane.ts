/**
 * Calls of one key and cost that wait in this process for turns reserved in the store. Any of them can use any of the
 * turns, so when one leaves, those behind it move up and the last turn is given back: the one that the store can undo.
 */
import { type AnyFiber, type Cancel, timeOf } from "../../../kernel/time.js"
import { LinkedList } from "../../../lib/linkedList.js"
import { Waiter, WaitQueue } from "../../../lib/waitQueue.js"
import { sleepMillisUntil, toMicros } from "../decision.js"
import { CATCH_UP_MICROS, ROUNDING_MICROS } from "../line.js"

export interface Slot {
  /** On this process's clock. */
  readonly turn: number
  /** On the store's clock, where the order of turns does not depend on how long each answer took. */
  readonly storeTurn: number
  readonly giveBack: () => void
}

export class LaneWaiter extends Waiter {
  /** Set if its turn passed during a pause of this process. Others' did too, and they must not all start at once. */
  isLate = false
}

export class Lane {
  readonly #waiters = new WaitQueue<LaneWaiter>()
  readonly #slots = new LinkedList<Slot>()
  #cancel: Cancel | undefined

  constructor(
    private readonly cost: number,
    private readonly fiber: AnyFiber,
    private readonly onEmpty: () => void
  ) {}

  accepts(cost: number, storeTurn: number): boolean {
    return cost === this.cost && storeTurn >= this.#slots.last!.value.storeTurn
  }

  join(waiter: LaneWaiter, slot: Slot): void {
    this.#waiters.offer(waiter)
    this.#slots.push(slot)
    if (this.#slots.size === 1) this.#serve()
  }

  leave(waiter: LaneWaiter): void {
    this.#waiters.end(waiter, "left")
    this.#slots.remove(this.#slots.last!).giveBack()
    if (this.#slots.size > 0) return
    this.#cancel?.()
    this.onEmpty()
  }

  #serve(): void {
    const time = timeOf(this.fiber)
    const now = toMicros(time.now())
    for (let slot = this.#slots.first; slot !== undefined; slot = this.#slots.first) {
      const { turn } = slot.value
      if (turn > now + ROUNDING_MICROS) {
        this.#cancel = time.setTimer(this.fiber, sleepMillisUntil(turn, now), () => this.#serve())
        return
      }
      this.#slots.remove(slot)
      const waiter = this.#waiters.next()!
      waiter.isLate = now - turn > CATCH_UP_MICROS
      this.#waiters.end(waiter, "admitted")
    }
    this.onEmpty()
  }
}
