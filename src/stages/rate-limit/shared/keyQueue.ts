/**
 * The calls of one key that wait in this process for turns reserved in the store.
 *
 * When the allowance or the order of the calls changes, their turns are booked anew: given back, latest first, and
 * asked for again by priority. A turn cannot be given back once another instance has reserved a later one, and is then
 * kept, if need be as a spare.
 */
import { type AnyFiber, type Cancel, setIdleHostTimer, timeOf } from "../../../kernel/time.js"
import { runAll, type Task } from "../../../lib/runAll.js"
import { RANKS, type Waiter } from "../../../lib/waitQueue.js"
import { StoreFailure } from "../../../store/operation.js"
import type { Done } from "../../../store/requestTimeouts.js"
import { type Cost, idOfCost } from "../algorithms/cost.js"
import type { Claim } from "../decision.js"
import { ROUNDING_MICROS, toMicros } from "../micros.js"
import { Lane, type LaneWaiter, type Slot } from "./lane.js"
import type { Marks } from "./ledger.js"
import type { Reversal } from "./operations.js"
import type { Reply } from "./replies.js"
import { type SpareRoom, SpareTurns } from "./spareTurns.js"

/** Booking anew costs an operation for each waiter, so a longer queue keeps its turns unless they are void. */
const MOST_REBOOKED = 256
/** The shortest time between two looks for a reset or a block by another instance. */
const POLL_MILLIS = 250

/** The key's operations in the store. */
export interface KeyStore {
  reserve(claim: Claim, cost: Cost, patience: number, done: Done<Reply>): void
  /** `done` gets how many were given back before the first that could not be, or `undefined` if the store failed. */
  giveBack(reversals: ReadonlyArray<Reversal>, done?: (count: number | undefined) => void): void
}

export class KeyQueue {
  /** By rank, each in order of arrival. */
  readonly #waiters = Array.from({ length: RANKS }, () => new Set<LaneWaiter>())
  readonly #lanes = new Set<Lane>()
  readonly #newestByCost = new Map<number | string, Lane>()
  /** Set if the turns are to be booked anew. They run once the turns have been given back. */
  #tasks: Array<Task> | undefined
  #isRebooking = false
  #slotCount = 0
  #cancelPoll: Cancel | undefined
  #pollAt = -Infinity
  readonly #spares: SpareTurns
  /** Requests to take turns back that the store has not answered. */
  #returning = 0

  constructor(
    private readonly fiber: AnyFiber,
    private readonly store: KeyStore,
    private marks: Marks,
    private readonly onEmpty: () => void,
    spareRoom: SpareRoom
  ) {
    this.#spares = new SpareTurns(spareRoom)
  }

