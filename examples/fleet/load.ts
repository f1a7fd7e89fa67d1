/**
 * A tenant that posts orders to the instances of `server.ts`, four at a time, and says how they were answered. On
 * SIGTERM it finishes those that are under way.
 *
 *   REDIS_URL=redis://127.0.0.1:6390 node --import tsx examples/fleet/load.ts FILE TENANT COUNT PORT...
 */
import { HttpClient } from "@effect/platform"
import { NodeHttpClient } from "@effect/platform-node"
import { Array, Console, Effect, Record } from "effect"
import { Balancer } from "effect-resilience"
import { Policies } from "effect-resilience/config"
import { HttpClientPolicy } from "effect-resilience/http"

const [file, tenant, count, ...ports] = process.argv.slice(2) as [string, string, string, ...Array<string>]

let left = Number(count)
process.on("SIGTERM", () => (left = 0))

const main = Effect.gen(function* () {
  const balancer = yield* Balancer.make({ endpoints: ports.map((port) => `http://127.0.0.1:${port}`) })
  const client = HttpClientPolicy.wrap(yield* HttpClient.HttpClient, yield* Policies.policy("api-client"), { balancer })
  const order = client.post("/orders", { headers: { "x-tenant": tenant } }).pipe(
    Effect.tap((response) => response.text),
    Effect.match({ onSuccess: ({ status }) => `${status}`, onFailure: ({ _tag }) => _tag })
  )
  const answers: Array<string> = []
  const caller = Effect.gen(function* () {
    while (left-- > 0) answers.push(yield* order)
  })
  yield* Effect.replicateEffect(caller, 4, { concurrency: "unbounded" })
  const tally = Record.collect(Array.groupBy(answers, String), (answer, all) => `${all.length} x ${answer}`)
  const failed = answers.filter((answer) => answer !== "200").length
  yield* Console.log(`${tenant}: ${failed} failed (${tally.join(", ")})`)
})

await Effect.runPromise(Effect.provide(Effect.scoped(main), [Policies.layerFile(file), NodeHttpClient.layer]))
