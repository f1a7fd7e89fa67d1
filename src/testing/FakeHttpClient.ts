/**
 * A scripted `HttpClient`, so that a client's policy can be tested with no socket and no real time. `@effect/platform`
 * is an optional peer, and is loaded only when a client is made.
 */
import type * as HttpClient from "@effect/platform/HttpClient"
import type * as HttpClientRequest from "@effect/platform/HttpClientRequest"
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Predicate from "effect/Predicate"
import * as Runtime from "effect/Runtime"
import { idle } from "../kernel/background.js"
import { checkOf } from "../kernel/options.js"
import { sleep } from "../kernel/time.js"
import { type Recording, scriptOf } from "./script.js"

interface Reply {
  /** From 200 to 599. Default: 200. */
  readonly status?: number | undefined
  /** Default: none. */
  readonly headers?: Readonly<Record<string, string>> | undefined
  /** Default: empty. */
  readonly body?: string | Uint8Array | undefined
  /** A value to send as JSON, in place of `body`. Default: none. */
  readonly json?: unknown
  /** A body to stream, in place of `body`. Each chunk is sent when the reader asks for it. Default: none. */
  readonly chunks?: ReadonlyArray<string | Uint8Array> | undefined
  /** How long each chunk takes, and so does the body's end. 0 or more. Default: 0. */
  readonly every?: Duration.DurationInput | undefined
  /** What follows the chunks: a stall, or a cut with a system error code. Default: the body's end. */
  readonly end?: "hang" | { readonly networkError: string } | undefined
  /** A system error code, such as `"ECONNRESET"`, to fail with in place of any response. Default: none. */
  readonly networkError?: string | undefined
  /** How long the reply takes. 0 or more. Default: 0. */
  readonly after?: Duration.DurationInput | undefined
}

/** A status, a reply or `"hang"`, or a function from the request to one of them. */
export type Step = Answer | ((request: HttpClientRequest.HttpClientRequest) => Answer)
type Answer = number | Reply | "hang"

export interface FakeHttpClient extends Recording<HttpClientRequest.HttpClientRequest> {
  readonly client: HttpClient.HttpClient
  /** Provides `client` under the `HttpClient` tag. */
  readonly layer: Layer.Layer<HttpClient.HttpClient>
}

const check = checkOf("FakeHttpClient.make")
const WITHOUT_BODY: ReadonlySet<number> = new Set([204, 205, 304])

const systemError = (code: string): Error => Object.assign(new Error(code), { code })

const delayed = <A, E>(millis: number, effect: Effect.Effect<A, E>): Effect.Effect<A, E> =>
  millis === 0 ? effect : Effect.zipRight(sleep(millis), effect)

/** A fresh body on each run, whose time passes on the clock of the fiber that sent the request. */
const streamOf = ({ chunks = [], end, every = 0 }: Reply): Effect.Effect<ReadableStream<Uint8Array>> => {
  const everyMillis = check.millis("every", every)
  if (!Array.isArray(chunks)) check.refuse("chunks", chunks, "an array of strings or byte arrays")
  if (end !== undefined && end !== "hang" && !Predicate.hasProperty(end, "networkError")) {
    check.refuse("end", end, '"hang" or { networkError }')
  }
  const step = (controller: ReadableStreamDefaultController<Uint8Array>, chunk: string | Uint8Array | undefined) => {
    if (chunk !== undefined) controller.enqueue(typeof chunk === "string" ? new TextEncoder().encode(chunk) : chunk)
    else if (end === undefined) controller.close()
    else if (end !== "hang") controller.error(systemError(end.networkError))
  }
  return Effect.map(Effect.runtime(), (runtime) => {
    const cancelled = new AbortController()
    let sent = 0
    const pull = async (controller: ReadableStreamDefaultController<Uint8Array>) => {
      const wait = Effect.interruptible(delayed(everyMillis, Effect.void))
      await Runtime.runPromiseExit(runtime)(wait, { signal: cancelled.signal })
      if (!cancelled.signal.aborted) step(controller, chunks[sent++])
    }
    return new ReadableStream({ pull, cancel: () => cancelled.abort() }, { highWaterMark: 0 })
  })
}

/** Checks an answer at once. Its effect yields a fresh response, or fails with the system's error. */
const replyOf = (answer: Answer): Effect.Effect<Response, Error> => {
  if (answer === "hang") return idle
  const reply: Reply = typeof answer === "number" ? { status: answer } : answer
  if (!Predicate.isRecord(reply as unknown) || Effect.isEffect(reply)) {
    check.refuse("each step", answer, 'a status, a reply, "hang", or a function that returns one')
  }
  const { after = 0, body, headers = {}, json, networkError: code } = reply
  const status = check.integer("status", reply.status ?? 200, { min: 200, max: 599 })
  const afterMillis = check.millis("after", after)
  const stream = reply.chunks === undefined && reply.end === undefined ? undefined : streamOf(reply)
  const result = Effect.suspend(() => {
    if (code !== undefined) return Effect.fail(systemError(code))
    const init = { status, headers }
    if (WITHOUT_BODY.has(status)) return Effect.succeed(new Response(null, init))
    if (stream !== undefined) return Effect.map(stream, (chunks) => new Response(chunks, init))
    return Effect.succeed(
      json === undefined ? new Response(body as BodyInit | undefined, init) : Response.json(json, init)
    )
  })
  return delayed(afterMillis, result)
}

/** The `try` tells a bundler that the package may be missing. */
const platform = Effect.promise(async () => {
  try {
    return [
      await import("@effect/platform/HttpClient"),
      await import("@effect/platform/HttpClientError"),
      await import("@effect/platform/HttpClientResponse")
    ] as const
  } catch (cause) {
    throw new Error("FakeHttpClient needs @effect/platform, which did not load", { cause })
  }
})

/**
 * Each request plays the next step, and the last step repeats. Loading a module is real I/O, so make the client
 * before `Timeline.run` or `Simulation.run`, not inside.
 *
 * @example
 * const server = yield* FakeHttpClient.make([{ status: 503, headers: { "retry-after": "2" } }, "hang", { json: user }])
 * yield* Timeline.run(fetchUser.pipe(Effect.provide(server.layer)))
 */
export const make = (steps: ReadonlyArray<Step | ReadonlyArray<Step>>): Effect.Effect<FakeHttpClient> =>
  Effect.map(platform, ([Client, { RequestError }, { fromWeb }]) => {
    const functions = steps.flat().map((step) => {
      if (typeof step === "function") return (request: HttpClientRequest.HttpClientRequest) => replyOf(step(request))
      const reply = replyOf(step)
      return () => reply
    })
    const { calls, count, play } = scriptOf("FakeHttpClient.make", functions)
    const client = Client.make((request) =>
      Effect.mapBoth(play(request), {
        onSuccess: (response) => fromWeb(request, response),
        onFailure: (cause) => new RequestError({ request, reason: "Transport", cause })
      })
    )
    return { client, layer: Layer.succeed(Client.HttpClient, client), calls, count }
  })
