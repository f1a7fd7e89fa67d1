/**
 * The stages and budgets that have been built for one key of a policy. Each is kept, even while the file leaves it out,
 * so that no series of reloads refills a limit or closes a breaker.
 */
import * as Effect from "effect/Effect"
import { afterwards, type StageDefinition, withExit } from "../kernel/chain.js"
import { isRefusal, localError, originOf, Overloaded } from "../kernel/errors.js"
import type { Given, Keep } from "../kernel/optionKinds.js"
import { prepareChange } from "../kernel/reconfigure.js"
import { errorOf } from "../kernel/verdict.js"
import { sharedParts } from "../stages/standard/fileOrder.js"
import { type Service, Store } from "../store/service.js"

interface Part {
  readonly value: object
  /** For a shared stage, which is built anew if its store or name changes. */
  readonly store: Service | undefined
  readonly name: unknown
}

/** By descriptor. */
export type Parts = Map<object, Part>

/** A shared stage takes `"reject"` at a reload only if it was built with it. */
const buildShared = (make: (options: Given) => Effect.Effect<object>, options: Given, store: Service) =>
  Effect.map(Effect.provideService(make({ ...options, onStoreFailure: "reject" }), Store, store), (value) => {
    prepareChange(value, options)!()
    return value
  })

/** Reconfigures a part that exists, or else builds it. Either takes effect only when `changes` are run. */
export const keepIn = (parts: Parts, fileStore: Service | undefined, changes: Array<() => void>): Keep =>
  ((descriptor: { readonly make: (options: Given) => Effect.Effect<object> }, options: Given) =>
    Effect.gen(function* () {
      const [store, name] = sharedParts.has(descriptor) ? [fileStore, options.name] : []
      const old = parts.get(descriptor)
      const isSame = old !== undefined && old.store === store && old.name === name
      const apply = isSame ? prepareChange(old.value, options) : undefined
      if (apply !== undefined) {
        changes.push(apply)
        return old!.value
      }
      const value = yield* store === undefined ? descriptor.make(options) : buildShared(descriptor.make, options, store)
      changes.push(() => parts.set(descriptor, { value, store, name }))
      return value
    })) as Keep

/** `PolicyError` has no `StoreUnavailable`, so a stage that rejects for want of its store does so with `Overloaded`. */
export const rejectingAsOverloaded = (stage: StageDefinition<unknown>): StageDefinition<unknown> => ({
  ...stage,
  run: (next, call) => {
    let fromInside: unknown
    const watched: typeof next = (view) => afterwards(next(view), (exit) => (fromInside = errorOf(exit)))
    return withExit(stage.run(watched, call), (exit) => {
      const error = errorOf(exit)
      if (error === fromInside || !isRefusal(error) || error._tag !== "StoreUnavailable") return exit
      const { message, policy, retryAfter } = error
      const overloaded = localError(Overloaded, { policy, reason: "full", retryAfter }, originOf(error))
      return Effect.fail(Object.defineProperty(overloaded, "message", { value: message }))
    })
  }
})
