/**
 * A server that has said "no more for two seconds" to one call has said it to all. This remembers it for each origin,
 * and keeps the other calls from finding out one refusal at a time.
 */
import * as Duration from "effect/Duration"
import type * as Effect from "effect/Effect"
import { readQuotaWaitMillis, readRetryAfterMillis } from "../../lib/retryAfter.js"
import type { Call } from "../../kernel/call.js"
import { RateLimited } from "../../kernel/errors.js"
import { Reporter } from "../../kernel/reporter.js"
import type { Head } from "./response.js"

/** Past this many paused origins, the one that was paused first is forgotten. */
const MAX_ORIGINS = 1000
/** One wrong header must not stop a client for good. A server that means longer says so again. */
const MAX_PAUSE_MILLIS = 3_600_000

export class Pauses {
  readonly #endsAt = new Map<string, number>()
  readonly #reporter = new Reporter("server-limit", undefined)

  constructor(
    private readonly maxWaitMillis: number,
    /** Behind a balancer, a 503 speaks for one endpoint alone. */
    private readonly isBalanced: boolean
  ) {}

  observe(origin: string, { headers, status }: Head, call: Call): void {
    const get = (name: string) => headers[name]
    const wallMillis = call.state.time.clock.unsafeCurrentTimeMillis()
    const isRefusal = status === 429 || status === 403 || (status === 503 && !this.isBalanced)
    const millis =
      (isRefusal ? readRetryAfterMillis(get, wallMillis) : undefined) ?? readQuotaWaitMillis(get, wallMillis)
    if (millis === undefined) return
    const endsAt = call.now() + Math.min(millis, MAX_PAUSE_MILLIS)
    this.#endsAt.set(origin, Math.max(endsAt, this.#endsAt.get(origin) ?? endsAt))
    if (this.#endsAt.size > MAX_ORIGINS) this.#endsAt.delete(this.#endsAt.keys().next().value!)
  }

  /** The wait or the refusal that a call meets, if its origin is paused. */
  hold(origin: string, call: Call): Effect.Effect<void, RateLimited> | undefined {
    const endsAt = this.#endsAt.get(origin)
    if (endsAt === undefined) return undefined
    const waitMillis = Math.ceil(endsAt - call.now())
    if (waitMillis <= 0) {
      this.#endsAt.delete(origin)
      return undefined
    }
    if (!call.mayWait || waitMillis > this.maxWaitMillis || waitMillis >= call.remainingMillis()) {
      return this.#reporter.refuse(call, RateLimited, { retryAfter: Duration.millis(waitMillis) })
    }
    this.#reporter.emit(call, { _tag: "Queued", waitMillis })
    return call.sleep(waitMillis)
  }
}
