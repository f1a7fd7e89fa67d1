/**
 * Keeps attempts waiting in this process, where waiting costs the dependency nothing, until some rules let them go.
 * `WaitingBreaker`, `Pacing` and `DeadlineLimit` are each a gate with one rule. `Auto` puts all three in one gate, so
 * that a call waits in one queue under one bound, and every rule is asked at the moment when it is sent.
 */
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import type * as Exit from "effect/Exit"
import type { Call } from "../../kernel/call.js"
import { afterwards, type Details } from "../../kernel/chain.js"
import { BreakerOpen, originOf, Overloaded } from "../../kernel/errors.js"
import { gauges, type Update } from "../../kernel/metrics.js"
import type { Reporter } from "../../kernel/reporter.js"
import { countsAgainst, errorOf, isInterruption } from "../../kernel/verdict.js"
import { rankOf, WaitingRoom } from "../../kernel/waitingRoom.js"
import { MinHeap } from "../../lib/minHeap.js"
import type { Rejection } from "../../lib/waitQueue.js"
import { Lane } from "./lane.js"
import { PerKey, type WaitingSettings } from "./perKey.js"
import { type Refusal, type RuleMaker, Ticket, Traffic } from "./traffic.js"

type AnyExit = Exit.Exit<unknown, unknown>

export class Gate {
  readonly lanes: PerKey<Lane>
  #inFlight = 0
  /** The lanes that have waiters, longest first. */
  readonly #occupied = new MinHeap<Lane>()
  readonly #room: WaitingRoom
  readonly #showInFlight: Update

  constructor(
    private readonly reporter: Reporter,
    private readonly settings: () => WaitingSettings,
    makers: ReadonlyArray<RuleMaker>
  ) {
    const create = (isCommon: boolean) => {
      const traffic = new Traffic(settings)
      return new Lane(
        traffic,
        makers.map((make) => make(traffic, isCommon))
      )
    }
    this.lanes = new PerKey(settings, create, reporter)
    this.#room = new WaitingRoom(reporter)
    this.#showInFlight = reporter.gauge(gauges.inFlight)
    this.#showInFlight(0)
  }

  readonly state = (now: number): Details => ({
    inFlight: this.#inFlight,
    queued: this.#room.size,
    ...(this.settings().perKey
      ? { keys: this.lanes.size }
      : Object.fromEntries(this.lanes.common.rules.flatMap((rule) => Object.entries(rule.state(now)))))
  })

  /** The `run` of a cooperative stage. Its errors are `Overloaded`, and `BreakerOpen` if a rule asks for that. */
  readonly run = <A, E, R>(next: (call: Call) => Effect.Effect<A, E, R>, call: Call): Effect.Effect<A, E, R> => {
    if (!(Number.isFinite(call.permits) && call.permits >= 0)) return this.#reject(call, "permits")
    const now = call.now()
    const lane = this.lanes.of(call)
    const ticket = new Ticket(rankOf(call), now + call.remainingMillis(), call.key)
    ticket.permits = call.permits
    ticket.isRetry = call.attempt > 1
    ticket.isRepeatable = call.mayHedge
    const send = () => {
      this.#showInFlight(++this.#inFlight)
      return afterwards(next(call), (exit) => this.#ended(lane, ticket, call, exit))
    }
    if (lane.trySend(ticket, now)) return send()

    const refusal = lane.refusal(ticket.deadlineAt, call.mayWait, now)
    if (refusal !== undefined) return this.#refuse(call, refusal)
    if (!call.mayWait) return this.#reject(call, "full")
    lane.offer(ticket, this.#makeRoom(lane, ticket, call), now)
    if (ticket.state !== "waiting") return this.#reject(call, ticket.state as Rejection)
    // Without a deadline, the call would wait for as long as the dependency is down.
    if (ticket.deadlineAt === Infinity) ticket.expiresAt = now + this.settings().timeoutMillis
    this.#drain(lane, call)
    const admitted = this.#room.awaitAdmission(call, ticket, (outcome) => {
      lane.end(ticket, outcome)
      this.#drain(lane, call)
    })
    return Effect.matchCauseEffect(admitted as Effect.Effect<void>, {
      onSuccess: send,
      onFailure: (cause) => {
        if (ticket.state === "admitted") lane.release(ticket)
        this.#drain(lane, call)
        return Effect.failCause(cause)
      }
    })
  }

