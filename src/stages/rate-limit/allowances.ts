/**
 * The allowances of a rate limiter in this process, and the calls that wait for them. A key has a line and a timer only
 * while calls wait for it.
 */
import * as Effect from "effect/Effect"
import type { Call } from "../../kernel/call.js"
import type { Details } from "../../kernel/chain.js"
import type { RateLimited } from "../../kernel/errors.js"
import type { Reporter } from "../../kernel/reporter.js"
import { type AnyFiber, type Cancel, type Time, timeOf } from "../../kernel/time.js"
import { rankOf, type WaitingRoom } from "../../kernel/waitingRoom.js"
import { shortKey } from "../../lib/shortKey.js"
import { RANKS } from "../../lib/waitQueue.js"
import { Account, Accounts } from "./accounts.js"
import { type Amend, Receipt, type Stamp } from "./charge.js"
import {
  type Change,
  type Claim,
  type Decision,
  decisionOf,
  millisUntil,
  patienceOf,
  refuse,
  reportQuotas,
  sleepMillisUntil,
  type Standing,
  toMicros
} from "./decision.js"
import { Line, LineWaiter, ROUNDING_MICROS } from "./line.js"
import type { Settings } from "./settings.js"

type Key = string | undefined
type Admission = Receipt | Effect.Effect<Receipt, RateLimited>

class Caller extends LineWaiter {
  constructor(
    readonly call: Call,
    { cost }: Claim,
    latest: number
  ) {
    super(cost, latest, rankOf(call))
  }
}

/** What a key has while calls wait for it. */
interface Queue {
  readonly key: Key
  /** Held here too, so that an eviction cannot reset a key that has waiters. */
  account: Account
  readonly line: Line<Caller>
  /** Lends its clock and scheduler to the timer. */
  readonly fiber: AnyFiber
  timer: { readonly turn: number; readonly cancel: Cancel } | undefined
}

interface Answer extends Standing {
  /** When the cost fits. It has been spent if that is `now`. */
  readonly turn: number
  readonly account: Account
}

const idOf = (key: Key): Key => (key === undefined ? undefined : shortKey(key))

export class Allowances {
  #settings: Settings
  #accounts: Accounts
  /** Bounded by `queue`. */
  readonly #queues = new Map<Key, Queue>()
  /** The clock that the usage was measured on, for a reload to read. */
  #time: Time | undefined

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

