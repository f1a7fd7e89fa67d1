/**
 * The users' side: plain `node:http`, with no retries and no deadline header.
 */
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import { Agent, request } from "node:http"

/** Yields a function that makes one charge, and tells whether it succeeded before the user's patience ran out. */
export const makeUser = (
  gateway: string,
  patienceMillis: number
): Effect.Effect<(id: string) => Effect.Effect<boolean>, never, Scope.Scope> =>
  Effect.gen(function* () {
    const agent = new Agent({ keepAlive: true })
    yield* Effect.addFinalizer(() => Effect.sync(() => agent.destroy()))
    return (id) =>
      Effect.async<boolean>((resume) => {
        request(`${gateway}/charges/${id}`, { method: "PUT", agent, signal: AbortSignal.timeout(patienceMillis) })
          .on("response", (response) => resume(Effect.succeed(response.resume().statusCode === 200)))
          .on("error", () => resume(Effect.succeed(false)))
          .end()
      })
  })
