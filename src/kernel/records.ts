/**
 * The plain records that every call makes, without literals. Under a burst, V8 starts to allocate a literal's objects
 * in the old generation, from where each keeps its whole call alive until a full collection. A server's collections
 * then take three times as long. It does not do so for class instances or rest parameters.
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
