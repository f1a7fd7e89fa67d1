/**
 * One HTTP request on its way through a server's policy, in any framework: the rate limits that it met, and whether
 * its end is the server's fault or the client's.
 */
import type * as Exit from "effect/Exit"
import type { Upload } from "../../compat/httpConnection.js"
import type { CallContext, Quota } from "../../kernel/call.js"
import type { CallView } from "../../kernel/callView.js"
import type { Verdict } from "../../kernel/verdict.js"
import { errorsOf, ServerCall } from "../../transport/server.js"

type AnyExit = Exit.Exit<unknown, unknown>

const isTimeout = ({ _tag }: Readonly<Record<string, unknown>>): boolean =>
  _tag === "TimedOut" || _tag === "TimeoutException"

export abstract class RequestCall extends ServerCall {
  /** One entry for each limit that was consulted, here or in a middleware inside this one. */
  readonly quotas: Array<Quota> = []
  /** The call of the same request in the middleware around this one. */
  protected readonly outer: RequestCall | undefined
  protected upload: Upload | undefined
  #wasRefusedInside = false

  constructor(outside: CallContext) {
    super()
    const enclosing = (outside.call as CallView | undefined)?.facts.transport
    this.outer = enclosing instanceof RequestCall ? enclosing : undefined
  }

  readonly onQuota = (quota: Quota): void => {
    this.quotas.push(quota)
  }

  /** Lets the middleware around this one advertise these limits beside its own. */
  shareQuotas(): void {
    this.outer?.quotas.push(...this.quotas)
  }

  /** Keeps the 503 that a refusal becomes from counting against the server in the middleware around this one. */
  noteRefusal(): void {
    for (let { outer } = this as RequestCall; outer !== undefined; outer = outer.outer) outer.#wasRefusedInside = true
  }

  /** What the handler's result says by itself. A successful one has a `status`. */
  protected abstract verdictOfHandler(exit: AnyExit): Verdict | undefined

  override classify(exit: AnyExit): Verdict | "cut" | undefined {
    if (this.#wasRefusedInside) return "ignore"
    const verdict = this.verdictOfHandler(exit)
    if (verdict === "success" || verdict === "ignore") return verdict
    if (this.wasHeldUpByClient(exit)) return "ignore"
    return super.classify(exit) ?? (verdict !== undefined && this.metCallersDeadline ? "cut" : verdict)
  }

  override isPacedByCaller(): boolean {
    return this.upload?.isStalled === true || this.upload?.tookMostOfTheTime === true
  }

  /** Whether a handler failed for want of its request's body, or ran out of time at its client's pace. */
  protected wasHeldUpByClient(exit: AnyExit): boolean {
    if (this.upload?.isStalled === true) return true
    const isLate =
      exit._tag === "Success"
        ? (exit.value as { readonly status: number }).status === 504
        : errorsOf(exit).some(isTimeout)
    return isLate && this.isPacedByCaller()
  }
}
