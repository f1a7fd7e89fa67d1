/**
 * The responses that one call has received. Each holds a socket, and only the one that the caller gets may keep it, for
 * no longer than the deadline. Whichever stage drops a response, and however, it is freed when the call ends.
 */
import type { HttpClientRequest } from "@effect/platform/HttpClientRequest"
import type { HttpClientResponse } from "@effect/platform/HttpClientResponse"
import { globalValue } from "effect/GlobalValue"
import * as Option from "effect/Option"
import type { TimedOut } from "../../kernel/errors.js"
import type { CallView } from "../../kernel/callView.js"
import { errorOf } from "../../kernel/verdict.js"
import type { AnyFiber } from "../../kernel/time.js"
import { ABANDONED, type BodyBuffer } from "./bodyBuffer.js"
import { pump } from "./pump.js"
import { InboxResponse } from "./response.js"

/** An unwanted body gets this long to end, so that its connection can be used again. */
const DRAIN_MILLIS = 20
/** The `Timeout` that set an inherited deadline gets this head start, so that its caller sees `TimedOut` itself. */
const HEAD_START_MILLIS = 3

/** `HttpClient.withScope` ties its scope to one request object, and each attempt sends a copy. */
export const scopeSignalOf = (request: HttpClientRequest): AbortSignal | undefined =>
  globalValue(
    "@effect/platform/HttpClient/scopedRequests",
    () => new WeakMap<HttpClientRequest, AbortController>()
  ).get(request)?.signal

/** The stock `node:http` response throws here once its kept-alive socket has gone back to the pool. */
const addressOf = Option.liftThrowable((response: HttpClientResponse) => response.remoteAddress)

const endWithSignal = (inbox: BodyBuffer, signal: AbortSignal): void => {
  const abandon = () => inbox.fail(ABANDONED)
  signal.addEventListener("abort", abandon)
  inbox.onSettled(() => signal.removeEventListener("abort", abandon))
  if (signal.aborted) abandon()
}

const endAtDeadline = (inbox: BodyBuffer, call: CallView, fiber: AnyFiber): void => {
  const delayMillis = call.remainingMillis() + (call.deadline?.owner === call.state ? 0 : HEAD_START_MILLIS)
  const expire = () => {
    const cause = errorOf<TimedOut>(call.timedOut())!
    inbox.fail({ cause, description: `${cause.message} while the body was read` })
  }
  inbox.onSettled(call.state.time.setTimer(fiber, delayMillis, expire))
}

export class OpenResponses {
  /** At most one entry for each attempt. */
  readonly #held = new Map<unknown, { readonly inbox: BodyBuffer; readonly call: CallView; readonly fiber: AnyFiber }>()

  constructor(private readonly scopeSignal: AbortSignal | undefined) {}

  /** `isTimed` says that the policy itself will cut whoever reads the body. */
  take(source: HttpClientResponse, call: CallView, fiber: AnyFiber, isTimed: boolean): InboxResponse {
    const head = {
      request: source.request,
      status: source.status,
      headers: source.headers,
      remoteAddress: Option.flatten(addressOf(source)),
      get cookies() {
        return source.cookies
      }
    }
    const inbox = pump(source, call.state.time.clock)
    if (inbox.isOpen && call.deadline !== undefined && !isTimed) endAtDeadline(inbox, call, fiber)
    if (this.scopeSignal !== undefined) endWithSignal(inbox, this.scopeSignal)
    const response = new InboxResponse(head, inbox)
    this.#held.set(response, { inbox, call, fiber })
    return response
  }

  discard(response: HttpClientResponse | undefined): void {
    const held = this.#held.get(response)
    this.#held.delete(response)
    if (held === undefined || !held.inbox.isOpen) return
    const { call, fiber, inbox } = held
    const abandon = () => inbox.fail(ABANDONED)
    if (inbox.isFull) abandon()
    else inbox.onSettled(call.state.time.setTimer(fiber, DRAIN_MILLIS, abandon))
  }

  /** Ends the call, freeing every response but the caller's. */
  keepOnly(kept: HttpClientResponse | undefined): void {
    this.#held.delete(kept)
    for (const { inbox } of this.#held.values()) inbox.fail(ABANDONED)
    this.#held.clear()
  }
}
