/**
 * Carries a call's context across `await`, and between promises and fibers. A browser has no `AsyncLocalStorage`, so
 * there the context reaches only as far as the first `await`.
 */
import { mirror } from "../compat/asyncContext.js"
import { asyncHooks } from "../compat/asyncHooks.js"
import { type AnyFiber, exitOf, processWide, runningFiber } from "../compat/fiber.js"
import type { CallContext, ChargedCall } from "./call.js"
import { contextOf, currentContext, NO_CONTEXT } from "./context.js"
import { inForce, isLongPast } from "./deadline.js"
import { liveTime } from "./time.js"

const storage = /* @__PURE__ */ processWide(
  "effect-resilience/Ambient/v1",
  () => asyncHooks && new asyncHooks.AsyncLocalStorage<CallContext>()
)

/**
 * What is worth keeping of a context's call, if it or one around it has a charge to settle. An idle socket's timer keeps
 * the context of its last request, and the call itself would keep the request and the response.
 *
 * @internal
 */
export const chargedCallOf = ({ call, endedCall }: CallContext): ChargedCall | undefined => {
  if (call === undefined) return endedCall
  const { charge, record, state } = call
  const isCharged = charge !== undefined || chargedCallOf(state.outside) !== undefined
  return isCharged ? { charge, record, state: { outside: state.outside } } : undefined
}

/** The context of an attempt of promise code. */
interface Attempt extends CallContext {
  readonly signal: AbortSignal
  readonly isAborted: boolean
}

/** By shape, as it may come from another copy of this package. */
export const isAttempt = (context: CallContext): context is Attempt => "signal" in context

/** An async context outlives the work that it was made for, in the timers and sockets that the work leaves behind. */
const unlessLeftOver = (context: CallContext): CallContext => {
  const deadline = inForce(context.deadline)
  if (deadline === undefined || (isAttempt(context) && !context.isAborted)) return context
  const { call, observer, priority } = context
  if (isLongPast(deadline, (call?.state.time ?? liveTime()).now())) {
    return { ...NO_CONTEXT, priority, observer, endedCall: chargedCallOf(context) }
  }
  // An attempt of promise code is detached when it ends. One of Effect code shows its end in its fiber.
  const hasEnded = !isAttempt(context) && call?.fiber !== undefined && exitOf(call.fiber)?._tag === "Success"
  return hasEnded && !deadline.expired ? { ...context, deadline: undefined } : context
}

/** Without a storage: the context of the code that is running, until it awaits or starts another fiber. */
let entered: { readonly context: CallContext; readonly fiber: AnyFiber | undefined } | undefined

export const ambient = (): CallContext => {
  const stored = storage?.getStore() ?? NO_CONTEXT
  if (stored !== NO_CONTEXT) return unlessLeftOver(stored)
  const fiber = runningFiber()
  if (entered !== undefined && entered.fiber === fiber) return entered.context
  return fiber === undefined ? NO_CONTEXT : contextOf(fiber)
}

export const within = <A, Context extends CallContext>(context: Context, f: (context: Context) => A): A => {
  if (storage !== undefined) return storage.run(context, f, context)
  const outer = entered
  entered = { context, fiber: runningFiber() }
  try {
    return f(context)
  } finally {
    entered = outer
  }
}

/**
 * From now on, promises that Effect code starts have its context, and fibers that an attempt starts have the attempt's.
 * A runtime that was built during an attempt remembers that one, which must not pass to its later fibers.
 */
export const linkFibers = (): void => storage && mirror(currentContext, NO_CONTEXT, { storage, startWith })

const startWith = (own: CallContext, stored: CallContext, isInsideFiber: boolean): CallContext => {
  if (stored === own) return own
  if (!isAttempt(stored)) return isAttempt(own) && !isInsideFiber ? NO_CONTEXT : own
  const hasOwn = !isAttempt(own) && (own.call !== undefined || own.deadline !== undefined)
  return hasOwn ? own : unlessLeftOver(stored)
}
