/**
 * One attempt at a gRPC call, unary or server-streaming: what it sends, and what its status means.
 */
import * as Grpc from "@grpc/grpc-js"
import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import type * as Exit from "effect/Exit"
import type * as Scope from "effect/Scope"
import type { Pull } from "../compat/stream.js"
import type { Call } from "../kernel/call.js"
import type { TimedOut } from "../kernel/errors.js"
import { sleep } from "../kernel/time.js"
import { formatTimeout, PRIORITY_HEADER, readTimeoutMillis, TIMEOUT_HEADER } from "../lib/headers.js"
import { failAsTimedOut, failWithAdvice, wholeStreamMillis } from "../transport/client.js"
import { GrpcError } from "./GrpcError.js"
import {
  ATTEMPT_ID,
  getterOf,
  MAX_INT32,
  OUTCOME_TRAILER,
  PREVIOUS_ATTEMPTS_HEADER,
  readPushbackMillis,
  refusalIdOf
} from "./status.js"

type Failure = GrpcError | TimedOut

/** A method of a grpc-js client that takes one request. */
export interface Stub {
  (
    request: unknown,
    metadata: Grpc.Metadata,
    options: Grpc.CallOptions,
    done?: Grpc.requestCallback<unknown>
  ): Grpc.ClientUnaryCall
  readonly path: string
  readonly responseStream: boolean
  /** The method's options in its `.proto` file, where `@grpc/proto-loader` made the client. */
  readonly options?: { readonly idempotency_level?: string }
}

/** What all attempts of one call share. */
export interface Plan {
  readonly client: Grpc.Client
  readonly stub: Stub
  readonly request: unknown
  readonly metadata: Grpc.Metadata | undefined
  readonly callOptions: Grpc.CallOptions | undefined
  readonly defaultMillis: number
  readonly reserve: number
}

const DAY_MILLIS = 86_400_000
/** grpc-js runs its timers on the wall clock, in whole milliseconds, and they may fire that much early. */
const TIMER_SLACK_MILLIS = 3

/** The time to give grpc-js, which mishandles two ranges of very long ones. */
const sendableMillis = (millis: number): number => {
  // Just under 10^8 of a unit, it would round up to nine digits, so the rounding is done for it.
  const rounded = readTimeoutMillis((name) => (name === "grpc-timeout" ? formatTimeout(name, millis) : undefined))!
  // Its server wraps the time at 32 bits, which makes 30 days a spent deadline.
  return rounded > MAX_INT32 && (rounded | 0) < DAY_MILLIS ? MAX_INT32 - 1000 : rounded
}

const metadataFor = (call: Call, given: Grpc.Metadata | undefined): Grpc.Metadata => {
  const metadata = given?.clone() ?? new Grpc.Metadata()
  // A handler may pass its own request's metadata on, with its caller's values still in it.
  metadata.remove(PREVIOUS_ATTEMPTS_HEADER)
  if (call.attempt > 1) metadata.set(PREVIOUS_ATTEMPTS_HEADER, String(call.attempt - 1))
  metadata.set(PRIORITY_HEADER, call.priority)
  metadata.set(ATTEMPT_ID, crypto.randomUUID())
  return metadata
}

/** grpc-js's words for a call that found no connection, or met HTTP/2's `REFUSED_STREAM`. */
const UNDELIVERED = /^((\w+: )?No connection established|Name resolution failed|Stream refused by server)/
/** Its words for a call that failed through the caller's own doing, which says nothing about the server. */
const OWN_FAULT =
  /^(Request message serialization failure|Attempted to send message with a size|Cancelled by parent call)/

const timeToSend = (leftMillis: number, defaultMillis: number, reserve: number): number => {
  if (leftMillis === Infinity) return defaultMillis === Infinity ? Infinity : sendableMillis(defaultMillis)
  // No peer sets a timer that far off, so there is no last-moment answer to leave room for.
  return sendableMillis(leftMillis > MAX_INT32 ? leftMillis : leftMillis * (1 - reserve))
}

class Attempt {
  readonly sent: Grpc.ClientUnaryCall
  readonly #startedAt: number
  /** The time for the whole call, and that for its first message. */
  readonly #wholeMillis: number
  readonly #firstMillis: number
  readonly #metadata: Grpc.Metadata
  #hasHeaders = false

