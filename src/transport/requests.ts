/**
 * The requests that are under way in all the middlewares of one policy, and how far its drain has come.
 */
import { processWide } from "../compat/fiber.js"
import type { Session } from "../compat/httpConnection.js"
import { problemIf } from "../kernel/health.js"
import { type Policy, policyStateOf } from "../kernel/policy.js"

export interface Request {
  /** Stops its handler or its stream, so that its client sees a failure. */
  abort(): void
}

export class Requests {
  /** Running, waiting or still streaming. The policy's own limits bound them. */
  readonly open: Set<Request> = new Set()
  /** Set from the start of a drain. Readiness fails, and each HTTP/1 connection ends with its next response. */
  isDraining = false
  /** Set once a drain refuses new requests: how long their clients should stay away. */
  waitMillis: (() => number) | undefined
  /** Called whenever the last request ends. */
  readonly onIdle: Set<() => void> = new Set()
  /** The open HTTP/2 sessions that have brought a request. */
  readonly #sessions = new Set<Session>()

  remove(request: Request): void {
    this.open.delete(request)
    if (this.waitMillis !== undefined && this.open.size === 0) for (const listener of this.onIdle) listener()
  }

  addSession(session: Session): void {
    if (this.waitMillis !== undefined) session.close()
    else if (!this.#sessions.has(session)) {
      this.#sessions.add(session)
      session.once("close", () => this.#sessions.delete(session))
    }
  }

  /** Refuses new requests from now on. Each HTTP/2 session gets GOAWAY, and closes after its last stream. */
  refuse(waitMillis: () => number): void {
    this.waitMillis = waitMillis
    for (const session of this.#sessions) session.close()
  }
}

const byPolicy = /* @__PURE__ */ processWide("effect-resilience/Requests/v2", () => new WeakMap<object, Requests>())

export const requestsOf = (policy: Policy<unknown>): Requests => {
  const state = policyStateOf(policy)
  const known = byPolicy.get(state)
  if (known !== undefined) return known
  const requests = new Requests()
  byPolicy.set(state, requests)
  state.healthChecks.add(() => problemIf(requests.isDraining, "down", "the server is draining"))
  return requests
}