  get #size(): number {
    return this.#waiters.reduce((sum, { size }) => sum + size, 0)
  }

  /** Whether a newcomer that was refused could get the turn of a less important call. */
  mayOvertake(rank: number): boolean {
    return this.#size <= MOST_REBOOKED && this.#waiters.some(({ size }, each) => each > rank && size > 0)
  }

  /** The lane of a cost, if another key has so many turns in it that a newcomer may take one. */
  laneOwing(newcomer: Waiter, cost: Cost): Lane | undefined {
    const lane = this.#newestByCost.get(idOfCost(cost))
    return lane?.owesTurnTo(newcomer) === true ? lane : undefined
  }

  /** A spare turn within a call's patience, as the store would have granted it now. */
  takeSpare(claim: Claim, patience: number): Reply | undefined {
    if (this.#spares.size === 0) return undefined
    const now = this.#now()
    if (!this.#spares.has(claim.cost, now, now + patience)) return undefined
    // Another instance may have reset or blocked the key since.
    this.store.reserve(claim, 0, 0, () => {})
    const slot = this.#spares.take(claim.cost, now, now + patience)
    return slot && { ...slot.reply, now: slot.reply.turn - (slot.turn - now) }
  }

  /** `reply` is a future turn, or a refusal of a call that may take another's turn (`mayOvertake`, `laneOwing`). */
  join(waiter: LaneWaiter, reply: Reply): void {
    const overtakes = this.mayOvertake(waiter.rank)
    waiter.state = "waiting"
    this.#waiters[waiter.rank]!.add(waiter)
    if (this.#size === 1) {
      const now = timeOf(this.fiber).now()
      this.#poll(now, this.#pollAt > now ? Math.min(POLL_MILLIS, this.#pollAt - now) : POLL_MILLIS)
    }
    if (reply.isGranted) this.#seat(waiter, this.#slotOf(waiter, reply))
    else if (!overtakes) this.laneOwing(waiter, waiter.claim.cost)!.replaceLast(waiter)
    // Within one lane it has already gone ahead.
    if (overtakes && (!reply.isGranted || this.#lanes.size > 1)) this.#rebook()
  }

  leave(waiter: LaneWaiter): void {
    if (waiter.lane === undefined) this.#end(waiter, "left")
    else waiter.lane.leave(waiter, "left")
  }

  /** Refuses a waiter that has less claim to its place than a newcomer, if there is one. */
  displace(newcomer: Waiter, cost: Cost): void {
    const least = this.#waiters.findLast(({ size }, rank) => rank > newcomer.rank && size > 0)
    const lane = least === undefined ? this.laneOwing(newcomer, cost) : least.values().next().value!.lane
    lane?.dropLast()
  }

  /** Runs a change of the allowance so that the waiters follow it. */
  around(task: Task): void {
    if (this.#size + this.#spares.size > MOST_REBOOKED) task(() => {})
    else this.#rebook(task)
  }

  /** Every answer about the key tells whether it was reset or blocked meanwhile. */
  observe(marks: Marks): void {
    const hasChanged = marks.resets !== this.marks.resets || marks.openAt > this.marks.openAt
    this.marks = marks
    if (hasChanged) this.#rebook()
  }

  #rebook(task?: Task): void {
    this.#tasks ??= []
    if (task !== undefined) this.#tasks.push(task)
    if (this.#isRebooking) return
    this.#isRebooking = true
    const tasks = this.#tasks
    this.#tasks = undefined
    const slots = [...this.#lanes]
      .flatMap((lane) => lane.dissolve())
      .concat(this.#spares.takeLatest(Infinity))
      .toSorted((a, b) => b.reply.turn - a.reply.turn || b.serial - a.serial)
    const afterGivingBack = (count = 0) =>
      runAll(tasks, () => {
        // A reset or block that the tasks themselves reported needs no second round.
        if (this.#tasks?.length === 0) this.#tasks = undefined
        runAll(this.#reseat(slots.slice(count)), () => {
          this.#isRebooking = false
          if (this.#tasks !== undefined) this.#rebook()
          else this.#endIfEmpty()
        })
      })
    if (slots.length === 0 || slots.length > MOST_REBOOKED) return afterGivingBack(0)
    this.store.giveBack(
      slots.map(({ reversal }) => reversal),
      afterGivingBack
    )
  }

  /** Hands out the turns that were kept, which come latest first. Returns the requests of the waiters left without. */
  #reseat(kept: ReadonlyArray<Slot>): ReadonlyArray<Task> {
    const byCost = new Map<number | string, Array<Slot>>()
    for (const slot of kept.filter(this.#isValid)) {
      const costId = idOfCost(slot.cost)
      if (byCost.get(costId)?.push(slot) === undefined) byCost.set(costId, [slot])
    }
    const requests: Array<Task> = []
    for (const waiter of this.#waiters.flatMap((ofRank) => [...ofRank])) {
      if (waiter.lane !== undefined || waiter.state !== "waiting") continue
      const slots = byCost.get(idOfCost(waiter.claim.cost))
      if (slots?.at(-1) !== undefined && waiter.accepts(slots.at(-1)!)) this.#seat(waiter, slots.pop()!)
      else requests.push((done) => this.#askAgain(waiter, done))
    }
    for (const left of byCost.values()) this.#spares.add(left)
    return requests
  }

  readonly #isValid = ({ reply }: Slot): boolean =>
    reply.resets === this.marks.resets && reply.turn >= this.marks.openAt

  /** `slots` are latest first. Those that the store cannot take back are kept. */
  #giveBack(slots: ReadonlyArray<Slot>): void {
    this.#returning++
    this.store.giveBack(
      slots.map(({ reversal }) => reversal),
      (count) => {
        this.#returning--
        if (count !== undefined) this.#spares.add(slots.slice(count).filter(this.#isValid))
        if (count === MOST_REBOOKED) this.#giveSparesBack()
        this.#endIfEmpty()
      }
    )
  }

  /** The later turns that stood in their way may have been given back too. */
  #giveSparesBack(): void {
    this.#spares.dropBefore(this.#now())
    if (this.#spares.size > 0) this.#giveBack(this.#spares.takeLatest(MOST_REBOOKED))
  }

  #askAgain(waiter: LaneWaiter, done: () => void): void {
    const patience = Math.max(0, waiter.latest - this.#now()) + ROUNDING_MICROS
    this.store.reserve(waiter.claim, waiter.claim.cost, patience, (answer) => {
      const reply = answer instanceof StoreFailure ? undefined : answer
      waiter.answer = answer
      if (reply?.isGranted !== true) this.#end(waiter, "max-wait")
      else if (reply.reversal === undefined) this.#end(waiter, "admitted")
      else if (waiter.state === "waiting") this.#seat(waiter, this.#slotOf(waiter, reply))
      else this.store.giveBack([reply.reversal])
      done()
    })
  }

  #slotOf({ claim }: LaneWaiter, reply: Reply): Slot {
    const turn = this.#now() + (reply.turn - reply.now)
    return { turn, reply, reversal: reply.reversal!, cost: claim.cost, serial: this.#slotCount++ }
  }

  #seat(waiter: LaneWaiter, slot: Slot): void {
    const costId = idOfCost(slot.cost)
    const newest = this.#newestByCost.get(costId)
    if (newest?.accepts(slot) === true) return newest.join(waiter, slot)
    const lane: Lane = new Lane(this.fiber, {
      end: (each, outcome) => this.#end(each, outcome),
      giveBack: (each) => this.#giveBack([each]),
      onEmpty: () => {
        this.#lanes.delete(lane)
        if (this.#newestByCost.get(costId) === lane) this.#newestByCost.delete(costId)
      }
    })
    this.#lanes.add(lane)
    this.#newestByCost.set(costId, lane)
    lane.join(waiter, slot)
  }

  #end(waiter: LaneWaiter, outcome: LaneWaiter["state"]): void {
    if (!this.#waiters[waiter.rank]!.delete(waiter)) return
    waiter.state = outcome
    waiter.wake?.()
    this.#endIfEmpty()
  }

  #endIfEmpty(): void {
    if (this.#size + this.#spares.size + this.#returning > 0 || this.#isRebooking) return
    this.#cancelPoll?.()
    this.onEmpty()
  }

  /** Polls for another instance's reset or block: seldom in the middle of a long wait, and often near the next turn. */
  #poll(since: number, delayMillis: number): void {
    const time = timeOf(this.fiber)
    this.#cancelPoll?.()
    this.#pollAt = time.now() + delayMillis
    const look = () => {
      const now = time.now()
      const nextTurn = [...this.#lanes].reduce((first, lane) => Math.min(first, lane.nextTurn), Infinity) / 1000
      this.#poll(since, Math.max(POLL_MILLIS, Math.floor(Math.min((now - since) / 4, (nextTurn - now) / 2))))
      const [anyone] = this.#waiters.find(({ size }) => size > 0) ?? []
      if (anyone !== undefined) this.store.reserve(anyone.claim, 0, 0, () => {})
      this.#giveSparesBack()
      this.#endIfEmpty()
    }
    this.#cancelPoll = time.host ? setIdleHostTimer(delayMillis, look) : time.setTimer(this.fiber, delayMillis, look)
  }

  #now(): number {
    return toMicros(timeOf(this.fiber).now())
  }
}
