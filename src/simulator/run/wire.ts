/**
 * What crosses a simulated hop. The two ends are the ones that RPC and gRPC use, and nothing passes between them but
 * what a real request and its response could carry.
 */
import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import { DEFAULT_RESERVE, formatTimeout, TIMEOUT_HEADER } from "../../lib/headers.js"
import type { Level } from "../../kernel/context.js"
import type { Call } from "../../kernel/call.js"
import { isRefusal } from "../../kernel/errors.js"
import { failAsTimedOut, failWithAdvice } from "../../transport/client.js"
import { refusalWaitMillis } from "../../transport/problem.js"
import type { Failed } from "../../transport/procedures.js"
import { type CallFailed, callFailed } from "../errors.js"

export interface Headers {
  readonly timeoutMillis: number | undefined
  readonly priority: Level | undefined
}

export const NO_HEADERS: Headers = { timeoutMillis: undefined, priority: undefined }

export const headersOf = (leftMillis: number, priority: Level): Headers => ({
  timeoutMillis:
    leftMillis === Infinity ? undefined : Number(formatTimeout(TIMEOUT_HEADER, leftMillis * (1 - DEFAULT_RESERVE))),
  priority
})

/** A bad answer. */
export interface Reply {
  readonly reason: string
  readonly kind: Failed<unknown>["kind"] | "unreachable"
  /** `Infinity` is do-not-retry. */
  readonly retryAfterMillis: number | undefined
}

export const UNREACHABLE: Reply = { reason: "Down", kind: "unreachable", retryAfterMillis: undefined }

export const overQuota = (waitMillis: number): Reply => ({
  reason: "OverQuota",
  kind: "refused",
  retryAfterMillis: Math.ceil(waitMillis)
})

export const CUT: Reply = { reason: "TimedOut", kind: "cut", retryAfterMillis: undefined }

export const reasonOf = (error: unknown): string => {
  if (Predicate.isTagged(error, "CallFailed")) return (error as CallFailed).reason
  return Predicate.hasProperty(error, "_tag") ? String(error._tag) : "Failed"
}

/** The reply of a handler without middleware, which has no `Retry-After` or do-not-retry. */
export const failedWith = (error: unknown): Reply =>
  error === CUT ? CUT : { reason: reasonOf(error), kind: "failed", retryAfterMillis: undefined }

const retryAfterOf = (error: unknown): number | undefined =>
  isRefusal(error) ? Math.ceil(refusalWaitMillis(error)) : undefined

/** A defect comes from a user's stage, not from a simulated service, so it is passed on and ends the run. */
export const replyTo = ({ cause, error, gaveUp, kind }: Failed<unknown>): Effect.Effect<never, Reply> =>
  error === undefined
    ? Effect.failCause(cause as Cause.Cause<never>)
    : Effect.fail({ reason: reasonOf(error), kind, retryAfterMillis: gaveUp ? Infinity : retryAfterOf(error) })

/** Ends an attempt with its reply. Without `signals`, the caller learns only that it failed. */
export const readReply = (
  call: Call,
  service: string,
  reply: Reply,
  signals: boolean
): Effect.Effect<never, unknown> =>
  reply.kind === "cut"
    ? failAsTimedOut(call)
    : failWithAdvice(Cause.fail(callFailed(service, reply.reason)), {
        didNotAct: reply.kind === "unreachable" || (signals && reply.kind === "refused"),
        retryAfterMillis: signals ? reply.retryAfterMillis : undefined
      })
