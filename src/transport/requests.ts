/**
 * The requests that are under way in all the middlewares of one policy, and whether it takes any more.
 */
import { processWide } from "../compat/fiber.js"
import { type Policy, policyStateOf } from "../kernel/policy.js"

export interface Request {
  /** Stops its handler or its stream, so that its caller sees a failure. */
  abort(): void
}

export class Requests {
  /** Running, waiting or still streaming. The policy's own limits bound them. */
  readonly open: Set<Request> = new Set()
  /** Set while draining: how long a caller that is turned away should stay away. */
  waitMillis: (() => number) | undefined
  /** Called whenever the last request ends. */
  readonly onIdle: Set<() => void> = new Set()

  remove(request: Request): void {
    this.open.delete(request)
    if (this.waitMillis !== undefined && this.open.size === 0) for (const listener of this.onIdle) listener()
  }
}

const byPolicy = /* @__PURE__ */ processWide("effect-resilience/Requests/v1", () => new WeakMap<object, Requests>())

export const requestsOf = (policy: Policy<unknown>): Requests => {
  const state = policyStateOf(policy)
  const requests = byPolicy.get(state) ?? new Requests()
  byPolicy.set(state, requests)
  return requests
}

/** The refusals of a draining server. They are plain `Overloaded` errors, which callers of any version can decode. */
export const drainRefusals: WeakSet<object> = new WeakSet()
