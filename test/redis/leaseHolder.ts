/** One instance of a fleet that leases. Each message is a number of calls to make, and it answers how many passed. */
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as ManagedRuntime from "effect/ManagedRuntime"
import * as RedisStore from "../../src/redis/RedisStore.js"
import * as RateLimit from "../../src/stages/rate-limit/RateLimit.js"

const [url, limit] = process.argv.slice(2)
const runtime = ManagedRuntime.make(Layer.orDie(RedisStore.layer({ url })))
const rule = { algorithm: "sliding-log", limit: Number(limit), per: "1 day", lease: true } as const
const limiter = await runtime.runPromise(
  RateLimit.shared({ name: "fleet", ...rule, onStoreFailure: "reject", storeTimeout: 30_000 })
)

process.on("message", (calls: number) => {
  void runtime
    .runPromise(Effect.replicateEffect(limiter.take(), calls, { concurrency: 4 }))
    .then((decisions) => process.send!(decisions.filter(({ allowed }) => allowed).length))
})
process.on("disconnect", () => void runtime.dispose())
process.send!("ready")