  constructor(
    private readonly plan: Plan,
    private readonly call: Call,
    done?: Grpc.requestCallback<unknown>
  ) {
    const { callOptions, client, defaultMillis, request, reserve, stub } = plan
    const metadata = (this.#metadata = metadataFor(call, plan.metadata))
    this.#startedAt = call.now()
    this.#firstMillis = timeToSend(call.remainingMillis(), defaultMillis, reserve)
    this.#wholeMillis = stub.responseStream ? timeToSend(wholeStreamMillis(call), Infinity, reserve) : this.#firstMillis
    if (this.#firstMillis < this.#wholeMillis)
      metadata.set(TIMEOUT_HEADER, formatTimeout(TIMEOUT_HEADER, this.#firstMillis))
    this.sent = stub.call(client, request, metadata, { ...callOptions, deadline: Date.now() + this.#wholeMillis }, done)
    this.sent.once("metadata", () => (this.#hasHeaders = true))
  }

  readFailure({ code, details, metadata }: Grpc.StatusObject): Exit.Exit<never, Failure> {
    const { call, plan } = this
    const outcome = getterOf(metadata)(OUTCOME_TRAILER)
    const ranOut = outcome === "cut" || call.now() - this.#startedAt >= this.#wholeMillis - TIMER_SLACK_MILLIS
    if (code === Grpc.status.DEADLINE_EXCEEDED && this.#firstMillis !== Infinity && ranOut) {
      return failAsTimedOut(call, plan.defaultMillis)
    }
    // A server can pass on grpc-js's words from a call of its own, but its answer always has headers or trailers.
    const isLocal = !this.#hasHeaders && Object.keys(metadata.getMap()).length === 0
    const wasUndelivered = isLocal && code === Grpc.status.UNAVAILABLE && UNDELIVERED.test(details)
    const ownId = refusalIdOf(plan.stub.path, this.#metadata)
    const wasRefused = outcome === "refused" && (getterOf(metadata)(ATTEMPT_ID) ?? ownId) === ownId
    const lackedCredentials = code === Grpc.status.UNAUTHENTICATED && !this.#hasHeaders
    return failWithAdvice(Cause.fail(new GrpcError({ code, details, metadata, method: plan.stub.path })), {
      verdict: isLocal && OWN_FAULT.test(details) ? "ignore" : undefined,
      retryAfterMillis: readPushbackMillis(metadata),
      didNotAct: wasRefused || wasUndelivered || lackedCredentials
    })
  }
}

export const callUnary = (plan: Plan, call: Call): Effect.Effect<unknown, Failure> =>
  Effect.async((resume) => {
    let isCancelled = false
    const attempt: Attempt = new Attempt(plan, call, (error, response) => {
      if (!isCancelled) resume(error === null ? Effect.succeed(response) : attempt.readFailure(error))
    })
    return Effect.sync(() => {
      isCancelled = true
      attempt.sent.cancel()
    })
  })

/** grpc-js reads 16 messages ahead of the pulls. Closing the scope cancels the call. */
export const openStream = (plan: Plan, call: Call): Effect.Effect<Pull<unknown, Failure, never>, never, Scope.Scope> =>
  Effect.acquireRelease(
    Effect.sync(() => {
      const attempt = new Attempt(plan, call)
      return { attempt, pull: pullOf(attempt) }
    }),
    ({ attempt }) => Effect.sync(() => attempt.sent.cancel())
  ).pipe(
    Effect.map(({ pull }) => {
      if (plan.defaultMillis === Infinity || call.remainingMillis() !== Infinity) return pull
      const timedOut = Effect.flatMap(sleep(plan.defaultMillis), () => failAsTimedOut(call, plan.defaultMillis))
      let pulls = 0
      return Effect.suspend(() =>
        pulls++ === 0 ? Effect.flatten(Effect.race(Effect.exit(pull), Effect.exit(timedOut))) : pull
      )
    })
  )

const pullOf = (attempt: Attempt): Pull<unknown, Failure, never> => {
  const messages = attempt.sent as Grpc.ClientReadableStream<unknown>
  let status: Grpc.StatusObject | undefined
  let wake: (() => void) | undefined
  messages.on("readable", () => wake?.())
  // The status follows the error, and the messages that came before both can still be read.
  messages.on("error", () => {})
  messages.on("status", (ended: Grpc.StatusObject) => {
    status = ended
    wake?.()
  })
  const pull: Pull<unknown, Failure, never> = Effect.async((resume) => {
    wake = undefined
    const message: unknown = messages.read()
    if (message !== null) resume(Effect.succeed([message]))
    else if (status === undefined) wake = () => resume(pull)
    else resume(status.code === Grpc.status.OK ? Effect.succeed(undefined) : attempt.readFailure(status))
  })
  return pull
}
