/**
 * Takes charge of a response. It holds a socket, which it may keep only while its caller can still want it: until the
 * deadline, the end of its scope, or a stage's dropping it.
 */
import type { HttpClientResponse } from "@effect/platform/HttpClientResponse"
import * as Effect from "effect/Effect"
import { remoteAddressOf } from "../../compat/httpClient.js"
import type { CallView } from "../../kernel/callView.js"
import type { TimedOut } from "../../kernel/errors.js"
import type { AnyFiber, Cancel } from "../../kernel/time.js"
import { errorOf } from "../../kernel/verdict.js"
import { ABANDONED, type BodyBuffer } from "./bodyBuffer.js"
import { pump } from "./pump.js"
import { BufferedResponse } from "./response.js"

/** An unwanted body gets this long to end, so that its connection can be used again. */
const DRAIN_MILLIS = 20
/** The `Timeout` that set an inherited deadline gets this head start, so that its caller sees `TimedOut` itself. */
const HEAD_START_MILLIS = 3

/** Starts to read a response's body. */
export const receive = (source: HttpClientResponse, call: CallView): BufferedResponse => {
  const head = {
    request: source.request,
    status: source.status,
    headers: source.headers,
    remoteAddress: remoteAddressOf(source),
    get cookies() {
      return source.cookies
    }
  }
  return new BufferedResponse(head, pump(source, call.state.time.clock))
}

export const endWithSignal = (body: BodyBuffer, signal: AbortSignal): void => {
  const abandon = () => body.fail(ABANDONED)
  signal.addEventListener("abort", abandon)
  body.onSettled(() => signal.removeEventListener("abort", abandon))
  if (signal.aborted) abandon()
}

/** The timer asks for the time left again when it fires, since a server lifts its deadline once its answer streams. */
export const endAtDeadline = (body: BodyBuffer, call: CallView, fiber: AnyFiber): void => {
  let cancel: Cancel | undefined
  const arm = () => {
    const delayMillis = call.remainingMillis() + (call.deadline?.owner === call.state ? 0 : HEAD_START_MILLIS)
    if (body.isOpen && delayMillis !== Infinity) cancel = call.state.time.setTimer(fiber, delayMillis, expire)
  }
  const expire = () => {
    if (call.remainingMillis() > 0) return arm()
    const cause = errorOf<TimedOut>(call.timedOut())!
    body.fail({ cause, description: `${cause.message} while the body was read` })
  }
  arm()
  body.onSettled(() => cancel?.())
}

/** Has the body freed if the caller does not get `result`, which carries it. The call's permits do not wait for it. */
export const freeIfDropped = (result: unknown, body: BodyBuffer, call: CallView, fiber: AnyFiber): void => {
  if (!body.isOpen) return
  const abandon = () => body.fail(ABANDONED)
  const drain = () => {
    if (body.isFull) abandon()
    else if (body.isOpen) body.onSettled(call.state.time.setTimer(fiber, DRAIN_MILLIS, abandon))
  }
  call.keepOpen(result, Effect.sync(drain)).release()
}
