/**
 * The bank, and the two services that stand between it and the user.
 */
import * as HttpClient from "@effect/platform/HttpClient"
import * as HttpMiddleware from "@effect/platform/HttpMiddleware"
import * as HttpRouter from "@effect/platform/HttpRouter"
import * as HttpServerRequest from "@effect/platform/HttpServerRequest"
import * as HttpServerResponse from "@effect/platform/HttpServerResponse"
import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import * as Queue from "effect/Queue"
import type * as Scope from "effect/Scope"
import { type App, connect, serve } from "../loopback.js"
import type { Parameters } from "./parameters.js"
import type { Guard } from "./protection.js"

/** A charge is named by its caller, so the request is idempotent and may be repeated. */
const CHARGE = "/charges/:id"

/** Far more than a run can send. */
const BANK_QUEUE = 100_000

export interface Bank {
  readonly url: string
  /** When each call arrived. */
  readonly calls: ReadonlyArray<number>
  /** Calls that wait for a connection. */
  readonly backlog: Effect.Effect<number>
}

/** `elapsed` gives the milliseconds since the load began. */
export const startBank = (
  { bank, fault }: Parameters,
  elapsed: () => number
): Effect.Effect<Bank, never, Scope.Scope> =>
  Effect.gen(function* () {
    const calls: Array<number> = []
    const jobs = yield* Queue.bounded<Deferred.Deferred<void>>(BANK_QUEUE)

    // A connection takes the next job whether or not its caller is still there.
    const connection = Effect.gen(function* () {
      const done = yield* Queue.take(jobs)
      const now = elapsed()
      yield* Effect.sleep(now >= fault.fromMillis && now < fault.untilMillis ? fault.serviceMillis : bank.serviceMillis)
      yield* Deferred.succeed(done, undefined)
    })
    yield* Effect.replicateEffect(Effect.forkScoped(Effect.forever(connection)), bank.connections)

    const charge = Effect.gen(function* () {
      calls.push(elapsed())
      const done = yield* Deferred.make<void>()
      yield* Queue.offer(jobs, done)
      yield* Deferred.await(done)
      return HttpServerResponse.text("charged")
    })
    const url = yield* serveCharges(HttpRouter.put(HttpRouter.empty, CHARGE, charge))
    // The size is negative while connections wait for work.
    return { url, calls, backlog: Effect.map(Queue.size(jobs), (size) => Math.max(0, size)) }
  })

/** All services share one process, and its CPU must not become the incident, so none of them makes spans. */
const serveCharges = (app: App) => HttpMiddleware.withTracerDisabledWhenEffect(serve(app), () => true)

/** Starts a service that passes each charge on to `next`, and yields its URL. */
export const startRelay = (guard: Guard, next: string): Effect.Effect<string, never, Scope.Scope> =>
  Effect.gen(function* () {
    const client = guard.client(HttpClient.withTracerDisabledWhen(yield* connect, () => true))
    const charge = Effect.gen(function* () {
      const request = yield* HttpServerRequest.HttpServerRequest
      const response = yield* client.put(`${next}${request.url}`)
      const receipt = yield* response.text
      return response.status === 200 ? HttpServerResponse.text(receipt) : HttpServerResponse.empty({ status: 502 })
    })
    return yield* serveCharges(guard.server(HttpRouter.put(HttpRouter.empty, CHARGE, charge)))
  })
