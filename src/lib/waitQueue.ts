/**
 * Waiting calls, one doubly linked line for each priority, so that joining and leaving from any place cost O(1).
 * Its user bounds it.
 */

export interface Linked<T> {
  /** Its priority: 0 is the most important. */
  readonly rank: number
  older: T | undefined
  newer: T | undefined
}

export interface Line<T> {
  oldest: T | undefined
  newest: T | undefined
  /** When it was last empty. */
  since: number
}

export const RANKS = 4

export class WaitQueue<T extends Linked<T>> {
  readonly lines: ReadonlyArray<Line<T>> = Array.from({ length: RANKS }, () => ({
    oldest: undefined,
    newest: undefined,
    since: 0
  }))
  size = 0

  /** The most important line that has a waiter. */
  get first(): Line<T> | undefined {
    return this.lines.find(isOccupied)
  }

  /** The least important line that has a waiter. */
  get last(): Line<T> | undefined {
    return this.lines.findLast(isOccupied)
  }

  add(waiter: T, now: number): void {
    const line = this.lines[waiter.rank]!
    waiter.older = line.newest
    if (line.newest === undefined) {
      line.oldest = waiter
      line.since = now
    } else line.newest.newer = waiter
    line.newest = waiter
    this.size++
  }

  remove(waiter: T): void {
    const line = this.lines[waiter.rank]!
    const { newer, older } = waiter
    if (older === undefined) line.oldest = newer
    else older.newer = newer
    if (newer === undefined) line.newest = older
    else newer.older = older
    waiter.older = waiter.newer = undefined
    this.size--
  }
}

const isOccupied = (line: Line<unknown>): boolean => line.oldest !== undefined
