import { FetchHttpClient, HttpClient, HttpClientRequest } from "@effect/platform"
import { expect, it } from "@effect/vitest"
import { Effect, Either, Fiber, Logger } from "effect"
import { Backoff, Balancer, Policy, Retry, Timeout } from "effect-resilience"
import { HttpClientPolicy } from "effect-resilience/http"
import { spawn } from "node:child_process"
import { once } from "node:events"
import { createInterface } from "node:readline"
import { connect } from "../../../examples/loopback.js"
import { bundle } from "../../support/bundle.js"
import { until } from "./harness.js"

const program = bundle("test/http/server/drainInstance.ts")

const startInstance = (port: string) =>
  Effect.gen(function* () {
    const args = [program, port]
    const child = yield* Effect.acquireRelease(
      Effect.sync(() => spawn(process.execPath, args, { stdio: ["ignore", "pipe", "inherit"] })),
      (started) => Effect.sync(() => started.kill("SIGKILL"))
    )
    const closed = once(child, "close")
    const handled: Array<string> = []
    const lines = createInterface(child.stdout).on("line", (line) => line.startsWith("/") && handled.push(line))
    const url = yield* Effect.async<string>((resume) => {
      lines.on("line", (line) => line.startsWith("http") && resume(Effect.succeed(line)))
    })
    const stop = Effect.promise(() => (child.kill("SIGTERM"), closed))
    return { handled, stop, url }
  })

it.scopedLive(
  "a rolling restart of three instances loses no request and repeats none, over node:http and fetch",
  () =>
    Effect.gen(function* () {
      const old = yield* Effect.replicateEffect(startInstance("0"), 3, { concurrency: 3 })
      const clients = yield* Effect.forEach([yield* connect, yield* HttpClient.HttpClient], (http) =>
        Effect.gen(function* () {
          const balancer = yield* Balancer.make({ endpoints: old.map(({ url }) => url), ejection: { base: 1000 } })
          const retry = Retry.make({ times: 3, backoff: Backoff.exponential({ base: 10, max: 200 }) })
          const policy = yield* Policy.make([Timeout.make("30 seconds"), retry])
          return HttpClient.filterStatusOk(HttpClientPolicy.wrap(http, policy, { balancer }))
        })
      )

      const sent: Array<string> = []
      const lost: Array<string> = []
      let isLoading = true
      const send = (client: (typeof clients)[number], method: "GET" | "POST", path: string) =>
        Effect.gen(function* () {
          const url = `${path}/${sent.length}`
          sent.push(url)
          const text = Effect.flatMap(client.execute(HttpClientRequest.make(method)(url)), (response) => response.text)
          const body = Either.merge(yield* Effect.either(text))
          if (body !== "abc") lost.push(`${method} ${url}: ${String(body)}`)
        }).pipe(Effect.delay(20), Effect.repeat({ while: () => isLoading }))
      const load = yield* Effect.all(
        clients.flatMap((client) => [
          send(client, "GET", "/get"),
          send(client, "POST", "/post"),
          send(client, "POST", "/stream")
        ]),
        { concurrency: "unbounded" }
      ).pipe(Effect.fork)

      const all = [...old]
      yield* until(() => old.every(({ handled }) => handled.length > 10))
      for (const { stop, url } of old) {
        expect(yield* stop).toEqual([0, null])
        const fresh = yield* startInstance(new URL(url).port)
        all.push(fresh)
        yield* until(() => fresh.handled.length > 10)
      }
      isLoading = false
      yield* Fiber.join(load)
      yield* Effect.forEach(all.slice(3), ({ stop }) => stop, { concurrency: 3 })

      expect(lost.join("\n")).toBe("")
      expect(all.flatMap(({ handled }) => handled).toSorted()).toEqual(sent.toSorted())
    }).pipe(Effect.provide([FetchHttpClient.layer, Logger.remove(Logger.defaultLogger)])),
  300_000
)
