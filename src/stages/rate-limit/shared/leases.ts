/**
 * Tokens that this instance has taken from the store ahead of its calls, so that a busy key needs few round trips. No
 * call waits for a lease: one that finds none asks the store as usual, while the next lease is fetched beside it.
 */
import { type AnyFiber, type Cancel, timeOf } from "../../../kernel/time.js"
import { type Key, KeyTable } from "../../../lib/keyTable.js"
import type { StoreClient } from "../../../store/client.js"
import { StoreFailure, type StoreKey } from "../../../store/operation.js"
import { amountOf, type Cost } from "../algorithms/cost.js"
import { millisUntil, toMicros } from "../micros.js"
import { returnable, usableMicros } from "./leaseTerms.js"
import type { Operations } from "./operations.js"
import { type Reply, replyOf } from "./replies.js"

const MOST_KEYS = 10_000
/** A lease is at most this share of what the key used here in one lease's length, so that little is left over. */
const SHARE_OF_DEMAND = 0.5
/** And at most this share of what the store has left, so that a scarce allowance goes to calls and not to leases. */
const SHARE_OF_REMAINING = 0.25
const FEWEST_CALLS = 2

interface Lease {
  readonly reply: Reply
  /** By the position of each unit in `Limits.units`. */
  readonly left: Array<number>
  /** On this process's clock. It is counted from the request, so the lease ends here before it does in the store. */
  readonly sentAt: number
  readonly endsAt: number
  /** Gives back what is left. */
  readonly end: (done?: () => void) => void
}

/** What a key's admitted calls took in one lease's length. */
class Demand {
  calls = 0
  readonly amounts: Array<number>

  constructor(
    readonly since: number,
    unitCount: number
  ) {
    this.amounts = Array.from({ length: unitCount }, () => 0)
  }
}

class Holding {
  lease: Lease | undefined
  isFetching = false
  current: Demand
  previous: Demand | undefined

  constructor(
    readonly operations: Operations,
    /** The store's latest answer. */
    public heard: Reply,
    now: number
  ) {
    this.current = new Demand(now, operations.limits.units.length)
  }

  advance(now: number): void {
    const periods = (now - this.current.since) / this.operations.leaseMicros
    if (periods < 1) return
    this.previous = periods < 2 ? this.current : undefined
    this.current = new Demand(now, this.current.amounts.length)
  }

  count(cost: Cost): void {
    const { units } = this.operations.limits
    this.current.calls++
    for (let index = 0; index < units.length; index++) this.current.amounts[index]! += amountOf(cost, units[index])
  }

  /** The amounts of the next lease, if one is worth taking. */
  nextBatch(): Array<number> | undefined {
    const { amounts, calls } = (this.previous?.calls ?? 0) > this.current.calls ? this.previous! : this.current
    const { isSpokenFor, limits, now, usage } = this.heard
    if (isSpokenFor || calls * SHARE_OF_DEMAND < FEWEST_CALLS) return undefined
    const shares = limits.rules.map(({ unit }, index) => {
      const used = amounts[limits.units.indexOf(unit)]!
      return used === 0 ? Infinity : (SHARE_OF_REMAINING * limits.remainingIn(index, usage, now)) / used
    })
    const served = Math.floor(calls * Math.min(SHARE_OF_DEMAND, ...shares))
    return served < FEWEST_CALLS ? undefined : amounts.map((amount) => (amount * served) / calls)
  }
}

export class Leases {
  readonly #holdings = new KeyTable<Holding>({
    maxKeys: MOST_KEYS,
    idleAt: ({ current, operations }) => current.since + 2 * operations.leaseMicros
  })

  constructor(
    private readonly client: StoreClient,
    private readonly storeKeyOf: (key: Key) => StoreKey
  ) {}

  /** A grant from the key's lease, if that covers the cost. */
  spend(fiber: AnyFiber, key: Key, operations: Operations, cost: Cost, now: number): Reply | undefined {
    const holding = this.#holdings.get(key)
    if (holding?.operations !== operations || operations.limits.isFree(cost)) return undefined
    holding.advance(now)
    const { units } = operations.limits
    const { lease } = holding
    const isLive = lease !== undefined && now < lease.endsAt
    if (isLive && units.every((unit, index) => amountOf(cost, unit) <= lease.left[index]!)) {
      for (let index = 0; index < units.length; index++) lease.left[index]! -= amountOf(cost, units[index])
      holding.count(cost)
      return lease.reply
    }
    if (!holding.isFetching) this.#fetch(fiber, key, holding, now)
    return undefined
  }

  /** Takes note of the store's answer to a call. */
  learn(key: Key, operations: Operations, cost: Cost, reply: Reply, now: number): void {
    let holding = this.#holdings.peek(key)
    if (holding?.operations !== operations) {
      holding?.lease?.end()
      this.#holdings.set(key, (holding = new Holding(operations, reply, now)), now)
    }
    holding.heard = reply
    if (reply.isGranted && !operations.limits.isFree(cost)) holding.count(cost)
  }

  drop(key: Key): void {
    this.#holdings.peek(key)?.lease?.end()
    this.#holdings.delete(key)
  }

  #fetch(fiber: AnyFiber, key: Key, holding: Holding, sentAt: number): void {
    const amounts = holding.nextBatch()
    if (amounts === undefined) return
    const { leaseMicros, limits, reserve } = holding.operations
    const cost = new Map(limits.units.map((unit, index) => [unit, amounts[index]!]))
    holding.lease?.end()
    holding.isFetching = true
    this.client.send(fiber, reserve, this.storeKeyOf(key), { cost, patience: 0 }, (answer) => {
      holding.isFetching = false
      if (answer instanceof StoreFailure) return
      const reply = (holding.heard = replyOf(limits, answer))
      const endsAt = sentAt + usableMicros(limits, leaseMicros, reply.turn)
      if (reply.isGranted) this.#hold(fiber, key, holding, { reply, left: amounts, sentAt, endsAt })
    })
  }

  #hold(fiber: AnyFiber, key: Key, holding: Holding, terms: Omit<Lease, "end">): void {
    const { amend, limits } = holding.operations
    const { endsAt, left, reply, sentAt } = terms
    const time = timeOf(fiber)
    const end = (done?: () => void) => {
      holding.lease = undefined
      cancel()
      this.client.store.beforeClose.delete(end)
      // The store applies an operation within its timeout or not at all.
      const age = toMicros(time.now() + this.client.timeoutMillis) - sentAt
      const cost = new Map(limits.units.map((unit, index) => [unit, -returnable(limits, unit, left[index]!, age)]))
      const stamp = { at: reply.turn, generation: reply.resets }
      if (limits.isFree(cost)) done?.()
      else this.client.send(fiber, amend, this.storeKeyOf(key), { cost, stamp }, done)
    }
    const cancel: Cancel = time.setTimer(fiber, millisUntil(endsAt, toMicros(time.now())), () => end())
    holding.lease = { ...terms, end }
    this.client.store.beforeClose.add(end)
  }
}
