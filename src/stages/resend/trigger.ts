/**
 * Adds an attempt to a call's race when its newest one is overdue.
 */
import type * as Effect from "effect/Effect"
import type * as Exit from "effect/Exit"
import type { Call } from "../../kernel/call.js"
import { at, causeChain, type Link } from "../../kernel/diagnosis/chain.js"
import { statusOf } from "../../kernel/diagnosis/response.js"
import { pushbackMillis } from "../../kernel/pushback.js"
import type { Reporter } from "../../kernel/reporter.js"
import { payloadOf, type Verdict } from "../../kernel/verdict.js"
import { type Attempts, race, type Trigger } from "../hedge/race.js"
import type { Traffic } from "../send-queue/traffic.js"
import { overdueMillis, takeResend } from "./overdue.js"

const MOST_RESENDS = 3
const NOT_FOUND = { http: 404, grpc: 5, name: /NotFound|NoSuch/ }
/** A late attempt is checked so many times in the time that it took to become overdue. */
const CHECKS = 8

const isNotFound = (link: Link): boolean =>
  statusOf(link) === NOT_FOUND.http ||
  at(link, "code") === NOT_FOUND.grpc ||
  NOT_FOUND.name.test(String(at(link, "_tag") ?? at(link, "name")))

/** In a long outage nothing is overtaken, so next to nothing is sent again. */
export const resendRepeats = (): { most: number; sustained: number } => ({ most: MOST_RESENDS, sustained: 0 })

/** The `run` of a cooperative stage. Whoever calls it keeps the traffic up to date. */
export const resending =
  (reporter: Reporter, trafficOf: (call: Call) => Traffic) =>
  <A, E, R>(next: (call: Call) => Effect.Effect<A, E, R>, call: Call): Effect.Effect<A, E, R> =>
    call.repeatable === true && call.mayHedge && call.facts.transport?.isOrdered !== true
      ? race(next, call, new ResendTrigger(call, trafficOf(call)), reporter)
      : next(call)

class ResendTrigger implements Trigger {
  readonly firstWaitMillis: number
  readonly #allowedMillis: number
  #resentAt: number | undefined

  constructor(
    private readonly call: Call,
    private readonly traffic: Traffic
  ) {
    this.#allowedMillis = Math.min(traffic.timeoutMillis, call.remainingMillis())
    this.firstWaitMillis = overdueMillis(traffic)
  }

  check(attempts: Attempts, now: number): number {
    const { call, traffic } = this
    const resends = attempts.views.length - 1
    if (resends === MOST_RESENDS) return Infinity
    const sentAt = this.#resentAt ?? attempts.views[0]!.workStartedAt ?? now
    const lateMillis = now - sentAt - call.state.time.pausedMillisSince(sentAt)
    const afterMillis = overdueMillis(traffic)
    const isDue = lateMillis >= afterMillis && pushbackMillis(call) === 0
    if (isDue && takeResend(traffic, sentAt, this.#allowedMillis, call.remainingMillis(), now)) {
      this.#resentAt = now
      attempts.add()
    }
    return afterMillis / CHECKS
  }

  /** A rejection may be about the first attempt, as when a report is still being built, or a token is for one use. */
  distrusts(exit: Exit.Exit<unknown, unknown>): boolean {
    const chain = causeChain(payloadOf(exit))
    return !chain.some(isNotFound) && (exit._tag === "Failure" || chain.some((link) => Number(statusOf(link)) >= 400))
  }

  ended(view: Call, index: number, verdict: Verdict): void {
    if (index > 0 && verdict === "success") this.traffic.budget.resendWon(view.now())
  }
}
