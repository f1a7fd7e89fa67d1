/**
 * Takes charge of a response. It holds a socket, which it may keep only while its caller can still want it: until the
 * deadline, the end of its scope, or a stage's dropping it.
 */
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import type { Call } from "../../kernel/call.js"
import { millisLeft } from "../../kernel/deadline.js"
import type { TimedOut } from "../../kernel/errors.js"
import { toMillis } from "../../kernel/options.js"
import { afterRunningFor, idleTimedOut } from "../../kernel/scoped.js"
import type { Cancel } from "../../kernel/time.js"
import { timedOut } from "../../kernel/timedOut.js"
import { errorOf, type Verdict, verdicts } from "../../kernel/verdict.js"
import { ABANDONED, type BodyBuffer, type Fault } from "./bodyBuffer.js"
import { getterOf, hasFirstChunk } from "./rules.js"
import type { Settings } from "./settings.js"

/** An unwanted body gets this long to end, so that its connection can be used again. */
const DRAIN_MILLIS = 20
/** The `Timeout` that set an inherited deadline gets this head start, so that its caller sees `TimedOut` itself. */
const HEAD_START_MILLIS = 3
/** A body that holds permits is abandoned if nobody has begun to read it by then. */
const UNREAD_MILLIS = 30_000
const UNREAD = { description: `nobody began to read the body within ${UNREAD_MILLIS / 1000} seconds`, isOwn: true }

/** A response of any client, with its body on the way. */
export interface Received {
  readonly status: number
  /** By lower-case name. */
  readonly headers: Readonly<Record<string, string>>
  readonly body: BodyBuffer
  /** The error that a reader of the body gets. */
  errorFor(fault: Fault): unknown
}

export const endWithSignal = (body: BodyBuffer, signal: AbortSignal): void => {
  const abandon = () => body.fail(ABANDONED)
  signal.addEventListener("abort", abandon)
  body.onSettled(() => signal.removeEventListener("abort", abandon))
  if (signal.aborted) abandon()
}

/**
 * With `isInherited`, the policy's own timeouts set no timer, which would hold the process open for a body that nobody
 * reads. The timer asks for the time left again when it fires, since a server lifts its deadline once its answer streams.
 */
export const endAtDeadline = (body: BodyBuffer, call: Call, isInherited = false): void => {
  const deadlineOf = () => (isInherited ? call.state.outside.deadline : call.deadline)
  let cancel: Cancel | undefined
  const arm = () => {
    const deadline = deadlineOf()
    const delayMillis = millisLeft(deadline, call.now()) + (deadline?.owner === call.state ? 0 : HEAD_START_MILLIS)
    if (body.isOpen && delayMillis !== Infinity) cancel = call.state.time.setTimer(call.fiber!, delayMillis, expire)
  }
  const expire = () => {
    if (millisLeft(deadlineOf(), call.now()) > 0) return arm()
    const cause = errorOf<TimedOut>(timedOut(call))!
    body.fail({ cause, description: `${cause.message} while the body was read`, isOwn: true })
  }
  arm()
  body.onSettled(() => cancel?.())
}

const endWhenIdle = (body: BodyBuffer, call: Call, idleMillis: number): void =>
  body.onEachWait(() =>
    afterRunningFor(call, call.fiber!, idleMillis, () => {
      const cause = errorOf(idleTimedOut(call, idleMillis, Exit.void))!
      body.fail({ cause, description: cause.message })
    })
  )

/** Has the body freed if the caller does not get `result`, which carries it, and releases the call at `releaseAt`. */
export const keepOpen = (result: unknown, response: Received, call: Call, releaseAt: "headers" | "body"): void => {
  const { body } = response
  if (releaseAt === "headers" && !body.isOpen) return
  const whileOpen = (delayMillis: number, task: () => void) => {
    if (body.isOpen) body.onSettled(call.state.time.setTimer(call.fiber!, delayMillis, task))
  }
  const abandon = () => body.fail(ABANDONED)
  const drain = Effect.sync(() => (body.isFull ? abandon() : whileOpen(DRAIN_MILLIS, abandon)))
  const open = call.keepOpen(result, drain)
  if (releaseAt === "headers") return open.release()
  whileOpen(UNREAD_MILLIS, () => body.hasReader || body.fail(UNREAD))
  body.onSettled(() => {
    const { fault } = body
    open.release(fault === undefined || fault.isOwn === true ? undefined : Exit.fail(response.errorFor(fault)))
  })
}

type BodySettings = Pick<Settings<never, never>, "bufferBytes" | "check" | "firstChunk" | "releaseAt">

/**
 * Reads as much of the body as belongs to the attempt, and sets the time limits of the rest. It gives the verdict of
 * the `firstChunk` function. With `letsBodyFlow`, the policy's timeout is the default for `idleTimeout`.
 */
export const readAnswer = (
  response: Received,
  call: Call,
  settings: BodySettings,
  letsBodyFlow: boolean
): Effect.Effect<Verdict | undefined, unknown> => {
  const { body } = response
  const { bufferBytes, releaseAt } = settings
  // A policy with a `Timeout` cuts a read inside the attempt itself.
  const isCutByPolicy = call.isOverdue(Infinity)
  if (!isCutByPolicy) endAtDeadline(body, call)
  return Effect.flatMap(judgeFirstChunk(response, settings), (verdict) => {
    const timeoutMillis = letsBodyFlow && releaseAt === "headers" ? call.ownDeadline?.durationMillis : undefined
    const idleMillis = toMillis(call.facts.idleTimeout ?? timeoutMillis ?? Infinity)
    if (idleMillis !== Infinity) endWhenIdle(body, call, idleMillis)
    const buffered =
      bufferBytes === undefined
        ? Effect.void
        : Effect.mapError(body.fill(bufferBytes), (fault) => response.errorFor(fault))
    return Effect.map(buffered, () => {
      if (isCutByPolicy) endAtDeadline(body, call, letsBodyFlow || releaseAt === "body")
      return verdict
    })
  })
}

const NO_VERDICT = Effect.succeed(undefined)

const judgeFirstChunk = (
  response: Received,
  { check, firstChunk }: BodySettings
): Effect.Effect<Verdict | undefined, unknown> => {
  const { body, status } = response
  if (firstChunk === undefined || status >= 300) return NO_VERDICT
  const isEnough = (text: string) => hasFirstChunk(text, getterOf(response))
  return Effect.flatMap(body.peek(isEnough), (text) => {
    if (body.fault !== undefined && !isEnough(text)) return Effect.fail(response.errorFor(body.fault))
    const verdict = firstChunk(text)
    return verdict === undefined
      ? NO_VERDICT
      : Effect.succeed(check.oneOf("the result of firstChunk", verdict, verdicts))
  })
}
