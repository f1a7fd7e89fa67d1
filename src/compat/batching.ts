/**
 * Effect runs a batch of requests in a fiber that belongs to none of those that made them. This leads from that fiber
 * back to whoever made each request.
 */
import * as Effect from "effect/Effect"
import type * as RequestBlock from "effect/RequestBlock"
import { type AnyFiber, privateRef, processWide } from "./fiber.js"

const owners = processWide("effect-resilience/RequestOwners/v1", () => new WeakMap<object, object>())

const batchOf = privateRef<ReadonlyMap<unknown, object>>("currentRequestMap")

/** Whether a request made in this fiber would be taken out of it, to join a batch. */
export const isBatching = (fiber: AnyFiber): boolean =>
  (fiber as unknown as { readonly _steps: ReadonlyArray<unknown> })._steps.length > 0

export const isResolving = (fiber: AnyFiber): boolean => batchOf(fiber).size > 0

/** The innermost owner of each request that this fiber is resolving. */
export const ownersOfBatch = <Owner>(
  fiber: AnyFiber,
  _ownerOf?: (requester: AnyFiber) => Owner | undefined
): ReadonlyArray<Owner> => [...batchOf(fiber).values()].flatMap((entry) => (owners.get(entry) as Owner) ?? [])

/** Only Effect 4 needs a set-up. */
export const watchRequests = (): void => {}

const claim = (requests: RequestBlock.RequestBlock, owner: object): void => {
  const blocks = [requests]
  for (const block of blocks) {
    if (block._tag === "Par" || block._tag === "Seq") blocks.push(block.left, block.right)
    else if (block._tag === "Single" && !owners.has(block.blockedRequest)) owners.set(block.blockedRequest, owner)
  }
}

/**
 * Notes `owner` on each request that the effect makes. After a batch the effect goes on in a new fiber, which is written
 * to `owner.fiber`. It must run uninterruptibly, or an interruption in between would skip the effect's finalizers.
 */
export const ownRequests = <A, E, R>(
  effect: Effect.Effect<A, E, R>,
  owner: { fiber: AnyFiber | undefined }
): Effect.Effect<A, E, R> =>
  Effect.flatMap(Effect.step(effect), (step) => {
    if (step._op !== "Blocked") return step
    claim(step.effect_instruction_i0, owner)
    const rest = Effect.withFiberRuntime<A, E>((fiber) => {
      owner.fiber = fiber
      return ownRequests(step.effect_instruction_i1, owner)
    })
    return Effect.blocked(step.effect_instruction_i0, rest)
  })
