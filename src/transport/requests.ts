/**
 * The requests that are under way in all the middlewares of one policy, and how far its drain has come.
 */
import * as Duration from "effect/Duration"
import * as Exit from "effect/Exit"
import { processWide } from "../compat/fiber.js"
import type { Session } from "../compat/httpConnection.js"
import { localError, Overloaded } from "../kernel/errors.js"
import { problemIf } from "../kernel/health.js"
import { type EventKind, metersOf, refused } from "../kernel/metrics.js"
import { type Policy, policyStateOf } from "../kernel/policy.js"
import { IntrusiveList, type Links } from "../lib/linkedList.js"

export interface Request extends Links<Request> {
  /** Stops its handler or its stream, so that its client sees a failure. */
  abort(): void
}

/** The refusals of a draining server. They are plain `Overloaded` errors, which every client can decode. */
export const drainRefusals: WeakSet<object> = new WeakSet()

const REFUSED = /* @__PURE__ */ refused(["Overloaded"])

/** A handler may never answer a client that has left. */
const LONGEST_ABANDONED_MILLIS = 30_000

export class Requests {
  /** Running, waiting or still streaming. The policy's own limits bound them, and time those whose client has left. */
  readonly open: IntrusiveList<Request> = new IntrusiveList()
  /** Set from the start of a drain. Readiness fails, and each HTTP/1 connection ends with its next response. */
  isDraining = false
  /** Set once a drain refuses new requests: how long their clients should stay away. */
  waitMillis: (() => number) | undefined
  /** Called whenever the last request ends. */
  readonly onIdle: Set<() => void> = new Set()
  /** The open HTTP/2 sessions that have brought a request. */
  readonly #sessions = new Set<Session>()

  constructor(private readonly policy: { readonly name: string }) {}

  /** Counts something that happens to a request before any stage sees it. */
  count(kind: EventKind, event: object = {}): void {
    metersOf(this.policy.name, "server").record(kind, event)
  }

  beginDrain(): void {
    this.isDraining = true
    metersOf(this.policy.name, "server").startAtZero({ REFUSED })
  }

  /** A drain's answer to a new request. */
  refusal(waitMillis: number): Exit.Exit<never, Overloaded> {
    const retryAfter = Duration.millis(waitMillis)
    const error = localError(Overloaded, { policy: this.policy.name, reason: "full", retryAfter })
    drainRefusals.add(error)
    this.count(REFUSED, { error: error._tag })
    return Exit.fail(error)
  }

  /** Aborts the open requests, and gives their number. */
  abortAll(): number {
    const all: Array<Request> = []
    for (let request = this.open.first; request !== undefined; request = request.behind) all.push(request)
    for (const request of all) request.abort()
    return all.length
  }

  /** Has a drain wait for a handler that runs on without its client, for up to `millis`. */
  waitFor(handler: PromiseLike<unknown>, millis: number): void {
    let isOpen = true
    const end = () => {
      clearTimeout(timer)
      if (isOpen) this.remove(request)
      isOpen = false
    }
    const request: Request = { ahead: undefined, behind: undefined, abort: end }
    // Unlike the call's timers, this one lets the process exit once its server has closed.
    const timer = setTimeout(end, Math.min(millis, LONGEST_ABANDONED_MILLIS))
    timer.unref?.()
    this.open.append(request)
    handler.then(end, end)
  }

  remove(request: Request): void {
    this.open.unlink(request)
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
  const requests = new Requests(state)
  byPolicy.set(state, requests)
  state.healthChecks.add(() => problemIf(requests.isDraining, "down", "the server is draining"))
  return requests
}
