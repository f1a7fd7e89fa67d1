/**
 * A server that has said "no more for two seconds" to one call has said it to all calls with the same key. This keeps
 * them from finding that out one refusal at a time.
 */
import * as Duration from "effect/Duration"
import type * as Effect from "effect/Effect"
import type { Call } from "../../kernel/call.js"
import { RateLimited } from "../../kernel/errors.js"
import { Reporter } from "../../kernel/reporter.js"
import type { GetHeader } from "../../lib/headers.js"
import { readQuotaWaitMillis, readRetryAfterMillis } from "../../lib/retryAfter.js"
import { detached, shortKey } from "../../lib/shortKey.js"
import { isOverload } from "./rules.js"

/** Past this many pauses, the tenth that ends first is forgotten. */
const MAX_PAUSES = 10_000
/** One wrong header must not stop a client for good. A server that means longer says so again. */
const MAX_PAUSE_MILLIS = 3_600_000

const idOf = (server: string, { key }: Call): string => shortKey(key === undefined ? server : `${server}\n${key}`)

export class Pauses {
  #endsAt = new Map<string, number>()
  readonly #reporter = new Reporter("server-limit", undefined)

  constructor(private readonly maxWaitMillis: number) {}

  /** Shares the pauses of the client that this one replaces. */
  takeOver(old: Pauses): void {
    this.#endsAt = old.#endsAt
  }

  /**
   * Notes the pause that a response asks for. A quota belongs to the `service`, while an overload belongs to the
   * `endpoint` that reports it. Without a balancer, both are the origin.
   */
  observe(service: string, endpoint: string, status: number, get: GetHeader, call: Call): void {
    const wallMillis = call.state.time.wallMillis()
    const asked =
      isOverload(status) || status === 429 || status === 403 ? readRetryAfterMillis(get, wallMillis) : undefined
    const millis = asked ?? readQuotaWaitMillis(get, wallMillis)
    if (millis === undefined) return
    const id = detached(idOf(isOverload(status) && asked !== undefined ? endpoint : service, call))
    const endsAt = call.now() + Math.min(millis, MAX_PAUSE_MILLIS)
    this.#endsAt.set(id, Math.max(endsAt, this.#endsAt.get(id) ?? endsAt))
    if (this.#endsAt.size <= MAX_PAUSES) return
    const byEnd = [...this.#endsAt].toSorted(([, a], [, b]) => a - b)
    for (const [each] of byEnd.slice(0, MAX_PAUSES / 10)) this.#endsAt.delete(each)
  }

  /** What is left of the pause that binds a call, or 0. */
  millisLeft(server: string, call: Call): number {
    if (this.#endsAt.size === 0) return 0
    const id = idOf(server, call)
    const millis = Math.ceil((this.#endsAt.get(id) ?? -Infinity) - call.now())
    if (millis <= 0) this.#endsAt.delete(id)
    return Math.max(0, millis)
  }

  /** The wait or the refusal that a call meets, if it is paused. */
  hold(server: string, call: Call): Effect.Effect<void, RateLimited> | undefined {
    const waitMillis = this.millisLeft(server, call)
    if (waitMillis === 0) return undefined
    if (!call.mayWait || waitMillis > this.maxWaitMillis || waitMillis >= call.remainingMillis()) {
      return this.#reporter.refuse(call, RateLimited, { retryAfter: Duration.millis(waitMillis) })
    }
    this.#reporter.emit(call, { _tag: "Queued", waitMillis })
    return call.sleep(waitMillis)
  }
}
