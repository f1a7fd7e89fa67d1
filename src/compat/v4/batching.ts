/**
 * Effect 4 runs a batch of requests in the context of its first request, and does not say who made the others. This
 * module notes every request as it is made. The owners of a batch are then taken to be all those whose requests were
 * made since its first and are still waiting, whichever resolver they asked. That may be too many, but never too few.
 */
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import type * as Request from "effect/Request"
import type * as RequestResolver from "effect/RequestResolver"
import { assume } from "../assume.js"
import { type AnyFiber, processWide } from "./fiber.js"

/** The numbers of the requests that may be in a batch. */
interface Span {
  readonly first: number
  last: number
}

const Batch = Context.Reference<Span | undefined>("effect-resilience/Batch", { defaultValue: () => undefined })

/** `waiting` has the fiber of each request that has no answer yet, by the request's number. */
const requests = processWide("effect-resilience/Requests", () => ({
  count: 0,
  waiting: new Map<number, AnyFiber>()
}))

/** Each copy of Effect in the process has a prototype of its own to wrap. */
const wrapped = processWide("effect-resilience/WrappedCallbacks", () => new WeakSet<object>())

/** In Effect 4 a fiber goes on after its request, and is never replaced by another. */
export const isBatching = (_fiber: AnyFiber): boolean => false
export const ownRequests = <A, E, R>(effect: Effect.Effect<A, E, R>, _owner: object): Effect.Effect<A, E, R> => effect

export const isResolving = (fiber: AnyFiber): boolean => fiber.getRef(Batch) !== undefined

export const ownersOfBatch = <Owner>(
  fiber: AnyFiber,
  ownerOf: (requester: AnyFiber) => Owner | undefined
): ReadonlyArray<Owner> => {
  const span = fiber.getRef(Batch)
  if (span === undefined) return []
  return [...requests.waiting].flatMap(([number, requester]) =>
    number >= span.first && number <= span.last ? (ownerOf(requester) ?? []) : []
  )
}

type Register = (resume: (result: Effect.Effect<unknown>) => void) => Effect.Effect<void> | void

/** What `Effect.callback` makes, and so what a request is. */
interface Callback {
  readonly register: Register
  [EVALUATE](this: Callback, fiber: AnyFiber): unknown
}

const EVALUATE = "~effect/Effect/evaluate"

/** Makes the request under a context that a batch inherits, if the request is its first. */
const noted = (register: Register, fiber: AnyFiber): Effect.Effect<unknown> => {
  const number = ++requests.count
  const span: Span = { first: fiber.getRef(Batch)?.first ?? number, last: Infinity }
  const request = Effect.callback((resume) => {
    requests.waiting.set(number, fiber)
    const answer: typeof resume = (result) => {
      // No request can join a batch that has begun to answer.
      span.last = requests.count
      resume(result)
    }
    return register(answer)
  })
  return Effect.ensuring(
    Effect.provideService(request, Batch, span),
    Effect.sync(() => requests.waiting.delete(number))
  )
}

type Trial = Request.Request<unknown>

const trialRequest = (runAll: (entries: ReadonlyArray<Request.Entry<Request.Any>>) => Effect.Effect<void>) => {
  const resolver = { delay: Effect.void, batchKey: () => 0, collectWhile: () => true, runAll }
  return Effect.request({} as Trial, resolver as unknown as RequestResolver.RequestResolver<Trial>)
}

/** A request is told from any other callback by the source of its function, which is the same for all requests. */
const wrapRequests = (): void => {
  const sample = trialRequest(() => Effect.void) as unknown as Callback
  const { length } = sample.register
  const source = String(sample.register)
  const prototype = Object.getPrototypeOf(sample) as Callback
  if (wrapped.has(prototype)) return
  wrapped.add(prototype)
  const evaluate = prototype[EVALUATE]
  prototype[EVALUATE] = function (fiber) {
    const { register } = this
    // Every callback in the process comes this way, so the cheap test is first.
    return register.length === length && String(register) === source
      ? noted(register, fiber)
      : evaluate.call(this, fiber)
  }
}

export const watchRequests = (): void =>
  assume("a resolver can find the fibers that made its requests", () => {
    wrapRequests()
    const request = trialRequest(([entry]) =>
      Effect.withFiberSucceed((fiber) => entry!.completeUnsafe(Exit.succeed(ownersOfBatch(fiber, Boolean).length)))
    )
    return Effect.runSync(request) === 1
  })
