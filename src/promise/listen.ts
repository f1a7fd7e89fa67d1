/**
 * Gives a policy's events to a plain function.
 */
import { within } from "../kernel/ambient.js"
import { type Event, isPolicyEvent } from "../kernel/events.js"
import { NO_CONTEXT } from "../kernel/context.js"
import { checkOf } from "../kernel/options.js"
import { engineOf } from "../kernel/policy.js"
import type { Bridge } from "./bridge.js"

/**
 * A stage reports from the middle of a change of state, so the listener is called in a microtask, where it can use the
 * policy. It is no part of the call that it hears of, and cannot fail it. The result removes it.
 */
export const listen = (bridge: Bridge, listener: (event: Event) => unknown): (() => void) => {
  if (typeof listener !== "function") checkOf("PromisePolicy.on").refuse("listener", listener, "a function")
  let isListening = true
  const tell = (event: Event) => {
    if (!isPolicyEvent(event)) return
    Promise.resolve()
      .then(() => isListening && within(NO_CONTEXT, () => listener(event)))
      .catch((error: unknown) => console.error(`${event.policy}: a listener failed on ${event._tag}`, error))
  }
  let unsubscribe: (() => void) | undefined
  const cancel = bridge.whenBuilt((policy) => (unsubscribe = engineOf(policy).subscribe(tell)))
  return () => {
    isListening = false
    cancel()
    unsubscribe?.()
  }
}
