/**
 * Keeps attempts waiting in this process, where waiting costs the dependency nothing, until some rules let them go.
 * `WaitingBreaker`, `Pacing` and `DeadlineLimit` are each a send queue with one rule. `Auto` has one with all three, so
 * that a call waits in one place under one bound, and every rule is asked at the moment when it is sent.
 */
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import type * as Exit from "effect/Exit"
import type { Call } from "../../kernel/call.js"
import type { CallView } from "../../kernel/callView.js"
import { afterwards, type Details } from "../../kernel/chain.js"
import { BreakerOpen, originOf, Overloaded } from "../../kernel/errors.js"
import { verdictForAllKeys } from "../../kernel/keyLimit.js"
import { gauges, type Update } from "../../kernel/metrics.js"
import type { Reporter } from "../../kernel/reporter.js"
import { errorOf, isInterruption } from "../../kernel/verdict.js"
import { rankOf, WaitingRoom } from "../../kernel/waitingRoom.js"
import { MinHeap } from "../../lib/minHeap.js"
import type { Rejection } from "../../lib/waitQueue.js"
import { Backlog } from "./backlog.js"
import { PerKey, type WaitingSettings } from "./perKey.js"
import { type Refusal, type RuleMaker, Ticket, Traffic } from "./traffic.js"

type AnyExit = Exit.Exit<unknown, unknown>

export class SendQueue {
  readonly backlogs: PerKey<Backlog>
  #inFlight = 0
  /** The backlogs that have waiters, longest first. */
  readonly #occupied = new MinHeap<Backlog>()
  readonly #room: WaitingRoom
  readonly #showInFlight: Update

  constructor(
    private readonly reporter: Reporter,
    private readonly settings: () => WaitingSettings,
    makers: ReadonlyArray<RuleMaker>
  ) {
    const create = (isCommon: boolean) => {
      const traffic = new Traffic(settings)
      return new Backlog(
        traffic,
        makers.map((make) => make(traffic, isCommon))
      )
    }
    this.backlogs = new PerKey(settings, create, ({ rules }, wasIdle) => {
      for (const rule of rules) rule.forgotten?.()
      if (!wasIdle) reporter.announce({ _tag: "KeyEvicted" })
    })
    this.#room = new WaitingRoom(reporter)
    this.#showInFlight = reporter.gauge(gauges.inFlight)
    this.#showInFlight(0)
  }

  readonly state = (now: number): Details => ({
    inFlight: this.#inFlight,
    queued: this.#room.size,
    ...(this.settings().perKey
      ? { keys: this.backlogs.size }
      : Object.fromEntries(this.backlogs.common.rules.flatMap((rule) => Object.entries(rule.state(now)))))
  })

  /** The `run` of a cooperative stage. Its errors are `Overloaded`, and `BreakerOpen` if a rule asks for that. */
  readonly run = <A, E, R>(next: (call: Call) => Effect.Effect<A, E, R>, call: Call): Effect.Effect<A, E, R> => {
    if (!(Number.isFinite(call.permits) && call.permits >= 0)) return this.#reject(call, "permits")
    const now = call.now()
    const backlog = this.backlogs.of(call)
    const ticket = new Ticket(rankOf(call), now + call.remainingMillis(), call.key)
    ticket.permits = call.permits
    ticket.isRetry = call.attempt > 1
    ticket.isRepeatable = call.repeatable === true && call.mayHedge
    const send = () => {
      this.#showInFlight(++this.#inFlight)
      return afterwards(next(call), (exit) => this.#ended(backlog, ticket, call, exit))
    }
    if (backlog.trySend(ticket, now)) return send()

    const refusal = backlog.refusal(ticket.deadlineAt, call.mayWait, now)
    if (refusal !== undefined) return this.#refuse(call, refusal)
    if (!call.mayWait) return this.#reject(call, "full")
    backlog.offer(ticket, this.#makeRoom(backlog, ticket, call), now)
    if (ticket.state !== "waiting") return this.#reject(call, ticket.state as Rejection)
    // Without a deadline, the call would wait for as long as the dependency is down.
    if (ticket.deadlineAt === Infinity) ticket.expiresAt = now + this.settings().timeoutMillis
    this.#drain(backlog, call)
    const admitted = this.#room.awaitAdmission(call, ticket, (outcome) => {
      backlog.end(ticket, outcome)
      this.#drain(backlog, call)
    })
    return Effect.matchCauseEffect(admitted as Effect.Effect<void>, {
      onSuccess: send,
      onFailure: (cause) => {
        if (ticket.state === "admitted") backlog.release(ticket)
        this.#drain(backlog, call)
        return Effect.failCause(cause)
      }
    })
  }

  /** When every place is taken, a key that has more waiters gives one up, so that one key cannot shut out the rest. */
  #makeRoom(backlog: Backlog, ticket: Ticket, call: Call): boolean {
    if (this.#room.size < this.settings().maxWaiting) return true
    const longest = this.#occupied.at(0)
    const victim = longest === backlog ? undefined : longest?.last()
    if (victim === undefined || victim.rank < ticket.rank) return false
    if (victim.rank === ticket.rank && longest!.size <= backlog.size + 1) return false
    longest!.end(victim, "displaced")
    this.#drain(longest!, call)
    return true
  }

  #ended(backlog: Backlog, ticket: Ticket, call: Call, exit: AnyExit): void {
    const now = call.now()
    const own = call.verdict(exit)
    const verdict = this.settings().perKey ? own : verdictForAllKeys(call, exit, own)
    // An error that nothing recognises says nothing about the dependency.
    if (verdict === "success") {
      // Time that an inner stage kept the attempt back is not the dependency's.
      const startedAt = Math.max(ticket.sentAt, call.workStartedAt ?? 0)
      const isTimed = !call.isPacedByCaller && !call.wasPausedSince(startedAt)
      backlog.succeeded(ticket, isTimed ? now - startedAt : undefined, now)
    } else if (verdict === "transient") {
      const wasCut = isInterruption(exit) || originOf(errorOf(exit)) !== undefined
      // A wait that a call inside the work was asked for speaks of another dependency.
      const askedMillis = wasCut ? 0 : (call as CallView).waitAskedBy(exit)
      backlog.failed(ticket, { wasCut, retryAfterMillis: askedMillis === Infinity ? 0 : askedMillis }, now)
    }
    let isReleased = false
    call.whenReleased(exit, (last) => {
      isReleased = true
      if (verdict === "success" && last === "transient") {
        backlog.failed(ticket, { wasCut: false, retryAfterMillis: 0 }, call.now())
      }
      backlog.release(ticket)
      this.#showInFlight(--this.#inFlight)
      this.#drain(backlog, call)
    })
    if (!isReleased) this.#drain(backlog, call)
  }

  /** Follows every change to a backlog, which has a timer only while it has waiters. `call` lends its clock. */
  #drain(backlog: Backlog, call: Call): void {
    if (backlog.size === 0 && backlog.rank === 0) return
    const now = call.now()
    const at = backlog.drain(now)
    if (backlog.rank === 0) this.#occupied.add(backlog)
    this.#occupied.rerank(backlog, -backlog.size)
    if (backlog.size === 0) this.#occupied.remove(backlog)
    else if (at >= (backlog.timer?.at ?? Infinity)) return
    backlog.timer?.cancel()
    backlog.timer = undefined
    if (at === Infinity) return
    const cancel = call.state.time.setTimer(call.state.fiber, Math.max(at - now, LEAST_DELAY_MILLIS), () => {
      backlog.timer = undefined
      this.#drain(backlog, call)
    })
    backlog.timer = { at, cancel }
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
