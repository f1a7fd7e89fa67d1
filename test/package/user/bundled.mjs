// A program for a bundler, which may make CommonJS of it, so it has no top-level await.
import { Effect } from "effect"
import { Timeout } from "effect-resilience"
import { Policies } from "effect-resilience/config"
import { PromisePolicy } from "effect-resilience/promise"
import { Simulation } from "effect-resilience/testing"

const layer = Policies.layer("services:\n  bank:\n    overall_timeout: 1h\n")
const hang = Effect.flatMap(Timeout.make("1 hour"), (timeout) => Effect.flip(timeout(Effect.never)))

void Promise.all([
  PromisePolicy.make(Policies.policy("bank"), { layer }).execute(
    () => PromisePolicy.current().remainingMillis > 60_000
  ),
  Effect.runPromise(Effect.map(Simulation.run(Effect.scoped(hang), { seed: 1 }), ({ _tag }) => _tag))
]).then((results) => console.log(results.join()))
