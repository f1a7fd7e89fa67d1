/**
 * Calls of one key and cost that wait in this process for turns reserved in the store. Any of them can use any of the
 * turns, so the most important takes the first. When one leaves, those behind it move up and the last turn is given
 * back: the one that the store can undo.
 */
import { type AnyFiber, type Cancel, timeOf } from "../../../kernel/time.js"
import { LinkedList } from "../../../lib/linkedList.js"
import { type Outcome, Waiter, WaitQueue } from "../../../lib/waitQueue.js"
import type { StoreFailure } from "../../../store/operation.js"
import type { Cost } from "../algorithms/cost.js"
import type { Claim } from "../decision.js"
import { CATCH_UP_MICROS, ROUNDING_MICROS, sleepMillisUntil, toMicros } from "../micros.js"
import type { Reversal } from "./operations.js"
import type { Reply } from "./replies.js"

export interface Slot {
  /** On this process's clock. The reply has it on the store's, where the order of turns is exact. */
  readonly turn: number
  readonly reply: Reply
  readonly reversal: Reversal
  readonly cost: Cost
  /** Later reservations have greater ones. */
  readonly serial: number
}

export class LaneWaiter extends Waiter {
  /** Set if its turn passed during a pause of this process. Others' did too, and they must not all start at once. */
  isLate = false
  /** `undefined` while its turn is being booked anew. */
  lane: Lane | undefined

  constructor(
    readonly claim: Claim,
    rank: number,
    /** The last turn that it would accept, on this process's clock. */
    readonly latest: number,
    /** The store's latest reply for this call: the turn that it got or missed, or the store's failure. */
    public answer: Reply | StoreFailure,
    turnKey: string | undefined
  ) {
    super(rank, Infinity, turnKey)
  }

  /** Turns are timed from the arrival of an answer, so another call's may seem a little later than it is. */
  accepts({ reply, turn }: Slot): boolean {
    return reply === this.answer || turn <= this.latest + CATCH_UP_MICROS
  }
}

interface Owner {
  end(waiter: LaneWaiter, outcome: Outcome): void
  giveBack(slot: Slot): void
  onEmpty(): void
}

export class Lane {
  readonly #waiters = new WaitQueue<LaneWaiter>()
  readonly #slots = new LinkedList<Slot>()
  #cancel: Cancel | undefined

  constructor(
    private readonly fiber: AnyFiber,
    private readonly owner: Owner
  ) {}

  get nextTurn(): number {
    return this.#slots.first!.value.turn
  }

  accepts({ reply }: Slot): boolean {
    return reply.turn >= this.#slots.last!.value.reply.turn
  }

  join(waiter: LaneWaiter, slot: Slot): void {
    waiter.lane = this
    this.#waiters.offer(waiter)
    this.#slots.push(slot)
    if (this.#slots.size === 1) this.#serve()
    else if (!this.#waiters.last()!.accepts(slot)) this.dropLast()
  }

  /** Whether another key has at least two more waiters here than the newcomer's, at the same priority. */
  owesTurnTo(newcomer: Waiter): boolean {
    return this.#waiters.last()!.rank === newcomer.rank && this.#waiters.leadOver(newcomer) > 1
  }

  /** Refuses the waiter that would be served last, and keeps its turn for a newcomer. */
  replaceLast(newcomer: LaneWaiter): void {
    const last = this.#waiters.last()!
    last.answer = this.#slots.last!.value.reply
    newcomer.lane = this
    this.#waiters.offer(newcomer)
    this.#remove(last)
    this.owner.end(last, "displaced")
  }

  /** Refuses the waiter that would be served last. */
  dropLast(): void {
    const waiter = this.#waiters.last()!
    waiter.answer = this.#slots.last!.value.reply
    this.leave(waiter, "displaced")
  }

  leave(waiter: LaneWaiter, outcome: Outcome): void {
    const slot = this.#slots.remove(this.#slots.last!)
    this.#remove(waiter)
    this.owner.giveBack(slot)
    this.owner.end(waiter, outcome)
  }

  /** Lets go of its waiters without ending their waits, and returns their turns. */
  dissolve(): ReadonlyArray<Slot> {
    const slots: Array<Slot> = []
    while (this.#slots.first !== undefined) {
      slots.push(this.#slots.remove(this.#slots.first))
      this.#remove(this.#waiters.next()!)
    }
    return slots
  }

  #remove(waiter: LaneWaiter, usesTurn = false): void {
    this.#waiters.remove(waiter, usesTurn)
    waiter.lane = undefined
    if (this.#slots.size > 0) return
    this.#cancel?.()
    this.owner.onEmpty()
  }

  #serve(): void {
    const time = timeOf(this.fiber)
    const now = toMicros(time.now())
    for (let first = this.#slots.first; first !== undefined; first = this.#slots.first) {
      const slot = first.value
      if (slot.turn > now + ROUNDING_MICROS) {
        this.#cancel = time.setTimer(this.fiber, sleepMillisUntil(slot.turn, now), () => this.#serve())
        return
      }
      const waiter = this.#waiters.next()!
      const accepts = waiter.accepts(slot)
      waiter.answer = slot.reply
      if (!accepts) this.leave(waiter, "max-wait")
      else {
        waiter.isLate = now - slot.turn > CATCH_UP_MICROS
        this.#slots.remove(first)
        this.#remove(waiter, true)
        this.owner.end(waiter, "admitted")
      }
    }
  }
}
