/**
 * The errors that stages add, and the cheap way to make them. The pure marks let a bundler drop an unused class.
 */
import * as Cause from "effect/Cause"
import * as Duration from "effect/Duration"
import * as Predicate from "effect/Predicate"
import * as Schema from "effect/Schema"
import { processWide } from "../compat/fiber.js"

const policy = Schema.String
const retryAfter = /* @__PURE__ */ Schema.optional(Schema.Duration)

const format = (duration: Duration.Duration): string => {
  const millis = Duration.toMillis(duration)
  return millis < 1000 ? `${Math.ceil(millis)}ms` : Duration.format(Duration.millis(Math.ceil(millis)))
}

const advice = (wait: Duration.Duration | undefined): string =>
  wait === undefined || !Duration.isFinite(wait) ? "" : `; try again in ${format(wait)}`

/** Where a call's time went. Attempts that ran at once count once in `workMillis`. */
export interface Spent {
  readonly attempts: number
  readonly workMillis: number
  readonly backoffMillis: number
  readonly waitingMillis: number
}

/** It is empty where the error says it all: a refusal on arrival, or a timeout of one attempt that never waited. */
const timeSpent = (error: { readonly _tag: string }): string => {
  const { attempts = 0, backoffMillis = 0, waitingMillis = 0, workMillis = 0 } = originOf(error)?.spent ?? {}
  if (backoffMillis + waitingMillis < 1 && attempts <= (error._tag === "TimedOut" ? 1 : 0)) return ""
  const show = (millis: number) => format(Duration.millis(Math.round(millis)))
  const work = attempts === 0 ? "no attempt" : `${show(workMillis)} in ${attempts} attempt${attempts === 1 ? "" : "s"}`
  return ` (${show(waitingMillis)} waiting, ${work}, ${show(backoffMillis)} in backoff)`
}

/** A time limit ran out. */
export class TimedOut extends Schema.TaggedError<TimedOut>()("TimedOut", {
  policy,
  /** Which one: a `Timeout` around the call or around an attempt, the caller's deadline, or a phase of a request. */
  limit: Schema.Literal("overall", "attempt", "inherited", "connect", "write", "read"),
  /** How long that limit was. */
  duration: Schema.Duration
}) {
  override get message(): string {
    const limit = this.limit === "inherited" ? "caller's deadline" : `${this.limit} timeout`
    return `${this.policy}: the ${limit} of ${format(this.duration)} ran out${timeSpent(this)}`
  }
}

/** A rate limit had too little left for the call. */
export class RateLimited
  extends /* @__PURE__ */ Schema.TaggedError<RateLimited>()("RateLimited", {
    policy,
    /** The wait until the cost fits. It is infinite if the cost never can. */
    retryAfter: Schema.Duration
  })
{
  override get message(): string {
    return Duration.isFinite(this.retryAfter)
      ? `${this.policy}: the rate limit is spent${timeSpent(this)}${advice(this.retryAfter)}`
      : `${this.policy}: this cost can never fit the rate limit; it must be a number from 0 to the limit or burst`
  }
}

const overloads = {
  full: "every permit and queue place is taken",
  "max-wait": "no permit came free within the longest allowed wait",
  deadline: "the deadline passed while the call was queued",
  displaced: "a more important or newer call took this one's place in the queue",
  permits: "the call asks for permits that it can never get; ask for a number from 0 to the limit",
  keys: "too many keys are in use at once; raise maxKeys",
  "event-loop": "the event loop is too far behind"
} as const

/** There was no room to run the call, or to let it wait. */
export class Overloaded
  extends /* @__PURE__ */ Schema.TaggedError<Overloaded>()("Overloaded", {
    policy,
    reason: /* @__PURE__ */ Schema.Literal(
      "full",
      "max-wait",
      "deadline",
      "displaced",
      "permits",
      "keys",
      "event-loop"
    ),
    retryAfter
  })
{
  override get message(): string {
    return `${this.policy}: overloaded, ${overloads[this.reason]}${timeSpent(this)}${advice(this.retryAfter)}`
  }
}

/** A breaker is keeping calls from a dependency that has been failing. */
export class BreakerOpen
  extends /* @__PURE__ */ Schema.TaggedError<BreakerOpen>()("BreakerOpen", { policy, retryAfter })
{
  override get message(): string {
    return `${this.policy}: the breaker is open, so the call was not sent${timeSpent(this)}${advice(this.retryAfter)}`
  }
}

/** The dependency accepts few calls, so a share of them is not sent. */
export class Throttled extends /* @__PURE__ */ Schema.TaggedError<Throttled>()("Throttled", { policy, retryAfter }) {
  override get message(): string {
    return `${this.policy}: the dependency is rejecting most calls, so this one was not sent${timeSpent(this)}${advice(this.retryAfter)}`
  }
}

