/**
 * The allowances of a rate limiter in this process, and the calls that wait for them. A key has a line only while
 * calls wait for it.
 */
import * as Effect from "effect/Effect"
import type { Call } from "../../kernel/call.js"
import type { Details } from "../../kernel/chain.js"
import type { RateLimited } from "../../kernel/errors.js"
import type { Reporter } from "../../kernel/reporter.js"
import { type Time, timeOf } from "../../kernel/time.js"
import { rankOf, type WaitingRoom } from "../../kernel/waitingRoom.js"
import { idOf, type Key } from "../../lib/keyTable.js"
import { RANKS } from "../../lib/waitQueue.js"
import { type Account, Accounts } from "./accounts.js"
import { type Amend, Receipt } from "./charge.js"
import {
  type Change,
  type Claim,
  type Decision,
  decisionOf,
  patienceOf,
  refuse,
  reportQuotas,
  type Stamp,
  type Standing
} from "./decision.js"
import { Line, LineTicket } from "./line.js"
import { millisUntil, ROUNDING_MICROS, toMicros } from "./micros.js"
import { type Settings, turnKeyOf } from "./settings.js"
import { WallClock } from "./wallClock.js"

/** A receipt if the call may go on at once. Otherwise its wait or its refusal. */
type Entry = Receipt | Effect.Effect<Receipt, RateLimited>

class Caller extends LineTicket {
  constructor(
    readonly call: Call,
    { cost }: Claim,
    latest: number,
    turnKey: Key
  ) {
    super(cost, latest, rankOf(call), turnKey)
  }
}

/** The line of one key. */
class Queue extends Line<Caller> {
  constructor(
    /** Held here too, so that an eviction cannot reset a key that has waiters. */
    public account: Account,
    openAt: number,
    private readonly reportsQuotas: boolean,
    private readonly onEmpty: (queue: Queue, now: number) => void
  ) {
    super(account.limits, account.usage, openAt)
  }

  /** Goes on from the account as it now is. */
  restart(now: number): void {
    this.change(this.account.limits, this.account.usage, now, this.account.openAt(now))
  }

  /** Wakes the waiters that are due. */
  serve(now: number): void {
    this.gate.drain(now / 1000)
  }

  override admitted(caller: Caller, nowMillis: number): void {
    super.admitted(caller, nowMillis)
    if (!this.reportsQuotas) return
    const [now, isSpokenFor] = [toMicros(nowMillis), this.gate.queued > 1]
    const usage = isSpokenFor ? this.forecast : this.account.usage
    reportQuotas(caller.call, { limits: this.account.limits, usage, now, openAt: now, isSpokenFor })
  }

  changed(nowMillis: number): void {
    if (this.gate.queued === 0) this.onEmpty(this, toMicros(nowMillis))
  }
}

interface Answer extends Standing {
  /** When the cost fits. It has been spent if that is `now`. */
  readonly turn: number
  readonly account: Account
}

export class Allowances {
  #settings: Settings
  #accounts: Accounts
  /** Bounded by `queue`. */
  readonly #queues = new Map<Key, Queue>()
  /** The clock that the usage was measured on, for a reload to read. */
  readonly #clock = new WallClock()

  constructor(
    settings: Settings,
    private readonly reporter: Reporter,
    private readonly room: WaitingRoom,
    private readonly reportsQuotas = true
  ) {
    this.#settings = settings
    this.#accounts = this.#newAccounts()
  }

  get settings(): Settings {
    return this.#settings
  }

  take(time: Time, claim: Claim): Decision {
    const answer = this.#decide(time, claim, undefined)
    return decisionOf(answer, millisUntil(answer.turn, answer.now))
  }

