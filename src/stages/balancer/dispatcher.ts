/**
 * Runs one call on one endpoint, and tells the pool of its answer and its release.
 */
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import type * as Exit from "effect/Exit"
import * as Predicate from "effect/Predicate"
import * as Random from "effect/Random"
import type { Call, Restore } from "../../kernel/call.js"
import { afterwards } from "../../kernel/chain.js"
import { judgePart } from "../../kernel/classify.js"
import { contextOf } from "../../kernel/context.js"
import { at } from "../../kernel/diagnosis/chain.js"
import { NoEndpoint } from "../../kernel/errors.js"
import { verdictForAllKeys } from "../../kernel/keyLimit.js"
import { gauges, type Update } from "../../kernel/metrics.js"
import { checkKey } from "../../kernel/options.js"
import type { Reporter } from "../../kernel/reporter.js"
import type { Standalone } from "../../kernel/standalone.js"
import { countsAgainst, errorOf, isInterruption, payloadOf, provesNotDone } from "../../kernel/verdict.js"
import type { Result } from "./costs.js"
import type { Assignment, Change, EndpointPool } from "./endpointPool.js"
import type { Membership, Opened } from "./membership.js"
import { hashOf, homeOf } from "./sticky.js"
import { noteTried, triedByOtherAttempts } from "./tried.js"

/** A sticky call went to its key's own endpoint, or had to go to another. */
export interface StickyCall {
  readonly _tag: "StickyCall"
  readonly result: "home" | "away"
}

/** For a result with the verdict `success`. */
const answerIn = (exit: Exit.Exit<unknown, unknown>): Result => {
  if (exit._tag === "Failure") return "rejection"
  const status = Predicate.hasProperty(exit.value, "headers") ? at(exit.value, "status") : undefined
  return typeof status === "number" && status >= 400 ? "rejection" : "success"
}

export class Dispatcher<Endpoint> {
  readonly #showInFlight: Update
  #inFlight = 0

  constructor(
    private readonly pool: EndpointPool<Opened<Endpoint>>,
    private readonly membership: Pick<Membership<never, Endpoint, never>, "arrival" | "opening">,
    private readonly stage: Standalone & { readonly reporter: Reporter<StickyCall> },
    private readonly isSticky: boolean
  ) {
    this.#showInFlight = stage.reporter.gauge(gauges.inFlight)
  }

  /** Endpoints that `avoid` accepts are chosen last. */
  use<A, E, R>(
    f: (endpoint: Endpoint) => Effect.Effect<A, E, R>,
    avoid: ((endpoint: Endpoint) => boolean) | undefined,
    ownKey?: string
  ): Effect.Effect<A, E | NoEndpoint, R> {
    const dispatch = (restore: Restore): Effect.Effect<A, E | NoEndpoint, R> =>
      Effect.flatMap(Random.next, (random) =>
        Effect.withFiberRuntime<A, E | NoEndpoint, R>((fiber) => {
          const arrival = this.membership.arrival()
          if (arrival !== undefined) return Effect.flatMap(restore(arrival), () => dispatch(restore))
          const enclosing = contextOf(fiber).call
          const call = this.stage.callOf(fiber)
          const now = call.now()
          const unwanted = triedByOtherAttempts(enclosing)
          if (avoid !== undefined) unwanted.push(...this.pool.members.filter(({ value }) => avoid(value.endpoint)))
          const key = this.isSticky ? (checkKey("balancer.use", ownKey) ?? call.key) : undefined
          const hash = key === undefined ? undefined : hashOf(key)
          const member = this.pool.choose(now, random, unwanted, hash, call.remainingMillis())
          if (member === undefined) return this.#refuse(call, now)
          noteTried(enclosing, member)
          if (hash !== undefined) {
            const result = member === homeOf(this.pool.members, hash) ? "home" : "away"
            this.stage.reporter.announce({ _tag: "StickyCall", result })
          }
          const assignment = this.pool.start(member, now, hash)
          this.#showInFlight(++this.#inFlight)
          return afterwards(restore(Effect.suspend(() => f(member.value.endpoint))), (exit) =>
            this.#answer(call, assignment, exit)
          )
        })
      )
    return Effect.uninterruptibleMask(dispatch)
  }

  #refuse(call: Call, now: number): Effect.Effect<never, NoEndpoint> {
    const waitMillis = this.pool.millisUntilReady(now)
    return this.stage.reporter.refuse(call, NoEndpoint, {
      endpoints: this.pool.members.length + this.membership.opening.length,
      ...(waitMillis === undefined ? {} : { retryAfter: Duration.millis(waitMillis) })
    })
  }

  #answer(call: Call, assignment: Assignment<Opened<Endpoint>>, exit: Exit.Exit<unknown, unknown>): void {
    const { startedAt } = assignment
    const now = call.now()
    const verdict = verdictForAllKeys(call, exit, judgePart(call, exit, startedAt))
    const spansPause = call.wasPausedSince(startedAt)
    assignment.member.turnsAway = countsAgainst(verdict) && provesNotDone(errorOf(exit))
    // A pause of this process can make a call time out, but not make an endpoint turn it away.
    const hasHung =
      isInterruption(exit) &&
      !call.isPacedByCaller &&
      this.pool.showsHang(assignment, now, call.state.policy.hungAfterMillis())
    const isFailure = (countsAgainst(verdict) || hasHung) && (!spansPause || assignment.member.turnsAway)
    const result = verdict === "success" ? answerIn(exit) : isFailure ? "failure" : "unknown"
    this.#report(assignment, now, this.pool.answer(assignment, now, result, spansPause))
    if (verdict === "success" && !spansPause) this.stage.policyState.recordSuccess(now - startedAt)
    // `whenReleased` would give the verdict on the enclosing attempt, of which this use may be only a part.
    const open = call.state.openResultOf(payloadOf(exit)) ?? (verdict === "success" ? call.held : undefined)
    if (open === undefined) this.#release(assignment, now, result, false)
    else open.onRelease(() => this.#release(assignment, call.now(), result, open.lateVerdict !== undefined))
  }

  #release(assignment: Assignment<Opened<Endpoint>>, now: number, answer: Result, hasFailedSince: boolean): void {
    const { member } = assignment
    const result = hasFailedSince ? "failure" : answer
    const change = this.pool.release(assignment, now, result, result !== answer)
    this.#showInFlight(--this.#inFlight)
    if (member.pending === 0) member.value.release?.()
    this.#report(assignment, now, change)
  }

  #report({ member }: Assignment<Opened<Endpoint>>, now: number, change: Change): void {
    const { reporter } = this.stage
    const endpoint = member.value.label
    if (change === "ejected") {
      const forMillis = Math.round(member.ejectedUntil - now)
      reporter.announce({ _tag: "EndpointEjected", endpoint, forMillis })
      reporter.log("warning", `ejected endpoint ${endpoint} for ${Duration.format(forMillis)}`)
    } else if (change === "restored") {
      reporter.announce({ _tag: "EndpointRestored", endpoint })
      reporter.log("info", `endpoint ${endpoint} is back`)
    }
  }
}
