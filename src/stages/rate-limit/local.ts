/**
 * A rate limiter whose state is in this process. A key has a line and a timer only while calls wait for it.
 */
import * as Effect from "effect/Effect"
import { KeyTable } from "../../lib/keyTable.js"
import type { Usage } from "./algorithms/limits.js"
import { Line, ROUNDING_MICROS } from "./line.js"
import { shortKey } from "../../lib/shortKey.js"
import type { Call } from "../../kernel/call.js"
import type { RateLimited } from "../../kernel/errors.js"
import type { Details } from "../../kernel/chain.js"
import type { Reporter } from "../../kernel/reporter.js"
import { type AnyFiber, type Cancel, type Time, timeOf } from "../../kernel/time.js"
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
import { Sleeper, type WaitingRoom } from "./waiting.js"

type Key = string | undefined

/** What a key has while calls wait for it. */
interface Queue {
  readonly key: Key
  readonly line: Line<Sleeper>
  /** Lends its clock and scheduler to the timer. */
  readonly fiber: AnyFiber
  timer: { readonly turn: number; readonly cancel: Cancel } | undefined
}

interface Answer extends Standing {
  /** When the cost fits. It has been spent if that is `now`. */
  readonly turn: number
}

const idOf = (key: Key): Key => (key === undefined ? undefined : shortKey(key))

export class LocalLimiter {
  readonly #reporter: Reporter
  readonly #room: WaitingRoom
  readonly #keyed: KeyTable<Usage>
  #unkeyed: Usage | undefined
  /** Bounded by `queue`. A line holds its key's usage too, so an eviction cannot reset a key that has waiters. */
  readonly #queues = new Map<Key, Queue>()
  #settings: Settings
  /** The clock that the usage was measured on, for a reload to read. */
  #time: Time | undefined

  constructor(settings: Settings, reporter: Reporter, room: WaitingRoom) {
    this.#settings = settings
    this.#reporter = reporter
    this.#room = room
    this.#keyed = new KeyTable({
      maxKeys: settings.maxKeys,
      idleAt: (usage) => this.#settings.limits.fullAt(usage),
      onEvict: (_, wasIdle) => {
        if (!wasIdle) reporter.announce({ _tag: "KeyEvicted" })
      }
    })
  }

  get settings(): Settings {
    return this.#settings
  }

  take(time: Time, key: Key, cost: number): Decision {
    const answer = this.#decide(time, this.#settings.perKey ? key : undefined, cost)
    return decisionOf(answer, millisUntil(answer.turn, answer.now))
  }

  /** `undefined` if the call may go on at once. Otherwise its refusal or its wait. */
  admit(call: Call, cost: number): Effect.Effect<void, RateLimited> | undefined {
    const key = this.#settings.perKey ? call.key : undefined
    const answer = this.#decide(call.state.time, key, cost)
    if (answer.turn !== answer.now && this.#mayQueue(call, answer)) {
      // The fiber can be made to yield on its way here, so the decision is made again.
      return Effect.withFiberRuntime((fiber) => this.#enqueue(fiber, call, key, cost) ?? Effect.void)
    }
    return this.#conclude(call, answer)
  }

  state(nowMillis: number): Details {
    const { limits } = this.#settings
    const now = toMicros(nowMillis)
    const remaining = this.#queues.has(undefined) ? 0 : limits.remaining(this.#unkeyed ?? limits.create(now), now)
    return { remaining, keys: this.#keyed.size, queued: this.#room.size }
  }

  /** What was spent stays spent. Waiters keep their order, and those that now would wait too long are refused. */
  change(settings: Settings): void {
    const now = toMicros(this.#time?.now() ?? 0)
    for (const queue of this.#queues.values()) this.#serve(queue, now)
    const convert = settings.limits.inheritFrom(this.#settings.limits, now)
    this.#settings = settings
    this.#unkeyed &&= convert(this.#unkeyed)
    this.#keyed.replaceAll(convert)
    this.#keyed.resize(settings.maxKeys, now)
    for (const queue of this.#queues.values()) {
      for (const [sleeper, turn] of queue.line.change(settings.limits, convert(queue.line.usage), now)) {
        sleeper.wake(refuse(this.#reporter, sleeper.call, Math.max(1, millisUntil(turn, now))))
      }
      this.#serve(queue, now)
    }
  }

  #decide(time: Time, key: Key, cost: number): Answer {
    this.#time = time
    const now = toMicros(time.now())
    const { limits } = this.#settings
    const line = this.#queues.size === 0 ? undefined : this.#lineOf(key, now)
    const known = key === undefined ? this.#unkeyed : this.#keyed.get(key)
    if (line !== undefined) {
      const turn = !limits.canEverFit(cost) ? Infinity : cost === 0 ? now : line.turnOf(cost, now)
      return { limits, usage: line.forecast, now, isSpokenFor: true, turn }
    }
    const usage = known ?? limits.create(now)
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
    reportQuotas(call, answer)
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
    const sleeper = new Sleeper(call, cost, now + patienceOf(call, this.#settings.maxWaitMillis))
    const place = queue.line.join(sleeper, turn, now)
    this.#serve(queue, now)
    return this.#room.wait(sleeper, () => {
      const leftAt = toMicros(call.now())
      queue.line.leave(place, leftAt)
      this.#serve(queue, leftAt)
    })
  }

  /** The key's line, if it still has waiters once those that are due have been served. */
  #lineOf(key: Key, now: number): Line<Sleeper> | undefined {
    const queue = this.#queues.get(idOf(key))
    return queue !== undefined && this.#serve(queue, now) ? queue.line : undefined
  }

  /** Wakes the waiters that are due and sets the timer for the next. Returns whether any still wait. */
  #serve(queue: Queue, now: number): boolean {
    const { fiber, key, line } = queue
    for (let sleeper = line.serve(now); sleeper !== undefined; sleeper = line.serve(now)) {
      const isSpokenFor = line.nextTurn !== undefined
      const usage = isSpokenFor ? line.forecast : line.usage
      reportQuotas(sleeper.call, { limits: this.#settings.limits, usage, now, isSpokenFor })
      sleeper.wake(Effect.void)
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
