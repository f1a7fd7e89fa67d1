/**
 * Turns whose callers have left, and that the store could not take back because another instance had reserved a later
 * one. They go to this instance's next callers. Otherwise each new call would reserve further ahead, leave before its
 * turn too, and in the end none would be admitted.
 */
import { type Cost, covers } from "../algorithms/cost.js"
import type { Slot } from "./lane.js"

/** How many turns are looked at for one that covers a cost. */
const MOST_SEARCHED = 64

/** How many more a limiter may keep, over all its keys. */
export interface SpareRoom {
  left: number
}

export class SpareTurns {
  /** The latest first. */
  readonly #slots: Array<Slot> = []

  constructor(private readonly room: SpareRoom) {}

  get size(): number {
    return this.#slots.length
  }

  /** `slots` are latest first too. */
  add(slots: ReadonlyArray<Slot>): void {
    const kept = slots.slice(0, Math.max(0, this.room.left))
    this.room.left -= kept.length
    for (const slot of kept) this.#slots.splice(this.#countFrom(slot.turn), 0, slot)
  }

  has(cost: Cost, now: number, latest: number): boolean {
    return this.#indexOf(cost, now, latest) >= 0
  }

  take(cost: Cost, now: number, latest: number): Slot | undefined {
    const index = this.#indexOf(cost, now, latest)
    return index < 0 ? undefined : this.#remove(index, 1)[0]
  }

  takeLatest(count: number): ReadonlyArray<Slot> {
    return this.#remove(0, count)
  }

  dropBefore(now: number): void {
    this.#remove(this.#countFrom(now), Infinity)
  }

  /** Finds the earliest turn from `now` until `latest` that covers a cost, or gives -1. */
  #indexOf(cost: Cost, now: number, latest: number): number {
    this.dropBefore(now)
    const from = Math.max(0, this.size - MOST_SEARCHED)
    const index = this.#slots.slice(from).findLastIndex((slot) => slot.turn <= latest && covers(slot.cost, cost))
    return index < 0 ? -1 : from + index
  }

  /** How many turns are no earlier than an instant. */
  #countFrom(at: number): number {
    let [low, high] = [0, this.size]
    while (low < high) {
      const middle = (low + high) >> 1
      if (this.#slots[middle]!.turn >= at) low = middle + 1
      else high = middle
    }
    return low
  }

  #remove(from: number, count: number): ReadonlyArray<Slot> {
    const removed = this.#slots.splice(from, count)
    this.room.left += removed.length
    return removed
  }
}
