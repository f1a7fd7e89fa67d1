/** One of several processes that race for a key. It starts on a message, and answers with what each algorithm admitted. */
import * as Effect from "effect/Effect"
import { once } from "node:events"
import { algorithms } from "../../src/stages/rate-limit/algorithms/meter.js"
import * as RateLimit from "../../src/stages/rate-limit/RateLimit.js"
import * as RedisStore from "../../src/redis/RedisStore.js"

const race = (algorithm: RateLimit.Algorithm) =>
  Effect.gen(function* () {
    const rule = { algorithm, limit: 200, burst: 200, per: "36500 days" } as const
    const limiter = yield* RateLimit.shared({ name: "race", ...rule, onStoreFailure: "reject", storeTimeout: 30_000 })
    const decisions = yield* Effect.replicateEffect(limiter.take({ key: "one" }), 150, { concurrency: 4 })
    return decisions.filter(({ allowed }) => allowed).length
  })

const main = Effect.gen(function* () {
  process.send!("ready")
  yield* Effect.promise(() => once(process, "message"))
  return yield* Effect.forEach(algorithms, race)
})

const counts = await Effect.runPromise(Effect.provide(main, RedisStore.layer({ url: process.argv[2]! })))
process.send!(counts, () => process.disconnect())