  /** When every place is taken, a key that has more waiters gives one up, so that one key cannot shut out the rest. */
  #makeRoom(lane: Lane, ticket: Ticket, call: Call): boolean {
    if (this.#room.size < this.settings().maxWaiting) return true
    const longest = this.#occupied.at(0)
    const victim = longest === lane ? undefined : longest?.last()
    if (victim === undefined || victim.rank < ticket.rank) return false
    if (victim.rank === ticket.rank && longest!.size <= lane.size + 1) return false
    longest!.end(victim, "displaced")
    this.#drain(longest!, call)
    return true
  }

  #ended(lane: Lane, ticket: Ticket, call: Call, exit: AnyExit): void {
    const now = call.now()
    const verdict = call.verdict(exit)
    if (verdict === "success") {
      // Time that an inner stage kept the attempt back is not the dependency's.
      const startedAt = Math.max(ticket.sentAt, call.workStartedAt ?? 0)
      lane.succeeded(ticket, call.wasPausedSince(startedAt) ? undefined : now - startedAt, now)
    } else if (countsAgainst(verdict)) {
      const wasCut = isInterruption(exit) || originOf(errorOf(exit)) !== undefined
      const askedMillis = wasCut ? 0 : call.retryAfterMillis(exit)
      lane.failed(ticket, { wasCut, retryAfterMillis: askedMillis === Infinity ? 0 : askedMillis }, now)
    }
    let isReleased = false
    call.whenReleased(exit, (last) => {
      isReleased = true
      if (verdict === "success" && countsAgainst(last)) {
        lane.failed(ticket, { wasCut: false, retryAfterMillis: 0 }, call.now())
      }
      lane.release(ticket)
      this.#showInFlight(--this.#inFlight)
      this.#drain(lane, call)
    })
    if (!isReleased) this.#drain(lane, call)
  }

  /** Follows every change to a lane. `call` lends its clock. A lane has a timer only while it has waiters. */
  #drain(lane: Lane, call: Call): void {
    if (lane.size === 0 && lane.rank === 0) return
    const now = call.now()
    const at = lane.drain(now)
    if (lane.rank === 0) this.#occupied.add(lane)
    this.#occupied.rerank(lane, -lane.size)
    if (lane.size === 0) this.#occupied.remove(lane)
    else if (at >= (lane.timer?.at ?? Infinity)) return
    lane.timer?.cancel()
    lane.timer = undefined
    if (at === Infinity) return
    const cancel = call.state.time.setTimer(call.state.fiber, Math.max(at - now, LEAST_DELAY_MILLIS), () => {
      lane.timer = undefined
      this.#drain(lane, call)
    })
    lane.timer = { at, cancel }
  }

  #reject(call: Call, reason: Rejection): Effect.Effect<never> {
    return this.#room.refuse(call, reason) as Effect.Effect<never>
  }

  #refuse(call: Call, { error, retryAfterMillis }: Refusal): Effect.Effect<never> {
    const retryAfter = Duration.millis(Math.ceil(retryAfterMillis))
    const refused: Effect.Effect<never, unknown> =
      error === "BreakerOpen"
        ? this.reporter.refuse(call, BreakerOpen, { retryAfter })
        : this.reporter.refuse(call, Overloaded, { reason: "max-wait", retryAfter })
    return refused as Effect.Effect<never>
  }
}

/** A shorter delay can be lost in a clock's rounding, and the timer would then fire for ever at one instant. */
const LEAST_DELAY_MILLIS = 0.001
