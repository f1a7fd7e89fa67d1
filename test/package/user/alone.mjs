// What a user can run with `effect` and no optional peer.
import { Effect } from "effect"
import { Policy, RateLimit, Retry, Timeout } from "effect-resilience"
import { Policies } from "effect-resilience/config"
import { Simulation } from "effect-resilience/testing"

const program = Effect.gen(function* () {
  const limit = RateLimit.make({ algorithm: "token-bucket", limit: 10, per: "15 minutes" })
  const policy = yield* Policy.make([Timeout.make("1 hour"), Retry.make({ times: 2 }), limit])
  const attempt = yield* policy(
    Effect.filterOrFail(
      Retry.attempt,
      (n) => n === 2,
      () => ({ transient: true })
    )
  )
  const configured = yield* Policies.policy("bank")
  const error = yield* Simulation.run(Effect.flip(configured(Effect.never)), { seed: 1 })
  return `attempt ${attempt}; ${error.message}`
})

console.log(
  await Effect.runPromise(Effect.provide(program, Policies.layer("services: { bank: { overall_timeout: 1m } }")))
)
