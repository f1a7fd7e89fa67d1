import type * as Effect from "effect/Effect"
import type * as Tracer from "effect/Tracer"
import { type CallContext, contextOf, type Deadline } from "./context.js"
import type { TransportHooks } from "./call.js"
import type { PolicyState } from "./policyState.js"
import { type AnyFiber, type Time, timeOf } from "./time.js"

/** What all views of one call share. */
export class CallState {
  readonly time: Time
  /** What the caller's fiber carried. */
  readonly outside: CallContext
  readonly span: Tracer.AnySpan | undefined
  /** Starts of unrepeatable work, in this call or inside it, that may have reached a peer. */
  unrepeatableStarts = 0
  /** Whether a `Retry` in this call or inside it gave up on a result that it wanted to retry. */
  gaveUp = false
  /** The endpoints that balancers have given this call. */
  tried: Set<unknown> | undefined
  /** The last deadline that was reported as run out, since racing attempts each meet the same one. */
  reported: Deadline | undefined

  constructor(
    readonly policy: PolicyState,
    readonly work: Effect.Effect<unknown, unknown, unknown>,
    fiber: AnyFiber,
    readonly onQuota: TransportHooks["onQuota"]
  ) {
    this.time = timeOf(fiber)
    this.outside = contextOf(fiber)
    this.span = fiber.currentSpan
  }

  /** Notes that retrying this result again further out would only add load. */
  giveUp(): void {
    this.outwards((state) => (state.gaveUp = true))
  }

  /** Visits this call and every call that encloses it. */
  outwards(visit: (state: CallState) => void): void {
    visit(this)
    for (let call = this.outside.call; call !== undefined; call = call.state.outside.call) visit(call.state)
  }
}
