/**
 * The allowances of a rate limiter in this process, and the calls that wait for them. A key has a line and a timer only while calls wait for it.
 */
import * as Effect from "effect/Effect"
import { KeyTable } from "../../lib/keyTable.js"
import { carryOver, combine } from "./algorithms/carryOver.js"
import type { Limits, Usage } from "./algorithms/limits.js"
import { Line, LineWaiter, ROUNDING_MICROS } from "./line.js"
import { shortKey } from "../../lib/shortKey.js"
import type { Call } from "../../kernel/call.js"
import type { RateLimited } from "../../kernel/errors.js"
import type { Details } from "../../kernel/chain.js"
import type { Reporter } from "../../kernel/reporter.js"
import { type AnyFiber, type Cancel, type Time, timeOf } from "../../kernel/time.js"
import type { WaitingRoom } from "../../kernel/waitingRoom.js"
import {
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
import type { Settings } from "./settings.js"

type Key = string | undefined

class Caller extends LineWaiter {
  constructor(
    readonly call: Call,
    cost: number,
    latest: number
  ) {
    super(cost, latest)
  }
}

/** What a key has while calls wait for it. */
interface Queue {
  readonly key: Key
  readonly line: Line<Caller>
  /** Lends its clock and scheduler to the timer. */
  readonly fiber: AnyFiber
  timer: { readonly turn: number; readonly cancel: Cancel } | undefined
}

interface Answer extends Standing {
  /** When the cost fits. It has been spent if that is `now`. */
  readonly turn: number
}

const idOf = (key: Key): Key => (key === undefined ? undefined : shortKey(key))

export class Allowances {
  readonly #reporter: Reporter
  readonly #room: WaitingRoom
  readonly #reportsQuotas: boolean
  #keyed: KeyTable<Usage>
  #unkeyed: Usage | undefined
  /** What all keys had spent together when a reload began to count them apart. Each starts from it. */
  #inherited: Usage | undefined
  /** Bounded by `queue`. A line holds its key's usage too, so an eviction cannot reset a key that has waiters. */
  readonly #queues = new Map<Key, Queue>()
  #settings: Settings
  /** Those of the settings, and any that reloads have retired until `#tidyAt`. */
  #limits: Limits
  #tidyAt = Infinity
  /** The clock that the usage was measured on, for a reload to read. */
  #time: Time | undefined

  constructor(settings: Settings, reporter: Reporter, room: WaitingRoom, reportsQuotas = true) {
    this.#reportsQuotas = reportsQuotas
    this.#settings = settings
    this.#reporter = reporter
    this.#room = room
    this.#limits = settings.limits
    this.#keyed = this.#newTable()
  }

  get settings(): Settings {
    return this.#settings
  }

  take(time: Time, key: Key, cost: number): Decision {
    const answer = this.#decide(time, this.#settings.perKey ? key : undefined, cost)
    return decisionOf(answer, millisUntil(answer.turn, answer.now))
  }

  /** `undefined` if the call may go on at once. Otherwise its refusal or its wait. */
  admit(call: Call, givenKey: Key, cost: number): Effect.Effect<void, RateLimited> | undefined {
    const key = this.#settings.perKey ? givenKey : undefined
    const answer = this.#decide(call.state.time, key, cost)
    if (answer.turn !== answer.now && this.#mayQueue(call, answer)) {
      // The fiber can be made to yield on its way here, so the decision is made again.
      return Effect.withFiberRuntime((fiber) => this.#enqueue(fiber, call, key, cost) ?? Effect.void)
    }
    return this.#conclude(call, answer)
  }

  state(nowMillis: number): Details {
    const limits = this.#limits
    const now = toMicros(nowMillis)
    const remaining = this.#queues.has(undefined) ? 0 : limits.remaining(this.#unkeyed ?? limits.create(now), now)
    return { remaining, keys: this.#keyed.size, queued: this.#room.size }
  }

  /** What was spent stays spent. Waiters keep their order, and those that now would wait too long are refused. */
  change(settings: Settings): void {
    if (this.#time !== undefined) return this.#carryOver(settings, toMicros(this.#time.now()))
    // It has not been used yet.
    this.#settings = settings
    this.#limits = settings.limits
    this.#keyed = this.#newTable()
  }

  #carryOver(settings: Settings, now: number): void {
    for (const queue of this.#queues.values()) this.#serve(queue, now)
    const { convert, limits, tidyAt } = carryOver(this.#limits, settings.limits.rules, now)
    const wasPerKey = this.#settings.perKey
    this.#settings = settings
    this.#limits = limits
    this.#tidyAt = tidyAt
    this.#unkeyed &&= convert(this.#unkeyed)
    this.#inherited &&= convert(this.#inherited)
    this.#keyed.replaceAll(convert)
    if (settings.perKey && !wasPerKey) this.#inherited = this.#unkeyed && limits.copy(this.#unkeyed)
    else if (wasPerKey && !settings.perKey) {
      const usages = [this.#unkeyed ?? limits.create(now), ...this.#keyed.values()]
      this.#unkeyed = combine(limits, this.#newUsage(now), usages, now)
      this.#inherited = undefined
      this.#keyed = this.#newTable()
    }
    this.#keyed.resize(settings.maxKeys, now)
    for (const queue of this.#queues.values()) {
      const usage =
        queue.key === undefined && wasPerKey && !settings.perKey ? this.#unkeyed! : convert(queue.line.usage)
      queue.line.change(limits, usage, now)
      // The line and the table must share one usage, which the next reload may read from either.
      this.#keep(queue.key, usage, now, true)
      this.#serve(queue, now)
    }
  }

  #newTable(): KeyTable<Usage> {
    return new KeyTable({
      maxKeys: this.#settings.maxKeys,
      idleAt: (usage) => this.#limits.fullAt(usage, this.#limits.counted.length),
      onEvict: (_, wasIdle) => {
        if (!wasIdle) this.#reporter.announce({ _tag: "KeyEvicted" })
      }
    })
  }

  #newUsage(now: number): Usage {
    return this.#inherited === undefined ? this.#limits.create(now) : this.#limits.copy(this.#inherited)
  }

  #decide(time: Time, key: Key, cost: number): Answer {
    this.#time = time
    const now = toMicros(time.now())
    if (now >= this.#tidyAt) this.#carryOver(this.#settings, now)
    const limits = this.#limits
    const line = this.#queues.size === 0 ? undefined : this.#lineOf(key, now)
    const known = key === undefined ? this.#unkeyed : this.#keyed.get(key)
    if (line !== undefined) {
      const turn = !limits.canEverFit(cost) ? Infinity : cost === 0 ? now : line.turnOf(cost, now)
      return { limits, usage: line.forecast, now, isSpokenFor: true, turn }
    }
    const usage = known ?? this.#newUsage(now)
    const turn = !limits.canEverFit(cost) ? Infinity : cost === 0 ? now : limits.turnOf(usage, cost, now)
    if (turn === now && cost > 0) {
      limits.charge(usage, now, cost, now)
      if (known === undefined) this.#keep(key, usage, now, cost > 1 && 2 * cost > limits.maxCost)
    }
    return { limits, usage, now, isSpokenFor: false, turn }
  }

  /** A key is busy once it comes back, or if it spends most of its allowance in one heavy call. */
  #keep(key: Key, usage: Usage, now: number, isBusy: boolean): void {
    if (key === undefined) this.#unkeyed = usage
    else {
      this.#keyed.set(key, usage, now)
      if (isBusy) this.#keyed.get(key)
    }
  }

  #conclude(call: Call, answer: Answer): Effect.Effect<never, RateLimited> | undefined {
    if (this.#reportsQuotas) reportQuotas(call, answer)
    return answer.turn === answer.now ? undefined : refuse(this.#reporter, call, millisUntil(answer.turn, answer.now))
  }

  #mayQueue(call: Call, { now, turn }: Answer): boolean {
    const { maxWaitMillis, queue } = this.#settings
    const patience = patienceOf(call, maxWaitMillis)
    return patience > 0 && turn !== Infinity && turn - now <= patience + ROUNDING_MICROS && this.#room.size < queue
  }

  #enqueue(fiber: AnyFiber, call: Call, key: Key, cost: number): Effect.Effect<void, RateLimited> | undefined {
    const answer = this.#decide(call.state.time, key, cost)
    const { limits, now, turn, usage } = answer
    if (turn === now || !this.#mayQueue(call, answer)) return this.#conclude(call, answer)
    const queue = this.#queues.get(idOf(key)) ?? { key, line: new Line(limits, usage, now), fiber, timer: undefined }
    this.#queues.set(idOf(key), queue)
    const caller = new Caller(call, cost, now + patienceOf(call, this.#settings.maxWaitMillis))
    queue.line.join(caller, turn, now)
    this.#serve(queue, now)
    const parked = this.#room.park(call, caller, () => {
      const leftAt = toMicros(call.now())
      queue.line.leave(caller, leftAt)
      this.#serve(queue, leftAt)
    })
    return Effect.flatMap(parked, () =>
      caller.state === "admitted"
        ? Effect.void
        : refuse(this.#reporter, call, Math.max(1, millisUntil(caller.missedTurn, toMicros(call.now()))))
    )
  }

  /** The key's line, if it still has waiters once those that are due have been served. */
  #lineOf(key: Key, now: number): Line<Caller> | undefined {
    const queue = this.#queues.get(idOf(key))
    return queue !== undefined && this.#serve(queue, now) ? queue.line : undefined
  }

  /** Wakes the waiters that are due and sets the timer for the next. Returns whether any still wait. */
  #serve(queue: Queue, now: number): boolean {
    const { fiber, key, line } = queue
    for (let caller = line.serve(now); caller !== undefined; caller = line.serve(now)) {
      const isSpokenFor = line.nextTurn !== undefined
      const usage = isSpokenFor ? line.forecast : line.usage
      if (this.#reportsQuotas) reportQuotas(caller.call, { limits: this.#limits, usage, now, isSpokenFor })
    }
    const turn = line.nextTurn
    if (turn !== undefined && turn === queue.timer?.turn) return true
    queue.timer?.cancel()
    if (turn === undefined) {
      this.#queues.delete(idOf(key))
      this.#keep(key, line.usage, now, true)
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
