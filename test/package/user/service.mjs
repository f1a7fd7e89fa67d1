// A service on either major: node service.mjs REDIS_URL. It prints its port. A request's path lists the ports to pass it
// on to, and the last service answers with the deadline and priority that reached it. All share one rate limit.
import { Duration, Effect, Option } from "effect"
import manifest from "effect/package.json" with { type: "json" }
import { createServer } from "node:http"

const isFour = manifest.version.startsWith("4.")
const ours = (entry) => import(`effect-resilience${isFour ? "/v4" : ""}${entry}`)
const { Deadline, Policy, Priority, RateLimit, Timeout } = await ours("")
const { HttpClientPolicy, HttpServerPolicy } = await ours("/http")
const { PhaseTimeouts } = await ours("/node")
const { RedisStore } = await ours("/redis")
const { HttpClient, HttpServerRequest, HttpServerResponse } = await import(isFour ? "effect/http" : "@effect/platform")
const NodeHttpServer = await import("@effect/platform-node/NodeHttpServer")

const program = Effect.gen(function* () {
  const limit = RateLimit.shared({
    name: "all",
    algorithm: "sliding-log",
    limit: 4,
    per: "1 day",
    onStoreFailure: "reject",
    storeTimeout: "30 seconds"
  })
  const inbound = yield* Policy.make([Timeout.make("1 hour"), limit])
  const client = HttpClientPolicy.wrap(yield* HttpClient.HttpClient, yield* Policy.make([]))
  const app = Effect.gen(function* () {
    const [, next, ...rest] = (yield* HttpServerRequest.HttpServerRequest).url.split("/")
    if (next !== "")
      return HttpServerResponse.text(yield* (yield* client.get(`http://127.0.0.1:${next}/${rest.join("/")}`)).text)
    const leftMillis = Duration.toMillis(Option.getOrThrow(yield* Deadline.remaining))
    return yield* HttpServerResponse.json({ major: isFour ? 4 : 3, leftMillis, priority: yield* Priority.current })
  })
  const node = createServer()
  const server = yield* NodeHttpServer.make(() => node, { host: "127.0.0.1", port: 0 })
  yield* server.serve(HttpServerPolicy.middleware(inbound, { priority: HttpServerPolicy.callerPriority })(app))
  console.log(node.address().port)
  return yield* Effect.never
})

await program.pipe(
  Effect.scoped,
  Effect.provide([PhaseTimeouts.layer(), RedisStore.layer({ url: process.argv[2] })]),
  Effect.runPromise
)
