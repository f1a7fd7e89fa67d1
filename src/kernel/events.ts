/**
 * Everything that a policy tells about itself. Metrics, span events and the event stream all derive from these.
 */
import type { Refusal, TimedOut } from "./errors.js"
import type { Verdict } from "./verdict.js"

/** Why `Retry` returned a result that it wanted to retry. */
export type StopReason = "exhausted" | "budget" | "deadline" | "retry-after" | "unrepeatable"

export type BreakerState = "closed" | "half-open" | "open"

export type Happening =
  | { readonly _tag: "CallEnded"; readonly verdict: Verdict; readonly latencyMillis: number }
  | { readonly _tag: "TimedOut"; readonly limit: TimedOut["limit"] }
  | { readonly _tag: "Retrying"; readonly attempt: number; readonly delayMillis: number }
  | { readonly _tag: "RetrySucceeded"; readonly attempt: number }
  | { readonly _tag: "RetryStopped"; readonly reason: StopReason }
  | { readonly _tag: "Refused"; readonly error: Refusal["_tag"] }
  | { readonly _tag: "Queued"; readonly waitMillis: number }
  | { readonly _tag: "HedgeSent"; readonly attempt: number }
  | { readonly _tag: "HedgeWon"; readonly attempt: number }
  | { readonly _tag: "BreakerChanged"; readonly from: BreakerState; readonly to: BreakerState }
  | { readonly _tag: "EndpointEjected"; readonly endpoint: string; readonly forMillis: number }
  | { readonly _tag: "EndpointRestored"; readonly endpoint: string }
  | { readonly _tag: "KeyEvicted" }
  | { readonly _tag: "StoreFailed"; readonly reason: string }
  | { readonly _tag: "StoreRecovered" }
  | { readonly _tag: "Reloaded"; readonly result: "applied" | "rejected" }

/** Something that happened in a policy, and the stage in which it did. With `shadow`, it only would have. */
export type Event = Happening & { readonly policy: string; readonly stage: string; readonly shadow?: true }

/** The kinds in `policy.events`. Programs switch over them exhaustively, so other kinds go to a descriptor's `events`. */
const policyEvents: ReadonlySet<string> = new Set<Happening["_tag"]>([
  "CallEnded",
  "TimedOut",
  "Retrying",
  "RetrySucceeded",
  "RetryStopped",
  "Refused",
  "Queued",
  "HedgeSent",
  "HedgeWon",
  "BreakerChanged",
  "EndpointEjected",
  "EndpointRestored",
  "KeyEvicted",
  "StoreFailed",
  "StoreRecovered",
  "Reloaded"
])

export const isPolicyEvent = ({ _tag }: { readonly _tag: string }): boolean => policyEvents.has(_tag)

export type Listener = (event: Event) => void

/** The test kit's timelines. They get the state changes of every stage, but not the events of calls. */
export const listeners: Set<Listener> = new Set()
