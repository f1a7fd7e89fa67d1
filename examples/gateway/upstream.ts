/**
 * A service behind the gateway, which can be made to fail or to stall.
 */
import { HttpServerRequest, HttpServerResponse } from "@effect/platform"
import { Duration, Effect, Option, type Scope } from "effect"
import { ConcurrencyLimit, Deadline } from "effect-resilience"
import { HttpServerPolicy } from "effect-resilience/http"
import { serve } from "../loopback.js"

export interface Upstream {
  readonly name: string
  readonly url: string
  /** Set it to change how requests are answered from now on. */
  mode: "healthy" | "failing" | "stalling"
  /** Requests that have reached the handler, and those that are still in it. */
  readonly counts: { readonly received: number; readonly inFlight: number }
}

/** A healthy upstream answers with what it was sent, and with how much time its caller had left. */
export const startUpstream = (name: string): Effect.Effect<Upstream, never, Scope.Scope> =>
  Effect.gen(function* () {
    const counts = { received: 0, inFlight: 0 }
    const state = { name, counts, mode: "healthy" as Upstream["mode"] }
    const headers = { "x-upstream": name }

    const answer = Effect.gen(function* () {
      counts.received++
      counts.inFlight++
      if (state.mode === "failing") return HttpServerResponse.empty({ status: 503, headers })
      if (state.mode === "stalling") return yield* Effect.never
      const { method, text, url } = yield* HttpServerRequest.HttpServerRequest
      const millisLeft = Option.getOrNull(Option.map(yield* Deadline.remaining, Duration.toMillis))
      return yield* HttpServerResponse.json({ method, url, body: yield* text, millisLeft }, { headers })
    }).pipe(Effect.ensuring(Effect.sync(() => counts.inFlight--)))

    const admit = HttpServerPolicy.middleware(yield* ConcurrencyLimit.make({ limit: 256 }), {
      priority: HttpServerPolicy.callerPriority
    })
    return Object.assign(state, { url: yield* serve(admit(answer)) })
  })
