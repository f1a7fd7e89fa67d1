import { Cause, Data, Effect, Exit, SynchronizedRef } from "effect"
import { Backoff, Policy, Retry, Timeout } from "effect-resilience"

export class TokenExpired extends Data.TaggedError("TokenExpired")<{ readonly token: string }> {
  readonly transient = false // the server is well, so no breaker counts it
}

export const makeClient = <A, E, E2>(
  fetchToken: Effect.Effect<string, E>,
  send: (token: string) => Effect.Effect<A, E2 | TokenExpired>
) =>
  Effect.gen(function* () {
    const current = yield* SynchronizedRef.make(yield* fetchToken)
    // Calls take turns here, and only the first that brings the expired token fetches a new one.
    const renew = ({ token }: TokenExpired) =>
      SynchronizedRef.updateEffect(current, (held) => (held === token ? fetchToken : Effect.succeed(held)))
    const policy = yield* Policy.make([
      Timeout.make("5 seconds"),
      Retry.make({
        times: 1,
        backoff: Backoff.fixed(0),
        budget: false,
        while: (error) => error instanceof TokenExpired,
        beforeRetry: ({ exit }) =>
          Exit.isFailure(exit) ? renew(Cause.squash(exit.cause) as TokenExpired) : Effect.void
      })
    ])
    return policy(Effect.flatMap(SynchronizedRef.get(current), send))
  })