  admit(call: Call, claim: Claim): Entry {
    const answer = this.#decide(call.state.time, claim, call)
    if (answer.turn === answer.now || this.#waiterOf(call, claim, answer) === undefined)
      return this.#conclude(call, claim, answer)
    // The fiber can be made to yield on its way here, so the decision is made again.
    return Effect.suspend(() => {
      const entry = this.#enqueue(call, claim)
      return entry instanceof Receipt ? Effect.succeed(entry) : entry
    })
  }

  /** Applies a change and the claim's signed cost. Waiters move up, or are refused if they now would wait too long. */
  adjust(time: Time, { cost, key, plan }: Claim, { blockMicros, isReset, stamp }: Change): Stamp {
    const now = this.#now(time)
    const queue = this.#queueOf(key, now)
    const known = queue?.account ?? this.#accounts.get(key)
    const account =
      isReset === true ? this.#accounts.reset(key, plan, now) : (known ?? this.#accounts.create(key, plan, now))
    if (blockMicros !== undefined) account.blockedUntil = account.openAt(now + blockMicros)
    const chargedAt = stamp === undefined ? Infinity : stamp.generation === account.generation ? stamp.at : -Infinity
    account.limits.amend(account.usage, cost, chargedAt, now)
    // A reset or a refund for an unknown key must not evict another.
    const mayBeKnown = known !== undefined || this.#accounts.remembersEvicted
    if (mayBeKnown || account.openAt(account.limits.fullAt(account.usage)) > now) {
      this.#accounts.keep(key, account, now, true)
    }
    if (queue !== undefined) {
      queue.account = account
      if (isReset === true || blockMicros !== undefined) queue.restart(now)
      else queue.amended(now)
      queue.serve(now)
    }
    return { at: now, generation: account.generation }
  }

  state(nowMillis: number): Details {
    const now = toMicros(nowMillis)
    const account = this.#accounts.get(undefined) ?? this.#accounts.create(undefined, undefined, now)
    const isSpokenFor = this.#queues.has(undefined) || account.openAt(now) > now
    const remaining = isSpokenFor ? 0 : account.limits.remaining(account.usage, now)
    return { remaining, keys: this.#accounts.size, queued: this.room.size }
  }

  /** What was spent stays spent. Waiters keep their order, and those that now would wait too long are refused. */
  change(settings: Settings): void {
    this.#settings = settings
    if (this.#clock.time === undefined) this.#accounts = this.#newAccounts()
    else this.#carryOver(toMicros(this.#clock.time.now()))
  }

  #newAccounts(): Accounts {
    return new Accounts(this.#settings, this.#clock.epoch, () => this.reporter.announce({ _tag: "KeyEvicted" }))
  }

  #carryOver(now: number): void {
    for (const queue of this.#queues.values()) queue.serve(now)
    const waitedFor = [...this.#queues.values()].map(({ account }) => account)
    this.#accounts.change(this.#settings, waitedFor, now)
    for (const queue of this.#queues.values()) {
      queue.restart(now)
      queue.serve(now)
    }
  }

  #now(time: Time): number {
    this.#clock.follow(time)
    const now = toMicros(time.now())
    if (now >= this.#accounts.tidyAt) this.#carryOver(now)
    return now
  }

  /** Without a call, the claim stands behind every waiter. */
  #decide(time: Time, claim: Claim, call: Call | undefined): Answer {
    const { cost, key, plan } = claim
    const now = this.#now(time)
    const queue = this.#queues.size === 0 ? undefined : this.#queueOf(key, now)
    const kept = this.#accounts.get(key)
    const account = queue?.account ?? kept ?? this.#accounts.create(key, plan, now)
    const wanted = plan ?? this.#accounts.limits
    if (account.limits.rules !== wanted.rules) {
      this.#accounts.move(key, account, wanted, now)
      queue?.restart(now)
      return this.#decide(time, claim, call)
    }
    const { limits, usage } = account
    const openAt = account.openAt(now)
    const isFree = limits.isFree(cost)
    const rank = queue === undefined || call === undefined ? RANKS - 1 : rankOf(call)
    const turn = !limits.canEverFit(cost)
      ? Infinity
      : isFree
        ? openAt
        : (queue?.turnOf(cost, now, rank) ?? limits.turnOf(usage, cost, openAt))
    if (turn === now && !isFree) {
      limits.charge(usage, now, cost, now)
      // A key is busy once it comes back, or if it spends most of its allowance in one heavy call.
      if (kept === undefined) this.#accounts.keep(key, account, now, queue !== undefined || limits.isHeavy(cost))
      queue?.amended(now)
    }
    if (queue === undefined) return { limits, usage, now, openAt, isSpokenFor: openAt > now, turn, account }
    // The line may have refused its first waiter.
    queue.serve(now)
    return { limits, usage: queue.forecast, now, openAt, isSpokenFor: true, turn, account }
  }

  #conclude(call: Call, claim: Claim, answer: Answer): Entry {
    const { account, now, turn } = answer
    if (this.reportsQuotas) reportQuotas(call, answer)
    return turn === now ? this.#receipt(claim, account, now) : refuse(this.reporter, call, millisUntil(turn, now))
  }

  #receipt(claim: Claim, account: Account, at: number): Receipt {
    return new Receipt(account.limits, claim, at, account.generation, this.#amend)
  }

  readonly #amend: Amend = (fiber, claim, cost, stamp, done) => {
    const key = this.#settings.perKey ? claim.key : undefined
    done(this.adjust(timeOf(fiber), { key, cost, plan: key === undefined ? undefined : claim.plan }, { stamp }))
  }

  /** The call's ticket, if it may wait. One that goes ahead of other keys' waiters learns its turn once it has joined. */
  #waiterOf(call: Call, claim: Claim, { now, turn }: Answer): Caller | undefined {
    const patience = patienceOf(call, this.#settings.maxWaitMillis)
    if (patience === 0 || turn === Infinity) return undefined
    const caller = new Caller(call, claim, now + patience, turnKeyOf(call, this.#settings))
    if (turn - now <= patience + ROUNDING_MICROS) return caller
    const queue = this.#queues.get(idOf(claim.key))
    return queue?.goesAhead(caller) === true && queue.nextTurn! < caller.latest ? caller : undefined
  }

  #enqueue(call: Call, claim: Claim): Entry {
    const answer = this.#decide(call.state.time, claim, call)
    const { account, now, openAt, turn } = answer
    const caller = turn === now ? undefined : this.#waiterOf(call, claim, answer)
    if (caller === undefined) return this.#conclude(call, claim, answer)
    const queue = this.#queues.get(idOf(claim.key)) ?? this.#newQueue(claim.key, account, openAt)
    if (!this.#findPlace(queue, caller, now)) return this.#conclude(call, claim, answer)
    this.#queues.set(idOf(claim.key), queue)
    this.#accounts.keep(claim.key, account, now, true)
    queue.join(caller, turn, now)
    // Other keys can push its turn back, and a long line does not notice that at once.
    if (this.#settings.fair) caller.expiresAt = caller.latest / 1000 + 1
    queue.serve(now)
    return Effect.flatMap(this.room.wait(call, queue.gate, caller), () =>
      caller.state === "admitted"
        ? Effect.succeed(this.#receipt(claim, queue.account, caller.turn))
        : refuse(this.reporter, call, Math.max(1, millisUntil(caller.turn, toMicros(call.now()))))
    )
  }

  #findPlace(queue: Queue, caller: Caller, now: number): boolean {
    const { fair, queue: places } = this.#settings
    if (this.room.size < places || (fair && this.room.makeRoom(queue.gate, caller, now / 1000))) return true
    return queue.displaceFor(caller, now)
  }

  #newQueue(key: Key, account: Account, openAt: number): Queue {
    return new Queue(account, openAt, this.reportsQuotas, (queue, now) => {
      if (this.#queues.get(idOf(key)) !== queue) return
      this.#queues.delete(idOf(key))
      this.#accounts.keep(key, queue.account, now, true)
    })
  }

  /** The key's queue, if it still has waiters once those that are due have been served. */
  #queueOf(key: Key, now: number): Queue | undefined {
    const queue = this.#queues.get(idOf(key))
    queue?.serve(now)
    return queue?.gate.queued === 0 ? undefined : queue
  }
}
