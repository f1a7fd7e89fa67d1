/**
 * The errors that stages add. The pure marks let a bundler drop an unused class.
 */
import * as Duration from "effect/Duration"
import * as Schema from "effect/Schema"
import { advice, timeSpent } from "./errorText.js"
import { timedOutMessage, useTimedOutClass } from "./timedOutError.js"

const policy = Schema.String
const retryAfter = /* @__PURE__ */ Schema.optional(Schema.Duration)

/** A time limit ran out. */
export class TimedOut extends Schema.TaggedError<TimedOut>()("TimedOut", {
  policy,
  /** Which one: a `Timeout` around the call or around an attempt, the caller's deadline, or a phase of a request. */
  limit: Schema.Literal("overall", "attempt", "inherited", "connect", "write", "read"),
  /** How long that limit was. */
  duration: Schema.Duration
}) {
  static {
    useTimedOutClass(this)
  }

  override get message(): string {
    return timedOutMessage(this)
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
