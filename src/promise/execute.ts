/**
 * Runs a promise as one call.
 */
import type * as Duration from "effect/Duration"
import type * as Effect from "effect/Effect"
import type { CallOptions, TransportHooks } from "../kernel/call.js"
import { type Level, levels } from "../kernel/context.js"
import { failureRules } from "../kernel/failureRules.js"
import { WithCaller } from "../kernel/fiberless.js"
import type { Common } from "../kernel/optionKinds.js"
import { checkOf } from "../kernel/options.js"
import type { Policy } from "../kernel/policy.js"
import { knownFacts, warnOfUnknownFacts } from "../kernel/unknownFacts.js"
import { type AttemptContext, PromiseWork, type Work } from "./ambient.js"
import type { Bridge } from "./bridge.js"

/** What each run of the work is given. */
export interface Attempt {
  /** Aborts at a timeout, when another attempt wins, and when the caller's own signal does. */
  readonly signal: AbortSignal
  /** 1 for the first attempt. */
  readonly attempt: number
}

export interface Call<A = unknown> extends Omit<CallOptions<A>, "idleTimeout" | "transport"> {
  /** Stops the call, which is then rejected with the signal's reason. Default: none. */
  readonly signal?: AbortSignal | undefined
  /** Starts or shortens the deadline, as `Deadline.set` does. 0 or more. Default: the caller's. */
  readonly deadline?: Duration.DurationInput | undefined
  /** Its level in queues and in the calls that it makes. Default: the caller's. */
  readonly priority?: Level | undefined
}

export type UserWork<A> = (attempt: Attempt) => A | PromiseLike<A>

/** `signal` is its own member, so that a spread keeps it. A getter in an object literal would cost far more. */
class GivenAttempt implements Attempt {
  static readonly #signal: PropertyDescriptor = {
    enumerable: true,
    get(this: GivenAttempt) {
      return this.#context.signal
    }
  }

  readonly #context: AttemptContext
  readonly attempt: number
  declare readonly signal: AbortSignal

  constructor(context: AttemptContext) {
    this.#context = context
    this.attempt = context.call!.attempt
    Object.defineProperty(this, "signal", GivenAttempt.#signal)
  }
}

/** The result is always a promise, so that work which aborts its own call is stopped like any other. */
export const toWork =
  <A>(f: UserWork<A>): Work<A> =>
  (context) =>
    Promise.resolve(f(new GivenAttempt(context)))

/** Checks a call's arguments, and runs its effect under its deadline and priority. */
export const underCall = <A, E, R>(
  check: ReturnType<typeof checkOf>,
  f: unknown,
  { deadline, priority }: Pick<Call, "deadline" | "priority">,
  effect: Effect.Effect<A, E, R>
): Effect.Effect<A, E, R> => {
  if (typeof f !== "function") check.refuse("work", f, "a function that starts the work, and not its result")
  if (deadline === undefined && priority === undefined) return effect
  return new WithCaller(effect, {
    timeoutMillis: deadline === undefined ? undefined : check.millis("deadline", deadline, { min: 0, infinite: true }),
    priority: priority === undefined ? undefined : check.oneOf("priority", priority, levels)
  })
}

export const knownOptions: Readonly<Record<string, Common>> = {
  ...knownFacts,
  signal: {},
  deadline: { otherNames: /^timeout(ms)?$/ },
  priority: {}
}

const check = checkOf("PromisePolicy.execute")

export const execute = <A>(bridge: Bridge, f: UserWork<A>, given: Call<A>): Promise<A> => {
  const work = new PromiseWork<A>(given.signal)
  const start = toWork(f)
  const attempt = work.attempt(start)
  const transport: TransportHooks = {
    failureRules,
    // No enclosing timeout can interrupt a promise, so each call enforces the deadline that it inherits.
    enforceDeadline: true,
    // A stage may have put other work in its place.
    runWork: (view, context) => (view.work === attempt ? work.attemptDirectly(start, view, context) : undefined)
  }
  // A copy, since the caller may change its object while the layer is being built or the call waits.
  const call = { transport, ...given }
  const use = (policy: Policy<unknown>) => {
    // Other libraries take the signal here. Its copy is empty.
    if ("aborted" in given) check.refuse("call", given, "an object, such as { signal }")
    warnOfUnknownFacts("PromisePolicy.execute", given, knownOptions)
    return underCall(check, f, call, policy.run(attempt, call))
  }
  return bridge.run(use, call.signal, (exit) => work.end(exit))
}