  /** A receipt if the call may go on at once. Otherwise its refusal or its wait. */
  admit(call: Call, claim: Claim): Admission {
    const answer = this.#decide(call.state.time, claim, call)
    if (answer.turn === answer.now || !this.#mayWait(call, answer)) return this.#conclude(call, claim, answer)
    // The fiber can be made to yield on its way here, so the decision is made again.
    return Effect.withFiberRuntime((fiber) => {
      const admission = this.#enqueue(fiber, call, claim)
      return admission instanceof Receipt ? Effect.succeed(admission) : admission
    })
  }

  /** Applies a change and the claim's signed cost. Waiters move up, or are refused if they now would wait too long. */
  adjust(time: Time, { cost, key, plan }: Claim, { blockMicros, isReset, stamp }: Change): Stamp {
    const now = this.#now(time)
    const queue = this.#queueOf(key, now)
    const known = queue?.account ?? this.#accounts.get(key, now)
    const limits = plan ?? this.#accounts.limits
    const account =
      isReset === true ? new Account(limits, limits.create(now)) : (known ?? this.#accounts.create(plan, now))
    if (blockMicros !== undefined) account.blockedUntil = account.openAt(now + blockMicros)
    const chargedAt = stamp === undefined ? Infinity : stamp.generation === account.generation ? stamp.at : -Infinity
    account.limits.amend(account.usage, cost, chargedAt, now)
    // A reset or a refund for an unknown key must not evict another.
    if (known !== undefined || account.openAt(account.limits.fullAt(account.usage)) > now) {
      this.#accounts.keep(key, account, now, true)
    }
    if (queue !== undefined) {
      queue.account = account
      if (isReset === true || blockMicros !== undefined) this.#restart(queue, now)
      else queue.line.amended(now)
      this.#serve(queue, now)
    }
    return { at: now, generation: account.generation }
  }

  state(nowMillis: number): Details {
    const now = toMicros(nowMillis)
    const account = this.#accounts.get(undefined, now) ?? this.#accounts.create(undefined, now)
    const isSpokenFor = this.#queues.has(undefined) || account.openAt(now) > now
    const remaining = isSpokenFor ? 0 : account.limits.remaining(account.usage, now)
    return { remaining, keys: this.#accounts.size, queued: this.room.size }
  }

  /** What was spent stays spent. Waiters keep their order, and those that now would wait too long are refused. */
  change(settings: Settings): void {
    this.#settings = settings
    if (this.#time === undefined) this.#accounts = this.#newAccounts()
    else this.#carryOver(toMicros(this.#time.now()))
  }

  #newAccounts(): Accounts {
    return new Accounts(this.#settings, () => this.reporter.announce({ _tag: "KeyEvicted" }))
  }

  #carryOver(now: number): void {
    for (const queue of this.#queues.values()) this.#serve(queue, now)
    const waitedFor = [...this.#queues.values()].map(({ account }) => account)
    this.#accounts.change(this.#settings, waitedFor, now)
    for (const queue of this.#queues.values()) {
      this.#restart(queue, now)
      this.#serve(queue, now)
    }
  }

  #restart({ account, line }: Queue, now: number): void {
    line.change(account.limits, account.usage, now, account.openAt(now))
  }

  #now(time: Time): number {
    this.#time = time
    const now = toMicros(time.now())
    if (now >= this.#accounts.tidyAt) this.#carryOver(now)
    return now
  }

  /** Without a call, the claim stands behind every waiter. */
  #decide(time: Time, claim: Claim, call: Call | undefined): Answer {
    const { cost, key, plan } = claim
    const now = this.#now(time)
    const queue = this.#queues.size === 0 ? undefined : this.#queueOf(key, now)
    const kept = this.#accounts.get(key, now)
    const account = queue?.account ?? kept ?? this.#accounts.create(plan, now)
    const wanted = plan ?? this.#accounts.limits
    if (account.limits.rules !== wanted.rules) {
      account.moveTo(wanted, now)
      if (queue !== undefined) this.#restart(queue, now)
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
        : (queue?.line.turnOf(cost, now, rank) ?? limits.turnOf(usage, cost, openAt))
    if (turn === now && !isFree) {
      limits.charge(usage, now, cost, now)
      // A key is busy once it comes back, or if it spends most of its allowance in one heavy call.
      if (kept === undefined) this.#accounts.keep(key, account, now, queue !== undefined || limits.isHeavy(cost))
      queue?.line.amended(now)
    }
    if (queue === undefined) return { limits, usage, now, openAt, isSpokenFor: openAt > now, turn, account }
    // The line may have refused its first waiter.
    this.#serve(queue, now)
    return { limits, usage: queue.line.forecast, now, openAt, isSpokenFor: true, turn, account }
  }

  #conclude(call: Call, claim: Claim, answer: Answer): Admission {
    const { account, now, turn } = answer
    if (this.reportsQuotas) reportQuotas(call, answer)
    return turn === now ? this.#receipt(claim, account, now) : refuse(this.reporter, call, millisUntil(turn, now))
  }

  #receipt(claim: Claim, account: Account, at: number): Receipt {
    const amend: Amend = (fiber, cost, stamp, done) => {
      const key = this.#settings.perKey ? claim.key : undefined
      done(this.adjust(timeOf(fiber), { key, cost, plan: key === undefined ? undefined : claim.plan }, { stamp }))
    }
    return new Receipt(account.limits, claim.cost, at, account.generation, amend)
  }

  #mayWait(call: Call, { now, turn }: Answer): boolean {
    const patience = patienceOf(call, this.#settings.maxWaitMillis)
    return patience > 0 && turn !== Infinity && turn - now <= patience + ROUNDING_MICROS
  }

  #enqueue(fiber: AnyFiber, call: Call, claim: Claim): Admission {
    const { key } = claim
    const answer = this.#decide(call.state.time, claim, call)
    const { account, limits, now, openAt, turn } = answer
    const known = this.#queues.get(idOf(key))
    const hasPlace = () => this.room.size < this.#settings.queue || known?.line.displace(rankOf(call), now) === true
    if (turn === now || !this.#mayWait(call, answer) || !hasPlace()) return this.#conclude(call, claim, answer)
    const queue = known ?? { key, account, line: new Line(limits, account.usage, openAt), fiber, timer: undefined }
    this.#queues.set(idOf(key), queue)
    const caller = new Caller(call, claim, now + patienceOf(call, this.#settings.maxWaitMillis))
    queue.line.join(caller, turn, now)
    this.#serve(queue, now)
    const parked = this.room.park(call, caller, () => {
      const leftAt = toMicros(call.now())
      queue.line.leave(caller, leftAt)
      this.#serve(queue, leftAt)
    })
    return Effect.flatMap(parked, () =>
      caller.state === "admitted"
        ? Effect.succeed(this.#receipt(claim, queue.account, caller.turn))
        : refuse(this.reporter, call, Math.max(1, millisUntil(caller.turn, toMicros(call.now()))))
    )
  }

  /** The key's queue, if it still has waiters once those that are due have been served. */
  #queueOf(key: Key, now: number): Queue | undefined {
    const queue = this.#queues.get(idOf(key))
    return queue !== undefined && this.#serve(queue, now) ? queue : undefined
  }

  /** Wakes the waiters that are due and sets the timer for the next. Returns whether any still wait. */
  #serve(queue: Queue, now: number): boolean {
    const { account, fiber, key, line } = queue
    for (let caller = line.serve(now); caller !== undefined; caller = line.serve(now)) {
      const isSpokenFor = line.nextTurn !== undefined
      const usage = isSpokenFor ? line.forecast : account.usage
      if (this.reportsQuotas)
        reportQuotas(caller.call, { limits: account.limits, usage, now, openAt: now, isSpokenFor })
    }
    const turn = line.nextTurn
    if (turn !== undefined && turn === queue.timer?.turn) return true
    queue.timer?.cancel()
    if (turn === undefined) {
      this.#queues.delete(idOf(key))
      this.#accounts.keep(key, account, now, true)
      return false
    }
    const time = timeOf(fiber)
    const cancel = time.setTimer(fiber, sleepMillisUntil(turn, now), () => {
      queue.timer = undefined
      this.#serve(queue, toMicros(time.now()))
    })
    queue.timer = { turn, cancel }
    return true
  }
}
