/**
 * The bounded queue in which calls wait. Waiters are served by rank, within a rank by key in turn, and within a key in
 * order of arrival. So waiters with no rank or key make a plain first-come queue. Every step is O(log keys) or less.
 *
 * A key's line that has not emptied for a while can be served newest first with a short wait, as in Facebook's
 * adaptation of CoDel: in lasting overload the oldest waiter is the one whose caller is about to leave.
 */
import { IntrusiveList } from "./linkedList.js"
import { MinHeap } from "./minHeap.js"

/** The number of priorities. */
export const RANKS = 4

/** Read at each decision, so they may change while calls wait. */
export interface QueueRules {
  /** The most waiters. */
  readonly places: number
  readonly maxWaitMillis: number
  /** How long a line must go without emptying to be served newest first. Infinite for first come, first served. */
  readonly standingAfterMillis: number
  /** The longest wait from then on. */
  readonly standingWaitMillis: number
}

/** For a queue whose owner bounds it and ends every wait. */
export const FIRST_COME: QueueRules = {
  places: Infinity,
  maxWaitMillis: Infinity,
  standingAfterMillis: Infinity,
  standingWaitMillis: Infinity
}

export type Rejection = "full" | "max-wait" | "deadline" | "displaced" | "permits"
export type Outcome = "admitted" | "left" | Rejection

/** One call's place. Extend it with what the queue's owner must know of the call. */
export class Waiter {
  state: "new" | "waiting" | Outcome = "new"
  queuedAt = 0
  /** Whether it joins its line at the front, as one that has already waited its turn. */
  goesFirst = false
  /** When its wait must end with `"max-wait"`. The queue has no timer. */
  expiresAt = Infinity
  /** Called when its wait ends, in whatever way. */
  wake: (() => void) | undefined = undefined
  ahead: this | undefined = undefined
  behind: this | undefined = undefined

  constructor(
    /** Its priority: 0 is the most important. */
    readonly rank = 0,
    readonly deadlineAt = Infinity,
    /** Whom it takes turns as. */
    readonly key?: string
  ) {}
}

/** The waiters of one rank and key. It exists only while it has any. */
class Line<W extends Waiter> extends IntrusiveList<W> {
  ahead: Line<W> | undefined
  behind: Line<W> | undefined
  /** Its size, negated, so that the longest line tops the heap. */
  rank = 0
  position = 0

  constructor(readonly since: number) {
    super()
  }

  isStanding(rules: QueueRules, now: number): boolean {
    return now - this.since >= rules.standingAfterMillis
  }
}

/** The lines of one rank. */
class Level<W extends Waiter> {
  readonly byKey = new Map<string | undefined, Line<W>>()
  readonly inTurn = new IntrusiveList<Line<W>>()
  readonly longestFirst = new MinHeap<Line<W>>()
}

const isOccupied = <W extends Waiter>(level: Level<W> | undefined): boolean =>
  level !== undefined && level.byKey.size > 0

export class WaitQueue<W extends Waiter = Waiter> {
  size = 0
  /** By rank, each made when first needed. */
  readonly #levels: Array<Level<W> | undefined> = []

  /** The waiter that is to be served next. */
  next(rules: QueueRules = FIRST_COME, now = 0): W | undefined {
    const line = this.#levels.find(isOccupied)?.inTurn.first
    return line?.isStanding(rules, now) === true ? line.last : line?.first
  }

  /** The waiter that a full queue would drop: the last to be served of the longest, least important line. */
  last(rules: QueueRules = FIRST_COME, now = 0): W | undefined {
    const line = this.#levels.findLast(isOccupied)?.longestFirst.at(0)
    return line?.isStanding(rules, now) === true ? line.first : line?.last
  }

  /** How many more waiters the longest line of a waiter's rank has than the line of its key. */
  leadOver({ key, rank }: Waiter): number {
    const level = this.#levels[rank]
    return (level?.longestFirst.at(0)?.size ?? 0) - (level?.byKey.get(key)?.size ?? 0)
  }

