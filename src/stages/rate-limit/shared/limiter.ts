/**
 * A rate limiter whose state is in a store. A decision is one operation there, or none if its answer is known.
 */
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import { ROUNDING_MICROS } from "../line.js"
import { shortKey } from "../../../lib/shortKey.js"
import type { Call } from "../../../kernel/call.js"
import { localError, type RateLimited, StoreUnavailable } from "../../../kernel/errors.js"
import type { Details } from "../../../kernel/chain.js"
import type { Reporter } from "../../../kernel/reporter.js"
import { StoreClient } from "../../../store/client.js"
import { StoreFailure, type StoreKey } from "../../../store/operation.js"
import type { Service } from "../../../store/service.js"
import type { Done } from "../../../store/requestTimeouts.js"
import { type AnyFiber, timeOf } from "../../../kernel/time.js"
import {
  counted,
  type Decision,
  decisionOf,
  millisUntil,
  patienceOf,
  refuse,
  reportQuotas,
  toMicros
} from "../decision.js"
import { Lane, LaneWaiter } from "./lane.js"
import { LocalLimiter } from "../local.js"
import { type Ask, giveBack, type Reserve, reserveIn, type Ticket } from "./operations.js"
import { Refusals, type Ruling } from "./refusals.js"
import { type SharedSettings, standInSettingsOf } from "./settings.js"
import { StartPacer, startSettingsOf } from "../startPacer.js"
import { WaitingRoom } from "../../../kernel/waitingRoom.js"

type Key = string | undefined
/** `"late"` if the call's turn passed during a pause of this process. */
type Admission = Effect.Effect<"late" | void, RateLimited | StoreUnavailable>

/** One count in the store: of admissions, or of late starts. A reload replaces it, and a call keeps the one it began with. */
interface Setup {
  readonly settings: SharedSettings
  readonly reserve: Reserve
  readonly refusals: Refusals
  readonly isForStarts: boolean
  /** The newest lane of each key that has waiters. Bounded by `queue`. */
  readonly lanes: Map<Key, Lane>
}

const setupOf = (settings: SharedSettings, isForStarts = false): Setup => {
  const { limits, maxKeys } = settings
  // Once its charge has been refilled, a grant would come on top of a whole new allowance.
  const refillMicros = Math.max(...limits.rules.map((rule) => rule.perMicros * Math.max(1, rule.capacity / rule.limit)))
  const validMillis = ({ patience }: Ask) => (patience + refillMicros) / 1000
  const reserve = { ...reserveIn(limits, isForStarts ? "start/" : ""), validMillis }
  return { settings, reserve, refusals: new Refusals(limits, maxKeys), isForStarts, lanes: new Map() }
}

const storeKeyOf = ({ settings }: Setup, key: Key): StoreKey => ({ kind: "rate", name: settings.name, key })

const waitMillisOf = ({ isGranted, now, turn }: Ruling): number => (isGranted ? 0 : Math.max(1, millisUntil(turn, now)))

