/**
 * One count that a shared rate limiter keeps in its store: of admissions, or of late starts. A decision is one
 * operation there, or none if its answer is known or its cost has been leased.
 */
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import { callback } from "../../../compat/regions.js"
import type { Call } from "../../../kernel/call.js"
import type { RateLimited } from "../../../kernel/errors.js"
import type { Reporter } from "../../../kernel/reporter.js"
import { type AnyFiber, timeOf } from "../../../kernel/time.js"
import { rankOf, type WaitingRoom } from "../../../kernel/waitingRoom.js"
import { idOf, type Key } from "../../../lib/keyTable.js"
import { Waiter } from "../../../lib/waitQueue.js"
import type { StoreClient } from "../../../store/client.js"
import { StoreFailure, type StoreKey } from "../../../store/operation.js"
import type { Done } from "../../../store/requestTimeouts.js"
import type { Limits } from "../algorithms/limits.js"
import { type Amend, Receipt } from "../charge.js"
import { type Change, type Claim, patienceOf, refuse, reportQuotas, type Stamp } from "../decision.js"
import { millisUntil, ROUNDING_MICROS, toMicros } from "../micros.js"
import { turnKeyOf } from "../settings.js"
import { WallClock } from "../wallClock.js"
import { KeyQueue, type KeyStore } from "./keyQueue.js"
import { LaneWaiter } from "./lane.js"
import { Leases } from "./leases.js"
import { type Ask, giveBack, type Operations, operationsOf, type Reversal } from "./operations.js"
import { RefusedKeys, type Reply, replyOf } from "./replies.js"
import type { SharedSettings } from "./settings.js"

const MOST_SPARE_TURNS = 100_000

type Entry = Effect.Effect<Receipt | StoreFailure, RateLimited>

export const waitMillisOf = ({ isGranted, now, turn }: Reply): number =>
  isGranted ? 0 : Math.max(1, millisUntil(turn, now))

export class Counter {
  #operations = new WeakMap<Limits, Operations>()
  #refused: RefusedKeys
  readonly #leases: Leases
  readonly #clock = new WallClock()
  /** Bounded by `queue` and the spare turns. */
  readonly #queues = new Map<Key, KeyQueue>()
  readonly #spareRoom = { left: MOST_SPARE_TURNS }
  /** Calls that may come back from the store with a turn to wait for. They count against `queue`. */
  #mayYetWait = 0

  constructor(
    public settings: SharedSettings,
    private readonly isForStarts: boolean,
    private readonly client: StoreClient,
    private readonly reporter: Reporter,
    private readonly room: WaitingRoom
  ) {
    this.#refused = new RefusedKeys(settings.maxKeys)
    this.#leases = new Leases(client, (key) => this.#storeKeyOf(key))
  }

  change(settings: SharedSettings): void {
    this.settings = settings
    this.#operations = new WeakMap()
    this.#refused = new RefusedKeys(settings.maxKeys)
  }

