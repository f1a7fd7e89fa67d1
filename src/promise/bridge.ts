/**
 * Runs the effects of one policy for callers that have only promises.
 */
import type * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import type * as Layer from "effect/Layer"
import * as Scope from "effect/Scope"
import { makeRunner, type Runner, thrownBy } from "../compat/promise.js"
import { ambient, linkFibers, within } from "../kernel/ambient.js"
import type { CallContext } from "../kernel/call.js"
import { NO_CONTEXT } from "../kernel/context.js"
import { checkOf } from "../kernel/options.js"
import { isPolicy, type Policy } from "../kernel/policy.js"
import type { AnyFiber } from "../kernel/time.js"
import { isInterruption } from "../kernel/verdict.js"
import { IntrusiveList } from "../lib/linkedList.js"
import { make as makePolicy, type Options } from "../Policy.js"
import { noteHandlerError } from "../transport/serverCall.js"
import { Root, useStandIn } from "./root.js"
import { onAbort } from "./signals.js"

type AnyExit = Exit.Exit<unknown, unknown>
export type Use<A> = (policy: Policy<unknown>) => Effect.Effect<A, unknown, unknown>

export interface BridgeOptions extends Options {
  readonly layer?: Layer.Layer<never, unknown> | undefined
}

const refuseStage = (given: unknown) =>
  checkOf("PromisePolicy.make").refuse("stage", given, "a stage, such as Auto.make(...) or Policy.make([...])")

const layersByService: Readonly<Record<string, string>> = {
  Policies: 'Policies.layerFile("services.yaml")',
  Store: "RedisStore.layer({ client })"
}

/** Effect names a missing service, but not the option that provides it. */
const explainMissing = (defect: unknown) => {
  const service =
    defect instanceof Error && /^Service not found: (?:effect-resilience\/)?(\S+)/.exec(defect.message)?.[1]
  if (!service) return Effect.die(defect)
  const example = Object.hasOwn(layersByService, service) ? `, such as ${layersByService[service]}` : ""
  const message = `PromisePolicy.make: the stage needs the service ${service}; provide it in the option layer${example}`
  return Effect.die(new Error(message, { cause: defect }))
}

const stoppedBy = (signal: AbortSignal | undefined) =>
  Exit.fail(signal?.aborted === true ? signal.reason : new Error("PromisePolicy: the policy has been disposed"))

/** What a caller's promise is rejected with. */
export const rejectionOf = (exit: { readonly cause: Cause.Cause<unknown> }): unknown =>
  isInterruption(exit as AnyExit) ? new DOMException("The call was cancelled", "AbortError") : thrownBy(exit.cause)

export class Bridge {
  #runner: Runner | undefined
  #policy: Policy<unknown> | undefined
  #scope: Scope.Scope | undefined
  readonly #onBuilt = new Set<(policy: Policy<unknown>) => void>()
  readonly #running = new IntrusiveList<Root>()
  #disposal: Promise<void> | undefined
  #onIdle: (() => void) | undefined

  constructor(
    private readonly stage: Effect.Effect<unknown, unknown, unknown>,
    private readonly options: BridgeOptions
  ) {
    if (!Effect.isEffect(stage)) refuseStage(stage)
    linkFibers()
  }

  /** On first use, since workerd allows no timers at the top of a module, and outside the call that comes first. */
  #build(): Runner {
    const { layer, ...options } = this.options
    const member = Effect.map(this.stage, (built) => (isPolicy(built) ? built : refuseStage(built)))
    const whole = Object.keys(options).length === 0 ? member : makePolicy([member], options)
    const setUp = Effect.zipWith(whole, Effect.scope, (built, scope) => {
      this.#policy = built
      this.#scope = scope
      for (const task of this.#onBuilt) task(built)
      this.#onBuilt.clear()
    })
    const lend = (standIn: AnyFiber) => useStandIn(standIn, () => this.#runner!)
    return within(NO_CONTEXT, () => makeRunner(Effect.catchAllDefect(setUp, explainMissing), layer, lend))
  }

  /** Runs `task` now if the policy is built, and otherwise before its first call. The result cancels that. */
  whenBuilt(task: (policy: Policy<unknown>) => void): () => void {
    if (this.#policy === undefined) this.#onBuilt.add(task)
    else task(this.#policy)
    return () => void this.#onBuilt.delete(task)
  }

  /** Starts an effect in the caller's context. If the signal aborts first, its exit is a failure with the reason. */
  start<A>(
    use: Use<A>,
    signal: AbortSignal | undefined,
    onExit: (exit: Exit.Exit<A, unknown>) => void,
    context: CallContext = ambient()
  ): Root | undefined {
    if (this.#isStopped(signal)) {
      onExit(stoppedBy(signal))
      return undefined
    }
    const root = new Root((this.#runner ??= this.#build()), context, (exit) => {
      unlisten?.()
      this.#running.unlink(root)
      if (this.#running.size === 0) this.#onIdle?.()
      if (exit._tag === "Success") return onExit(exit as Exit.Exit<A>)
      if (isInterruption(exit) && this.#isStopped(signal)) return onExit(stoppedBy(signal))
      noteHandlerError(context, thrownBy(exit.cause))
      onExit(exit as Exit.Exit<never, unknown>)
    })
    const unlisten = signal && onAbort(signal, () => root.stop())
    this.#running.append(root)
    root.start(() => use(this.#policy!))
    return root
  }

  #isStopped(signal: AbortSignal | undefined): boolean {
    return signal?.aborted === true || this.#disposal !== undefined
  }

  run<A>(use: Use<A>, signal?: AbortSignal, onExit?: (exit: Exit.Exit<A, unknown>) => void): Promise<A> {
    return new Promise((resolve, reject) =>
      this.start(use, signal, (exit) => {
        onExit?.(exit)
        if (Exit.isSuccess(exit)) resolve(exit.value)
        else reject(rejectionOf(exit))
      })
    )
  }

  /** Builds something that lasts as long as the policy, and is no part of the call that first needs it. */
  acquire<A>(effect: Effect.Effect<A, unknown, unknown>): Promise<A> {
    return within(NO_CONTEXT, () => this.run(() => Scope.extend(effect, this.#scope!)))
  }

  /** Calls end before the policy does, so that they can still return what they hold in a shared store. */
  dispose(): Promise<void> {
    return (this.#disposal ??= new Promise<void>((resolve) => {
      this.#onIdle = resolve
      if (this.#running.size === 0) resolve()
      // A call leaves the list later, when its fiber has acted on the interruption.
      for (let root = this.#running.first; root !== undefined; root = root.behind) root.stop()
    }).then(() => this.#runner?.dispose()))
  }
}

/** By the `PromisePolicy` that each serves. */
export const bridges: WeakMap<object, Bridge> = new WeakMap()

export const bridgeOf = (owner: string, policy: object): Bridge =>
  bridges.get(policy) ?? checkOf(owner).refuse("policy", policy, "the result of PromisePolicy.make")
