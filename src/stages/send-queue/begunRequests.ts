/**
 * A request that makes several calls in turn fails if any does, and wastes those before it. So while calls wait, the
 * later calls of a request go before the first calls of others. Calls belong to one request if they inherit one deadline.
 */
import type { Call } from "../../kernel/call.js"

/** A deadline that is further off than the call's own may be a whole job's, which must not shut other callers out. */
const requestOf = ({ deadline, state }: Call): object | undefined =>
  deadline === undefined || deadline.owner === state ? undefined : deadline.owner

export class BegunRequests {
  #begun: WeakSet<object> | undefined

  noteBegun(call: Call): void {
    const request = call.state.outside.deadline?.owner
    if (request !== undefined) (this.#begun ??= new WeakSet()).add(request)
  }

  isBegun(call: Call): boolean {
    return this.#begun?.has(requestOf(call)!) === true
  }
}
