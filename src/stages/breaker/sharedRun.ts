/**
 * A call's way through a shared breaker. A closed or open circuit decides by itself. Only a probe waits for the store.
 */
import * as Effect from "effect/Effect"
import type * as Exit from "effect/Exit"
import { BreakerCall } from "./breakerCall.js"
import type { Call } from "../../kernel/call.js"
import { type Circuits, LONGEST_LABEL, labelOf } from "./circuits.js"
import { type BreakerOpen, StoreUnavailable } from "../../kernel/errors.js"
import { afterwards, type StageDefinition, withExit } from "../../kernel/chain.js"
import { makeDependencyOf } from "../../kernel/dependencies.js"
import { StoreFailure } from "../../store/operation.js"
import { ProbeLease } from "./probeLease.js"
import type { SharedCircuits } from "./sharedCircuits.js"

type Run = StageDefinition<BreakerOpen | StoreUnavailable>["run"]

/** The store knows a key by its label, so the local circuits must too. */
export const fleetKeyOf = (key: string | undefined): string | undefined =>
  key !== undefined && key.length > LONGEST_LABEL ? labelOf(key) : key

export const sharedRun = (circuits: Circuits, shared: SharedCircuits): Run => {
  const dependencyOf = makeDependencyOf()
  const run = <A, E, R>(
    next: (call: Call) => Effect.Effect<A, E, R>,
    call: Call
  ): Effect.Effect<A, E | BreakerOpen | StoreUnavailable, R> => {
    shared.time = call.state.time
    shared.refresh()
    const now = call.now()
    const key = fleetKeyOf(dependencyOf(call, circuits.settings.perKey))
    if (key === undefined) shared.nameCommon(fleetKeyOf(call.facts.transport?.origin))
    const cell = circuits.cellFor(key, now)
    const { failure, settings } = shared
    if (failure !== undefined && settings.onStoreFailure !== "local" && !cell.circuit.isForced) {
      if (settings.onStoreFailure === "allow") return next(call)
      return circuits.reporter.refuse(call, StoreUnavailable, { reason: failure.reason })
    }
    shared.follow(cell, now)
    const entered = new BreakerCall(circuits, cell, key, call, now)
    const { permit } = entered
    if (permit === undefined) return entered.refuse()

    const id = permit.overdueAt === undefined ? undefined : shared.breakIdOf(cell)
    if (id === undefined) return afterwards(next(call), (exit) => entered.settle(exit))

    const turn = new ProbeLease(shared, cell, id)
    const giveUp = () => {
      entered.leave(permit, call.now())
      turn.end(false)
    }
    const onAnswer = (): Effect.Effect<A, E | BreakerOpen | StoreUnavailable, R> => {
      const isCurrent = cell.circuit.isCurrent(permit)
      const answer = turn.answer.value
      const mayProbe = answer instanceof StoreFailure ? settings.onStoreFailure === "local" : answer
      if (isCurrent && mayProbe === true) {
        return withExit(next(call), (exit) => shared.member.awaitRelease(call, exit, turn.end(entered.settle(exit))))
      }
      giveUp()
      // The answer may have closed the circuit, opened it anew or begun an outage, and the call then starts over.
      const hasChanged = !isCurrent || answer instanceof StoreFailure || shared.breakIdOf(cell) !== id
      return hasChanged ? Effect.suspend(() => run(next, call)) : entered.refuse(call.now())
    }
    if (turn.answer.value !== undefined) return onAnswer()
    return withExit(call.wait(turn.answer.await()), (exit) => {
      if (exit._tag === "Success") return onAnswer()
      cell.circuit.abandon(permit)
      giveUp()
      return exit as Exit.Exit<never>
    })
  }
  return run
}
