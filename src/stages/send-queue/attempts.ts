/**
 * Puts a call, and how it ended, in the terms that `Traffic` and the rules read.
 */
import type * as Exit from "effect/Exit"
import type { Call } from "../../kernel/call.js"
import { causeChain } from "../../kernel/diagnosis/chain.js"
import { diagnose } from "../../kernel/diagnosis/diagnose.js"
import { originOf } from "../../kernel/errors.js"
import { isTooMany } from "../../kernel/keyLimit.js"
import { waitAskedBy } from "../../kernel/pushback.js"
import { errorOf, isInterruption, type Verdict } from "../../kernel/verdict.js"
import { rankOf } from "../../kernel/waitingRoom.js"
import { type Ending, Send } from "./traffic.js"

export const sendOf = (call: Call, now: number, isLaterStep = false): Send => {
  const rank = 2 * rankOf(call) + (isLaterStep ? 0 : 1)
  const send = new Send(call.permits, rank, now + call.remainingMillis(), call.key)
  send.isRetry = call.attempt > 1
  send.isRepeatable = call.repeatable === true && call.mayHedge
  return send
}

export const endingOf = (
  send: Send,
  call: Call,
  exit: Exit.Exit<unknown, unknown>,
  verdict: Verdict,
  now: number
): Ending => {
  // Time that an inner stage kept the attempt back, or that this process was paused, is not the dependency's.
  const startedAt = Math.max(send.sentAt, call.workStartedAt ?? now)
  const ownMillis = Math.max(0, now - startedAt - call.state.time.pausedMillisSince(startedAt, now))
  const millis = call.isPacedByCaller ? undefined : ownMillis
  if (verdict === "success") return { kind: "succeeded", millis, isFault: false, retryAfterMillis: 0 }
  // An error that nothing recognises says nothing about the dependency.
  const isFault = verdict === "transient"
  if (isInterruption(exit) || originOf(errorOf(exit)) !== undefined) {
    return { kind: "cut", millis, isFault, retryAfterMillis: 0 }
  }
  if (!isFault) return { kind: "ignored", millis, isFault, retryAfterMillis: 0 }
  // A wait that a call inside the work was asked for speaks of another dependency.
  const askedMillis = waitAskedBy(call, exit)
  if (askedMillis === Infinity) return { kind: "failed", millis, isFault, retryAfterMillis: 0 }
  const isLost = causeChain(errorOf(exit)).some((link) => diagnose(link)?.isLost === true)
  return { kind: "failed", millis, isFault, retryAfterMillis: askedMillis, isTooMany: isTooMany(exit), isLost }
}
