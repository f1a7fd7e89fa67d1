import { HttpClient } from "@effect/platform"
import { expect, it } from "@effect/vitest"
import { Duration, Effect, Layer } from "effect"
import { Policies } from "effect-resilience/config"
import { ServiceClient } from "effect-resilience/node"
import { createServer, type RequestListener } from "node:http"
import type { AddressInfo } from "node:net"
import { live, one } from "../config/support.js"

const serve = (listener: RequestListener) =>
  Effect.gen(function* () {
    const server = createServer(listener)
    yield* Effect.async((resume) => void server.listen(0, "127.0.0.1", () => resume(Effect.void)))
    yield* Effect.addFinalizer(() => Effect.sync(() => server.close().closeAllConnections()))
    return `http://127.0.0.1:${(server.address() as AddressInfo).port}/`
  })

class Client extends ServiceClient.Service<Client>()("a") {}

it.scopedLive("follows the file's phase and overall timeouts as they change", () =>
  Effect.gen(function* () {
    const url = yield* serve(() => {})
    const { context, reload } = yield* live(one("read_timeout: 30ms, overall_timeout: 1m"))
    const client = yield* Effect.provide(ServiceClient.make("a"), context)
    const cut = (limit: string, millis: number) => ({ policy: "a", limit, duration: Duration.millis(millis) })
    expect(yield* Effect.flip(client.get(url))).toMatchObject({ cause: cut("read", 30) })
    yield* reload(one("read_timeout: 40ms, overall_timeout: 1m"))
    expect(yield* Effect.flip(client.get(url))).toMatchObject({ cause: cut("read", 40) })
    yield* reload(one("read_timeout: false, overall_timeout: 80ms"))
    expect(yield* Effect.flip(client.get(url))).toMatchObject(cut("overall", 80))
    expect(yield* reload("services: { b: {} }")).toBe("rejected")
  })
)

it.scopedLive("retries as the file says, under its own tag and under the stock one", () =>
  Effect.gen(function* () {
    let requests = 0
    const url = yield* serve((_, response) => response.writeHead(++requests % 3 === 0 ? 200 : 503).end())
    const both = Effect.all([Effect.flatMap(Client, (client) => client.get(url)), HttpClient.get(url)])
    const clients = Layer.merge(Client.Default, ServiceClient.layer("a"))
    const policies = Policies.layer(one("retry: { times: 2, backoff: 1ms }"))
    const responses = yield* Effect.provide(both, Layer.provide(clients, policies))
    expect([requests, ...responses.map(({ status }) => status)]).toEqual([6, 200, 200])
  })
)

it.scoped("fails at start-up if the file lacks the service", () =>
  Effect.gen(function* () {
    const error = yield* Effect.flip(Layer.build(Layer.provide(Client.Default, Policies.layer("services: { b: {} }"))))
    expect(error.message).toContain(`lacks "a"`)
  })
)
