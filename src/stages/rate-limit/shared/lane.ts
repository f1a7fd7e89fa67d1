/**
 * Calls of one key and cost that wait in this process for turns reserved in the store. Any of them can use any of the
 * turns, so when one leaves, those behind it move up and the last turn is given back: the one that the store can undo.
 */
import * as Effect from "effect/Effect"
import { LinkedList } from "../../../lib/linkedList.js"
import { ROUNDING_MICROS } from "../line.js"
import { type AnyFiber, type Cancel, timeOf } from "../../../kernel/time.js"
import { sleepMillisUntil, toMicros } from "../decision.js"
import type { Sleeper } from "../waiting.js"

export interface Slot {
  /** On this process's clock. */
  readonly turn: number
  /** On the store's clock, where the order of turns does not depend on how long each answer took. */
  readonly storeTurn: number
  readonly giveBack: () => void
}

export class Lane {
  readonly #sleepers = new LinkedList<Sleeper>()
  readonly #slots = new LinkedList<Slot>()
  readonly #fiber: AnyFiber
  readonly #onEmpty: () => void
  #cancel: Cancel | undefined

  constructor(fiber: AnyFiber, onEmpty: () => void) {
    this.#fiber = fiber
    this.#onEmpty = onEmpty
  }

  accepts(cost: number, storeTurn: number): boolean {
    return cost === this.#sleepers.last?.value.cost && storeTurn >= this.#slots.last!.value.storeTurn
  }

  /** Returns the way to leave. */
  join(sleeper: Sleeper, slot: Slot): () => void {
    const place = this.#sleepers.push(sleeper)
    this.#slots.push(slot)
    if (this.#slots.size === 1) this.#serve()
    return () => {
      this.#sleepers.remove(place)
      this.#slots.remove(this.#slots.last!).giveBack()
      if (this.#slots.size > 0) return
      this.#cancel?.()
      this.#onEmpty()
    }
  }

  #serve(): void {
    const time = timeOf(this.#fiber)
    const now = toMicros(time.now())
    for (let slot = this.#slots.first; slot !== undefined; slot = this.#slots.first) {
      if (slot.value.turn > now + ROUNDING_MICROS) {
        this.#cancel = time.setTimer(this.#fiber, sleepMillisUntil(slot.value.turn, now), () => this.#serve())
        return
      }
      this.#slots.remove(slot)
      this.#sleepers.remove(this.#sleepers.first!).wake(Effect.void)
    }
    this.#onEmpty()
  }
}