export class SharedLimiter {
  readonly #reporter: Reporter
  readonly #client: StoreClient
  readonly #room: WaitingRoom
  readonly #standIn: LocalLimiter
  readonly #pacer = new StartPacer(
    () => this.settings,
    (call, key, cost) => this.#countStart(call, key, cost)
  )
  #setup: Setup
  #startSetup: Setup
  /** Calls that may come back from the store with a turn to wait for. They count against `queue`. */
  #mayYetWait = 0

  constructor(settings: SharedSettings, store: Service, reporter: Reporter) {
    this.#setup = setupOf(settings)
    this.#startSetup = setupOf(startSettingsOf(settings), true)
    this.#reporter = reporter
    this.#client = new StoreClient(store, reporter, settings.storeTimeoutMillis)
    this.#client.require("rate")
    this.#room = new WaitingRoom(reporter)
    this.#standIn = new LocalLimiter(standInSettingsOf(settings), reporter, this.#room)
  }

  get settings(): SharedSettings {
    return this.#setup.settings
  }

  state(): Details {
    return { queued: this.#room.size, storeAvailable: this.#client.isAvailable }
  }

  change(settings: SharedSettings): void {
    this.#setup = setupOf(settings)
    this.#startSetup = setupOf(startSettingsOf(settings), true)
    this.#client.timeoutMillis = settings.storeTimeoutMillis
    this.#standIn.change(standInSettingsOf(settings))
  }

  take(fiber: AnyFiber, givenKey: Key, cost: number): Effect.Effect<Decision, StoreUnavailable> {
    const setup = this.#setup
    const { limits, perKey } = setup.settings
    const key = perKey ? givenKey : undefined
    const canFit = limits.canEverFit(cost)
    // A cost that can never fit only reads the allowance.
    const ask = { cost: canFit ? cost : 0, patience: 0 }
    const now = toMicros(timeOf(fiber).now())
    const known = setup.refusals.recall(key, ask, now)
    if (known !== undefined) return this.#answer(decisionOf(known, waitMillisOf(known)))
    return Effect.async((resume) =>
      this.#ask(fiber, setup, key, ask, now, (ruling) =>
        resume(
          ruling instanceof StoreFailure
            ? this.#takeWithoutStore(fiber, key, cost, ruling)
            : this.#answer(decisionOf(ruling, canFit ? waitMillisOf(ruling) : Infinity))
        )
      )
    )
  }

  /** The `run` of a cooperative stage. */
  run<A, E, R>(
    next: (call: Call) => Effect.Effect<A, E, R>,
    call: Call
  ): Effect.Effect<A, E | RateLimited | StoreUnavailable, R> {
    const admission: Admission = Effect.withFiberRuntime((fiber) =>
      this.#admit(fiber, this.#setup, call, call.key, call.cost)
    )
    return Effect.flatMap(admission, (how) => this.#pacer.run(next, call, how === "late"))
  }

  /** A turn to start that passed during a pause is lost, and the call asks for another. */
  #countStart(call: Call, key: Key, cost: number): Admission {
    const admission: Admission = Effect.withFiberRuntime((fiber) =>
      this.#admit(fiber, this.#startSetup, call, key, cost)
    )
    return Effect.flatMap(admission, (how) => (how === "late" ? this.#countStart(call, key, cost) : Effect.void))
  }

  #admit(fiber: AnyFiber, setup: Setup, call: Call, givenKey: Key, cost: number): Admission {
    const { limits, maxWaitMillis, perKey, queue } = setup.settings
    if (!limits.canEverFit(cost)) return refuse(this.#reporter, call, Infinity)
    const key = perKey ? givenKey : undefined
    const patience = this.#room.size + this.#mayYetWait < queue ? patienceOf(call, maxWaitMillis) : 0
    const ask = { cost, patience: patience === 0 ? 0 : patience + ROUNDING_MICROS }
    const now = toMicros(call.now())
    const known = setup.refusals.recall(key, ask, now)
    if (known !== undefined) return this.#follow(fiber, setup, call, key, cost, known)

    let received: Ruling | StoreFailure | undefined
    let hasLeft = false
    const returnTurn = () => {
      if (hasLeft && !(received instanceof StoreFailure)) this.#giveBack(fiber, setup, key, received?.ticket)
    }
    const asking = Effect.async<Ruling | StoreFailure>((resume) =>
      this.#ask(fiber, setup, key, ask, now, (ruling) => {
        received = ruling
        returnTurn()
        resume(Effect.succeed(ruling))
      })
    )
    const place = patience > 0 ? 1 : 0
    this.#mayYetWait += place
    return Effect.matchCauseEffect(call.wait(asking), {
      onSuccess: (ruling) => {
        this.#mayYetWait -= place
        if (ruling instanceof StoreFailure) return this.#admitWithoutStore(setup, call, key, cost, ruling)
        return this.#follow(fiber, setup, call, key, cost, ruling)
      },
      onFailure: (cause) => {
        this.#mayYetWait -= place
        hasLeft = true
        returnTurn()
        return Exit.failCause(cause)
      }
    })
  }

  #answer(decision: Decision): Effect.Effect<Decision> {
    return Exit.succeed(counted(this.#reporter, decision))
  }

  #ask(fiber: AnyFiber, setup: Setup, key: Key, ask: Ask, sentAt: number, done: Done<Ruling>): void {
    this.#client.send(fiber, setup.reserve, storeKeyOf(setup, key), ask, (result) => {
      if (result instanceof StoreFailure) return done(result)
      done(setup.refusals.learn(key, ask.cost, result, { sentAt, receivedAt: toMicros(timeOf(fiber).now()) }))
    })
  }

  #follow(fiber: AnyFiber, setup: Setup, call: Call, key: Key, cost: number, ruling: Ruling): Admission {
    if (!setup.isForStarts) reportQuotas(call, ruling)
    if (!ruling.isGranted) return refuse(this.#reporter, call, waitMillisOf(ruling))
    if (ruling.ticket === undefined) return Effect.void
    const turn = toMicros(call.now()) + (ruling.turn - ruling.now)
    const waiter = new LaneWaiter()
    const slot = { turn, storeTurn: ruling.turn, giveBack: () => this.#giveBack(fiber, setup, key, ruling.ticket) }
    const lane = this.#laneFor(fiber, setup, key, cost, ruling.turn)
    lane.join(waiter, slot)
    return Effect.map(
      this.#room.park(call, waiter, () => lane.leave(waiter)),
      () => (waiter.isLate ? "late" : undefined)
    )
  }

  #laneFor(fiber: AnyFiber, { lanes }: Setup, key: Key, cost: number, storeTurn: number): Lane {
    const id = key === undefined ? undefined : shortKey(key)
    const newest = lanes.get(id)
    if (newest?.accepts(cost, storeTurn) === true) return newest
    const lane: Lane = new Lane(cost, fiber, () => {
      if (lanes.get(id) === lane) lanes.delete(id)
    })
    lanes.set(id, lane)
    return lane
  }

  #giveBack(fiber: AnyFiber, setup: Setup, key: Key, ticket: Ticket | undefined): void {
    if (ticket === undefined) return
    setup.refusals.forget(key)
    if (!setup.isForStarts) this.#setup.refusals.forget(key)
    this.#client.send(fiber, giveBack, storeKeyOf(setup, key), ticket)
  }

  #takeWithoutStore(
    fiber: AnyFiber,
    key: Key,
    cost: number,
    { reason }: StoreFailure
  ): Effect.Effect<Decision, StoreUnavailable> {
    const { limits, onStoreFailure } = this.settings
    const canFit = limits.canEverFit(cost)
    switch (onStoreFailure) {
      case "local":
        return this.#answer(this.#standIn.take(timeOf(fiber), key, canFit ? this.#localCost(cost) : NaN))
      case "allow": {
        const untouched = { limits, usage: limits.create(0), now: 0, isSpokenFor: false }
        return this.#answer(decisionOf(untouched, canFit ? 0 : Infinity))
      }
      case "reject":
        this.#reporter.announce({ _tag: "Refused", error: "StoreUnavailable" })
        return Exit.fail(localError(StoreUnavailable, { policy: this.#reporter.policy, reason }))
    }
  }

  #admitWithoutStore(setup: Setup, call: Call, key: Key, cost: number, { reason }: StoreFailure): Admission {
    // A call that was admitted is not failed for the second count's sake.
    if (setup.isForStarts && this.settings.onStoreFailure !== "allow") {
      return this.#standIn.starts.admit(call, key, this.#localCost(cost)) ?? Effect.void
    }
    switch (this.settings.onStoreFailure) {
      case "local":
        return this.#standIn.admissions.admit(call, key, this.#localCost(cost)) ?? Effect.void
      case "allow":
        return Effect.void
      case "reject":
        return this.#reporter.refuse(call, StoreUnavailable, { reason })
    }
  }

  /** A cost that fits the fleet's limit but not this instance's share takes the whole share. */
  #localCost(cost: number): number {
    return Math.min(cost, this.#standIn.settings.limits.maxCost)
  }
}
