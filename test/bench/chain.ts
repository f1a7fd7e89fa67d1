/**
 * The load that three retrying hops with default budgets put on a dead dependency, once the budgets' first window has
 * passed. Requests are offered at 200 a second; a slower machine reaches less, and the rate is printed. The chain is
 * split between two processes, since one cannot keep that pace.
 */
import { NodeRuntime } from "@effect/platform-node"
import { Console, Effect, Schedule } from "effect"
import { fork } from "node:child_process"
import { once } from "node:events"
import { fileURLToPath } from "node:url"
import { startBack, startFront } from "../http/server/chain.js"

const CALLERS = 20
const EVERY_MILLIS = 100
const WINDOW_SECONDS = 10

const back = Effect.gen(function* () {
  const { load, url } = yield* startBack({})
  process.on("message", () => process.send!(load())).send!(url)
  yield* Effect.promise(() => once(process, "disconnect"))
})

const front = Effect.gen(function* () {
  const child = yield* Effect.acquireRelease(
    Effect.sync(() => fork(fileURLToPath(import.meta.url), ["back"])),
    (started) => Effect.sync(() => started.kill())
  )
  const reply = Effect.promise(async () => (await once(child, "message"))[0])
  const { request } = yield* startFront({}, yield* reply)
  let requests = 0
  const counts = Effect.suspend(() => (child.send("load"), Effect.map(reply, (load) => ({ load, requests }))))
  const caller = Effect.repeat(
    Effect.map(request, () => requests++),
    Schedule.fixed(EVERY_MILLIS)
  )
  yield* Effect.replicateEffect(Effect.forkScoped(caller), CALLERS)
  // The first window also warms the code up, so one more passes before the one that counts.
  const before = yield* Effect.delay(counts, 2 * WINDOW_SECONDS * 1000)
  const after = yield* Effect.delay(counts, WINDOW_SECONDS * 1000)
  const sent = after.requests - before.requests
  yield* Console.log(
    `${sent / WINDOW_SECONDS} requests a second, ${((after.load - before.load) / sent).toFixed(2)}x the load`
  )
})

NodeRuntime.runMain(Effect.scoped(process.argv[2] === "back" ? back : front))