  operationsFor({ plan }: Claim): Operations {
    const limits = plan ?? this.settings.limits
    let operations = this.#operations.get(limits)
    if (operations === undefined) {
      const timed = this.client.hasUnixClock ? limits : limits.onClock(this.#clock.epoch)
      operations = this.isForStarts ? operationsOf(timed, "start/") : operationsOf(timed, "", this.settings.lease)
      this.#operations.set(limits, operations)
    }
    return operations
  }

  /** The store's reply, if it need not be asked. */
  recall(fiber: AnyFiber, key: Key, operations: Operations, ask: Ask, now: number): Reply | undefined {
    const mayLease = operations.leaseMicros > 0 && (this.#queues.size === 0 || !this.#queues.has(idOf(key)))
    const leased = mayLease ? this.#leases.spend(fiber, key, operations, ask.cost, now) : undefined
    return leased ?? this.#refused.recall(key, operations.limits, ask, now)
  }

  ask(fiber: AnyFiber, key: Key, operations: Operations, ask: Ask, sentAt: number, done: Done<Reply>): void {
    const refused = this.#refused
    const time = timeOf(fiber)
    this.#clock.follow(time)
    this.client.send(fiber, operations.reserve, this.#storeKeyOf(key), ask, (answer) => {
      const receivedAt = toMicros(time.now())
      if (answer instanceof StoreFailure) {
        return done(refused.recall(key, operations.limits, ask, receivedAt, true) ?? answer)
      }
      const reply = replyOf(operations.limits, answer)
      if (!this.client.isEmbedded) refused.learn(key, ask.cost, reply, sentAt, receivedAt)
      if (operations.leaseMicros > 0) this.#leases.learn(key, operations, ask.cost, reply, receivedAt)
      if (this.#queues.size > 0) this.#queues.get(idOf(key))?.observe(reply)
      done(reply)
    })
  }

  admit(fiber: AnyFiber, call: Call, claim: Claim): Entry {
    const { cost, key } = claim
    const { maxWaitMillis, queue } = this.settings
    const operations = this.operationsFor(claim)
    if (!operations.stored.canEverFit(cost)) return refuse(this.reporter, call, Infinity)
    const wanted = patienceOf(call, maxWaitMillis)
    const isFull = () => this.room.size + this.#mayYetWait >= queue
    if (wanted > 0 && isFull()) this.#queues.get(idOf(key))?.displace(this.#placeOf(call), cost)
    const patience = wanted === 0 || isFull() ? 0 : wanted + ROUNDING_MICROS
    const ask = { cost, patience }
    const now = toMicros(call.now())
    const spare = patience > 0 ? this.#queues.get(idOf(key))?.takeSpare(claim, patience) : undefined
    const known = spare ?? this.recall(fiber, key, operations, ask, now)
    if (known !== undefined) return this.#follow(fiber, call, claim, known, now, patience)

    let reversal: Reversal | undefined
    let hasLeft = false
    const returnTurn = () => {
      if (hasLeft && reversal !== undefined) this.#keyStore(fiber, key).giveBack([reversal])
    }
    const asking = callback<Reply | StoreFailure>((resume) =>
      this.ask(fiber, key, operations, ask, now, (reply) => {
        if (!(reply instanceof StoreFailure)) reversal = reply.reversal
        returnTurn()
        resume(Effect.succeed(reply))
      })
    )
    const place = patience > 0 ? 1 : 0
    this.#mayYetWait += place
    return Effect.matchCauseEffect(call.wait(asking), {
      onSuccess: (reply) => {
        this.#mayYetWait -= place
        return reply instanceof StoreFailure
          ? Exit.succeed(reply)
          : this.#follow(fiber, call, claim, reply, now, patience)
      },
      onFailure: (cause) => {
        this.#mayYetWait -= place
        hasLeft = true
        returnTurn()
        return Exit.failCause(cause)
      }
    })
  }

  /** Applies a change and the claim's signed cost, in such a way that this instance's waiters and refusals follow. */
  adjust(fiber: AnyFiber, claim: Claim, change: Change, done: Done<Stamp>): void {
    const { cost, key } = claim
    this.#clock.follow(timeOf(fiber))
    if (change.isReset === true || change.blockMicros !== undefined) this.#leases.drop(key)
    const send = (sent: () => void) =>
      this.client.send(fiber, this.operationsFor(claim).amend, this.#storeKeyOf(key), { ...change, cost }, (answer) => {
        this.#refused.forget(key)
        if (!(answer instanceof StoreFailure)) this.#queues.get(idOf(key))?.observe(answer)
        sent()
        done(answer instanceof StoreFailure ? answer : { at: answer.now, generation: answer.resets })
      })
    const queue = this.#queues.get(idOf(key))
    if (queue === undefined) send(() => {})
    else queue.around(send)
  }

  #follow(fiber: AnyFiber, call: Call, claim: Claim, reply: Reply, askedAt: number, patience: number): Entry {
    const { key } = claim
    const known = this.#queues.size === 0 ? undefined : this.#queues.get(idOf(key))
    const waits = reply.isGranted ? reply.reversal !== undefined : patience > 0 && this.#mayTakeTurn(known, call, claim)
    if (!this.isForStarts && (reply.isGranted || !waits)) reportQuotas(call, reply)
    if (!waits) {
      return reply.isGranted
        ? Exit.succeed(this.#receipt(claim, reply))
        : refuse(this.reporter, call, waitMillisOf(reply))
    }
    const onEmpty = () => this.#queues.get(idOf(key)) === queue && this.#queues.delete(idOf(key))
    const queue: KeyQueue = known ?? new KeyQueue(fiber, this.#keyStore(fiber, key), reply, onEmpty, this.#spareRoom)
    this.#queues.set(idOf(key), queue)
    const waiter = new LaneWaiter(claim, rankOf(call), askedAt + patience, reply, turnKeyOf(call, this.settings))
    queue.join(waiter, reply)
    const parked = this.room.park(call, waiter, () => queue.leave(waiter))
    return Effect.flatMap(parked, (): Entry => {
      const { answer } = waiter
      if (answer instanceof StoreFailure) return Exit.succeed(answer)
      if (!this.isForStarts && !reply.isGranted) reportQuotas(call, answer)
      if (waiter.state !== "admitted") {
        return refuse(this.reporter, call, Math.max(1, millisUntil(answer.turn, answer.now)))
      }
      const receipt = this.#receipt(claim, answer)
      receipt.isLate = waiter.isLate
      return Exit.succeed(receipt)
    })
  }

  /** Whether a call that the store has refused could have the turn of one that waits here. */
  #mayTakeTurn(queue: KeyQueue | undefined, call: Call, { cost }: Claim): boolean {
    if (queue === undefined) return false
    return queue.mayOvertake(rankOf(call)) || queue.laneOwing(this.#placeOf(call), cost) !== undefined
  }

  /** Where a call would stand in a lane. */
  #placeOf(call: Call): Waiter {
    return new Waiter(rankOf(call), Infinity, turnKeyOf(call, this.settings))
  }

  #receipt(claim: Claim, { limits, resets, turn }: Reply): Receipt {
    return new Receipt(limits, claim, turn, resets, this.#amend)
  }

  readonly #amend: Amend = (fiber, claim, cost, stamp, done) =>
    this.adjust(fiber, { ...claim, cost }, { stamp }, (made) => done(made instanceof StoreFailure ? undefined : made))

  #keyStore(fiber: AnyFiber, key: Key): KeyStore {
    return {
      reserve: (claim, cost, patience, done) => {
        const operations = this.operationsFor(claim)
        const now = toMicros(timeOf(fiber).now())
        if (operations.stored.canEverFit(cost)) return this.ask(fiber, key, operations, { cost, patience }, now, done)
        // A reload has cut the limit below this cost.
        this.ask(fiber, key, operations, { cost: 0, patience: 0 }, now, (reply) =>
          done(reply instanceof StoreFailure ? reply : { ...reply, isGranted: false, turn: Infinity })
        )
      },
      giveBack: (reversals, done) => {
        this.#refused.forget(key)
        this.client.send(fiber, giveBack, this.#storeKeyOf(key), reversals, (count) =>
          done?.(count instanceof StoreFailure ? undefined : count)
        )
      }
    }
  }

  #storeKeyOf(key: Key): StoreKey {
    return { kind: "rate", name: this.settings.name, key }
  }
}
