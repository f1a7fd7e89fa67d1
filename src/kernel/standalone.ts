/**
 * A balancer or a buffer is not a stage, but it reports metrics and events as one does. It also needs a `Call` for its
 * verdicts and refusals, so it opens one when no policy encloses it.
 */
import * as Effect from "effect/Effect"
import type * as Stream from "effect/Stream"
import { contextOf } from "./context.js"
import type { Call } from "./call.js"
import type { Event } from "./events.js"
import { failureRules } from "./failureRules.js"
import { CallView } from "./callView.js"
import type { PolicyState } from "./policyState.js"
import { Engine } from "./engine.js"
import { NO_SETTINGS } from "./policy.js"
import { custom } from "./optionKinds.js"
import { type Reporter, UNNAMED } from "./reporter.js"
import { CallState } from "./callState.js"
import type { AnyFiber } from "./time.js"

export interface Standalone {
  readonly policyState: PolicyState
  readonly events: Stream.Stream<Event>
  /** The call that encloses a fiber, or else a new one. */
  readonly callOf: (fiber: AnyFiber) => Call
}

export const nameOption = custom(
  (value): value is string => typeof value === "string",
  { expected: "a string", defaultText: `\`"${UNNAMED}"\`` },
  "The `policy` label of its metrics and logs."
)

export const makeStandalone = (reporter: Reporter, name: string | undefined): Standalone => {
  const { events, policyState } = new Engine([{ name: reporter.stage, reporter, run: (next, call) => next(call) }], {
    ...NO_SETTINGS,
    name
  })
  reporter.adopt(policyState.name, name !== undefined)
  const callOf = (fiber: AnyFiber) =>
    contextOf(fiber).call ??
    CallView.open(new CallState(policyState, Effect.void, fiber, undefined, failureRules), {}, Effect.interruptible)
  return { policyState, events, callOf }
}