  /** Every waiter, in the order of service if nothing changes. The one just yielded may be ended. */
  *inOrder(rules: QueueRules = FIRST_COME, now = 0): Generator<W, void> {
    for (const level of this.#levels) {
      const cursors: Array<readonly [W, "ahead" | "behind"]> = []
      let line = level?.inTurn.first
      for (let index = 0; line !== undefined || index < cursors.length;) {
        const [waiter, direction] =
          line === undefined
            ? cursors[index++]!
            : line.isStanding(rules, now)
              ? ([line.last!, "ahead"] as const)
              : ([line.first!, "behind"] as const)
        line = line?.behind
        if (waiter[direction] !== undefined) cursors.push([waiter[direction], direction])
        yield waiter
      }
    }
  }

  /** Queues a new waiter or rejects it, and leaves the answer in its `state`. It may displace another. */
  offer(waiter: W, rules: QueueRules = FIRST_COME, now = 0, isFull = this.size >= rules.places): void {
    if (waiter.deadlineAt <= now) return void (waiter.state = "deadline")
    if (isFull && !this.#freePlace(waiter, rules, now)) return void (waiter.state = "full")
    this.insert(waiter, now)
    const level = this.#levels[waiter.rank]!
    const line = level.byKey.get(waiter.key)!
    waiter.state = "waiting"
    waiter.queuedAt = now
    // The line cannot empty while this waiter is in it, so the instant at which it will be standing is known now.
    // While less important calls wait it is they that are shed, and this one may wait in full.
    const standingAt = level === this.#levels.findLast(isOccupied) ? line.since + rules.standingAfterMillis : Infinity
    waiter.expiresAt = Math.min(now + rules.maxWaitMillis, Math.max(standingAt, now + rules.standingWaitMillis))
  }

  /** Puts a waiter in its line, whatever the bound. */
  insert(waiter: W, now: number): void {
    const level = (this.#levels[waiter.rank] ??= new Level())
    let line = level.byKey.get(waiter.key)
    if (line === undefined) {
      level.byKey.set(waiter.key, (line = new Line(now)))
      level.inTurn.append(line)
      level.longestFirst.add(line)
    }
    if (waiter.goesFirst) line.insertBetween(undefined, line.first, waiter)
    else line.append(waiter)
    level.longestFirst.rerank(line, -line.size)
    this.size++
  }

  /** Takes a waiter out and wakes it, if it is still waiting. Admitting it uses its key's turn. */
  end(waiter: W, outcome: Outcome): void {
    if (waiter.state !== "waiting") return
    this.remove(waiter, outcome === "admitted")
    waiter.state = outcome
    waiter.wake?.()
  }

  /** Takes out a waiter that is in this queue, without ending its wait, so that it can be put in another. */
  remove(waiter: W, usesTurn = false): void {
    const level = this.#levels[waiter.rank]!
    const line = level.byKey.get(waiter.key)!
    line.unlink(waiter)
    this.size--
    if (line.size === 0) {
      level.byKey.delete(waiter.key)
      level.inTurn.unlink(line)
      level.longestFirst.remove(line)
    } else {
      level.longestFirst.rerank(line, -line.size)
      if (usesTurn) {
        level.inTurn.unlink(line)
        level.inTurn.append(line)
      }
    }
  }

  /** Ends the wait of one whose deadline has passed, or else of one that has less claim than the newcomer. */
  #freePlace(newcomer: W, rules: QueueRules, now: number): boolean {
    for (const level of this.#levels) {
      const oldest = level?.longestFirst.at(0)?.first
      if (oldest === undefined || oldest.deadlineAt > now) continue
      this.end(oldest, "deadline")
      return true
    }
    const level = this.#levels.findLast(isOccupied)
    let line = level?.longestFirst.at(0)
    if (line === undefined || line.first!.rank < newcomer.rank) return false
    if (line.first!.rank === newcomer.rank) {
      const own = level!.byKey.get(newcomer.key)
      if ((own?.size ?? 0) + 1 >= line.size) {
        // The newcomer's own line would be the longest, and in it the newcomer is served last unless it is standing.
        line = own ?? line
        if (!line.isStanding(rules, now)) return false
      }
    }
    this.end(line.isStanding(rules, now) ? line.first! : line.last!, "displaced")
    return true
  }
}