/** A balancer had no endpoint to give. */
export class NoEndpoint
  extends /* @__PURE__ */ Schema.TaggedError<NoEndpoint>()("NoEndpoint", {
    policy,
    /** How many endpoints the balancer knows. */
    endpoints: Schema.Number,
    retryAfter
  })
{
  override get message(): string {
    return this.endpoints === 0
      ? `${this.policy}: the balancer has no endpoints; check their list or source`
      : `${this.policy}: none of the ${this.endpoints} endpoints is ready${timeSpent(this)}${advice(this.retryAfter)}`
  }
}

/** The worker behind a request buffer has stopped. */
export class BufferClosed
  extends /* @__PURE__ */ Schema.TaggedError<BufferClosed>()("BufferClosed", {
    policy,
    /** What stopped it. */
    cause: Schema.Defect
  })
{
  override get message(): string {
    return `${this.policy}: the buffer's worker has stopped: ${String(this.cause)}`
  }
}

/** The store behind a shared stage did not answer, and the stage is set to reject calls then. */
export class StoreUnavailable
  extends /* @__PURE__ */ Schema.TaggedError<StoreUnavailable>()("StoreUnavailable", {
    policy,
    /** What went wrong, without any credentials. */
    reason: Schema.String,
    retryAfter
  })
{
  override get message(): string {
    return `${this.policy}: the shared store is unavailable (${this.reason})${advice(this.retryAfter)}`
  }
}

/** An error that says that an attempt was not made. */
export type Refusal = RateLimited | Overloaded | BreakerOpen | Throttled | NoEndpoint | BufferClosed | StoreUnavailable

const refusalTags: ReadonlySet<unknown> = new Set<Refusal["_tag"]>([
  "RateLimited",
  "Overloaded",
  "BreakerOpen",
  "Throttled",
  "NoEndpoint",
  "BufferClosed",
  "StoreUnavailable"
])

/** Whether a value is a refusal, from this process or from a peer. */
export const isRefusal = (error: unknown): error is Refusal =>
  error instanceof Error && "policy" in error && "_tag" in error && refusalTags.has(error._tag)

/** Where in this process an error was made. No schema encodes it, so a peer's error has none. */
export interface Origin {
  /** The call that made the error, when a call did. */
  readonly owner: object | undefined
  /** For a timeout: who set the deadline, and whether the cut counted against the dependency. */
  readonly deadlineOwner?: object
  readonly counts?: boolean
  /** For a timeout: whether a pause of this process explains it. */
  readonly wasPaused?: boolean
  /** The dependency's last error, which becomes the error's `cause`. */
  readonly cause?: unknown
  readonly spent?: Spent
}

const Origin: unique symbol = Symbol.for("effect-resilience/Origin")

/** The errors that users' stages refuse with. They are not marked directly, since one may be frozen. */
const refused = processWide("effect-resilience/Refused/v1", () => new WeakSet<object>())
const REFUSED: Origin = { owner: undefined }

export const originOf = (error: unknown): Origin | undefined =>
  Predicate.isObject(error)
    ? ((error as { readonly [Origin]?: () => Origin })[Origin]?.() ??
      (refused.has(Cause.originalError(error)) ? REFUSED : undefined))
    : undefined

/** Makes any error a refusal of this process. A string or a number has no identity, and so cannot be marked. */
export const markRefused = (error: unknown): void => {
  if (Predicate.isObject(error)) refused.add(Cause.originalError(error))
}

/**
 * Makes an error of this process. It skips the constructor, whose stack capture and validation cost many times more
 * than the rest of a refusal, and refusals are most frequent when the process has least to spare.
 */
export const localError = <Fields, E extends Error>(
  type: { new (fields: Fields): E; readonly identifier: string; readonly prototype: E },
  fields: NoInfer<Fields>,
  origin: Origin = { owner: undefined }
): E => {
  const error = Object.assign(Object.create(type.prototype), fields)
  error._tag = type.identifier
  // Like the `cause` of any error it is not enumerable, and so is not encoded.
  if (origin.cause !== undefined && !("cause" in error)) {
    Object.defineProperty(error, "cause", { value: origin.cause, writable: true, configurable: true })
  }
  // A function that is not enumerable: printing or comparing the error does not reach the call behind it.
  return Object.defineProperty(error, Origin, { value: () => origin })
}

export const isLocalRefusal = (error: unknown): boolean => {
  const origin = originOf(error)
  return origin === REFUSED || (origin !== undefined && isRefusal(error))
}
