/**
 * What every policy reports of its calls: their ends and their timeouts, as metrics, span events and events. `Reporter`
 * does the same for the events of a stage, from their descriptions.
 */
import type * as Tracer from "effect/Tracer"
import { nanosOf } from "../compat/clock.js"
import type { Origin, TimedOut } from "./errors.js"
import type { Event, Listener } from "./events.js"
import type { RecentTrouble } from "./health.js"
import { type Family, familyOf } from "./series.js"
import type { Time } from "./time.js"
import type { Verdict } from "./verdict.js"

/** The policy that an event is reported under. */
export interface Source {
  readonly name: string
  readonly isShadow: boolean
}

/** What a reporter reads of a call. */
export interface ReportedCall {
  readonly policy: string
  /** @internal */
  readonly state: {
    readonly policy: Source & {
      readonly listeners: ReadonlySet<Listener>
      readonly trouble: RecentTrouble
      readonly meters: CallMeters
    }
    readonly outside: { readonly observer?: { event(event: Event): void } | undefined }
    readonly span: Tracer.AnySpan | undefined
    readonly time: Time
  }
  /** @internal */
  history(now: number): Origin
}

export interface Tagged {
  readonly _tag: string
}

export const UNNAMED = "unnamed"

const CALLS = { name: "calls_total", description: "Calls that ended" }
const CALL_DURATION = { name: "call_duration_seconds", description: "Time from entering a policy to leaving it" }
export const TIMEOUTS = { name: "timeouts_total", description: "Time limits that ran out" }
export const TIMEOUT_SPAN_EVENT = "resilience.timeout"

export interface CallMeters {
  readonly calls: Family
  readonly durations: Family
  readonly timeouts: Family
}

/** It grows with the names of policies, as Effect's registry does. */
const allMeters = new Map<string, CallMeters>()

export const callMetersOf = ({ isShadow, name }: Source): CallMeters => {
  const id = `${isShadow} ${name}`
  const labels = { policy: name, stage: "policy", isShadow }
  const meters = allMeters.get(id) ?? {
    calls: familyOf("counter", CALLS, labels, "outcome"),
    durations: familyOf("histogram", CALL_DURATION, labels, "outcome"),
    timeouts: familyOf("counter", TIMEOUTS, { ...labels, stage: "timeout" }, "limit")
  }
  allMeters.set(id, meters)
  return meters
}

export const labelled = ({ isShadow, name }: Source, stage: string, event: Tagged): Event =>
  ({ ...event, policy: name, stage, ...(isShadow && { shadow: true }) }) as Event

export const addToSpan = (call: ReportedCall, name: string, stage: string, event: Tagged): void => {
  const { policy, span, time } = call.state
  if (span?._tag !== "Span") return
  const { _tag, ...attributes } = labelled(policy, stage, event)
  span.event(name, nanosOf(time.clock), attributes)
}

/** Tells an event to the readers of the call's policy. Its observer hears only the kinds of `policy.events`. */
export const publish = (call: ReportedCall, stage: string, event: Tagged, isPolicyEvent = true): void => {
  const { outside, policy } = call.state
  const observer = isPolicyEvent ? outside.observer : undefined
  if (policy.listeners.size === 0 && observer === undefined) return
  const whole = labelled(policy, stage, event)
  for (const listener of policy.listeners) listener(whole)
  observer?.event(whole)
}

export const reportEnd = (call: ReportedCall, verdict: Verdict, latencyMillis: number): void => {
  const { calls, durations } = call.state.policy.meters
  const event = { _tag: "CallEnded", verdict, latencyMillis }
  durations(verdict, latencyMillis / 1000)
  calls(verdict, 1)
  publish(call, "policy", event)
}

export const reportTimedOut = (call: ReportedCall, limit: TimedOut["limit"]): void => {
  const event = { _tag: "TimedOut", limit }
  call.state.policy.meters.timeouts(limit, 1)
  addToSpan(call, TIMEOUT_SPAN_EVENT, "timeout", event)
  publish(call, "timeout", event)
}
