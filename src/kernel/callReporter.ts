/**
 * Turns what happens in a call into metrics, span events and the event stream. A policy needs no more; `Reporter` adds
 * what a stage reports of itself.
 */
import type * as Tracer from "effect/Tracer"
import { nanosOf } from "../compat/clock.js"
import type { Origin } from "./errors.js"
import { type Event, type Happening, isPolicyEvent, type Listener } from "./events.js"
import type { RecentTrouble } from "./health.js"
import { type EventKinds, type Meters, metersOf } from "./metrics.js"
import type { Time } from "./time.js"

/** The policy that an event is reported under. */
interface Source {
  readonly name: string
  readonly isShadow?: boolean
}

/** What a reporter reads of a call. */
export interface ReportedCall {
  readonly policy: string
  /** @internal */
  readonly state: {
    readonly policy: Source & { readonly listeners: ReadonlySet<Listener>; readonly trouble: RecentTrouble }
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

export class CallReporter<in Own extends Tagged = never> {
  /** One entry for each policy that the stage serves. */
  readonly #byPolicy = new Map<string, Meters>()
  readonly #byPolicyInShadow = new Map<string, Meters>()
  /** @internal */
  protected readonly kinds: EventKinds

  constructor(
    public stage: string,
    kinds: EventKinds
  ) {
    this.kinds = kinds
  }

  /** Reports something that happened in a call, under that call's policy. */
  emit(call: ReportedCall, event: Happening | Own): void {
    const { outside, policy } = call.state
    this.record(call, event)
    this.tell(policy.listeners, policy, event)
    if (outside.observer !== undefined && isPolicyEvent(event)) outside.observer.event(this.#labelled(policy, event))
  }

  /** @internal The metrics and the span event of `emit`, without the event streams. */
  record(call: ReportedCall, event: Tagged): void {
    const { policy, span, time } = call.state
    const kind = this.kinds[event._tag]
    if (kind === undefined) return
    const byPolicy = policy.isShadow === true ? this.#byPolicyInShadow : this.#byPolicy
    let meters = byPolicy.get(policy.name)
    if (meters === undefined) byPolicy.set(policy.name, (meters = metersOf(policy.name, this.stage, policy.isShadow)))
    meters.record(kind, event)
    if (span?._tag !== "Span" || kind.span === undefined) return
    const { _tag, ...attributes } = this.#labelled(policy, event)
    span.event(kind.span, nanosOf(time.clock), attributes)
  }

  #labelled({ isShadow, name }: Source, event: Tagged): Event {
    return { ...event, policy: name, stage: this.stage, ...(isShadow === true && { shadow: true }) } as Event
  }

  /** @internal */
  protected tell(readers: ReadonlySet<Listener>, policy: Source, event: Tagged): void {
    if (readers.size === 0) return
    const labelled = this.#labelled(policy, event)
    for (const reader of readers) reader(labelled, this)
  }
}
