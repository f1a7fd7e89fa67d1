/**
 * The records that every call makes are classes, and not object literals. After a burst, V8 allocates a literal's objects
 * in the old generation, where each keeps its whole call in memory until a full collection. A server's collections then
 * take three times as long. V8 never does this for class instances or rest parameters.
 */
import type { Call, CallContext, CallOptions, Costs, Observer, TransportHooks } from "./call.js"
import type { Deadline, DeadlineOwner } from "./deadline.js"
import type { Level } from "./priority.js"

export class DeadlineRecord implements Deadline {
  expired = false

  constructor(
    readonly at: number,
    readonly durationMillis: number,
    readonly scope: Deadline["scope"],
    readonly owner: DeadlineOwner
  ) {}
}

export class ContextRecord implements CallContext {
  constructor(
    readonly deadline: Deadline | undefined,
    readonly priority: Level,
    readonly call: Call | undefined,
    readonly mayWait: boolean,
    readonly observer: Observer | undefined
  ) {}
}

/** The facts of a request that a server handles. */
export class RequestFacts implements CallOptions {
  readonly repeatable = false

  constructor(
    readonly transport: TransportHooks,
    readonly key: string | undefined,
    readonly cost: number | undefined,
    readonly permits: number | undefined,
    readonly costs?: Costs | undefined
  ) {}
}
