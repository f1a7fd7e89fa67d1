/**
 * The load that three retrying hops with default budgets put on a dead dependency, once the budgets' first window has
 * passed. Requests are offered at 200 a second; a slower machine reaches less, and the rate is printed.
 *
 *   npm run build && npx tsx --tsconfig test/bench/tsconfig.json test/bench/chain.ts
 */
import { NodeRuntime } from "@effect/platform-node"
import { Console, Effect, Schedule } from "effect"
import { startChain } from "../http/server/chain.js"

const CALLERS = 20
const EVERY_MILLIS = 100
const WINDOW_SECONDS = 10

const main = Effect.gen(function* () {
  const { load, request } = yield* startChain({})
  let requests = 0
  const caller = Effect.repeat(
    Effect.map(request, () => requests++),
    Schedule.fixed(EVERY_MILLIS)
  )
  yield* Effect.replicateEffect(Effect.forkScoped(caller), CALLERS)
  // The first window also warms the code up, so one more passes before the one that counts.
  yield* Effect.sleep(2 * WINDOW_SECONDS * 1000)
  const before = { requests, load: load() }
  yield* Effect.sleep(WINDOW_SECONDS * 1000)
  const sent = requests - before.requests
  yield* Console.log(
    `${sent / WINDOW_SECONDS} requests a second, ${((load() - before.load) / sent).toFixed(2)}x the load`
  )
})

NodeRuntime.runMain(Effect.scoped(main))
