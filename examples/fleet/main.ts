/**
 * Starts a Redis and three instances on loopback, shows what they share and how they bear an outage, and stops.
 *
 *   npx tsx examples/fleet/main.ts
 */
import { NodeRuntime } from "@effect/platform-node"
import { Array, Console, Effect, Record } from "effect"
import type { Task } from "./instance.js"
import { type Instance, startInstance, startRedis } from "./processes.js"

const tally = (values: ReadonlyArray<string>): string =>
  Record.collect(Array.groupBy(values.toSorted(), String), (value, all) => `${all.length} x ${value}`).join(", ")

const show = (what: string, instances: ReadonlyArray<Instance>, task: Task) =>
  Effect.forEach(instances, (instance) => instance.ask(task), { concurrency: "unbounded" }).pipe(
    Effect.flatMap((outcomes) => Console.log(`  ${what}: ${tally(outcomes.flat())}`))
  )

const main = Effect.gen(function* () {
  const redis = yield* startRedis
  const all = yield* Effect.all(
    [startInstance("a", redis.url), startInstance("b", redis.url), startInstance("c", redis.url)],
    { concurrency: "unbounded" }
  )
  const [a, b, c] = all
  yield* Console.log(`Three instances share ${redis.url}.`)

  yield* Console.log("\nA rate limit of 30 searches for each user")
  yield* show("Ada searches 20 times on each instance", all, "searchAsAda")

  yield* Console.log("\nA budget of 12 retries")
  yield* show("Each instance sends 10 mails that fail", all, "sendMail")

  yield* Console.log("\nA breaker that opens after 3 failures")
  yield* show("a calls the bank, which is down", [a], "failAtBank")
  yield* Effect.sleep("1 second")
  yield* show("b and c call it", [b, c], "callBank")

  yield* Console.log("\nRedis freezes, and each instance falls back to a third of the limit")
  redis.child.kill("SIGSTOP")
  yield* show("Bob searches 20 times on each instance", all, "searchAsBob")
  redis.child.kill("SIGCONT")
  yield* Effect.sleep("1 second")
  yield* Console.log("\nRedis thaws, and still knows what was spent before")
  yield* show("Ada searches again", all, "searchAsAda")

  yield* Console.log("\nA limit of 6 exports at once, on leases of 3 seconds")
  yield* show("a starts 6", [a], "startExports")
  yield* show("b starts 6", [b], "startExports")
  a.child.kill("SIGKILL")
  yield* Effect.sleep("3500 millis")
  yield* show("a is killed, its lease expires, and b and c start 6 each", [b, c], "startExports")
})

Effect.scoped(main).pipe(
  Effect.catchTag("CannotStart", ({ message }) =>
    Effect.sync(() => {
      console.error(message)
      process.exit(1)
    })
  ),
  NodeRuntime.runMain
)
