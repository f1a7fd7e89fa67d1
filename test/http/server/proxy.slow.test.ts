import { HttpServer, HttpServerRequest, HttpServerResponse } from "@effect/platform"
import { NodeHttpServer } from "@effect/platform-node"
import { Effect, Exit, Layer, Logger, Scope } from "effect"
import express from "express"
import { spawn } from "node:child_process"
import { once } from "node:events"
import { mkdtempSync, rmSync, writeFileSync } from "node:fs"
import { Agent, createServer, request } from "node:http"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { text } from "node:stream/consumers"
import { setTimeout as sleep } from "node:timers/promises"
import { expect, it, onTestFinished } from "vitest"
import { ConcurrencyLimit, Drain } from "effect-resilience"
import { HttpServerPolicy } from "effect-resilience/http"
import { Middleware, PromisePolicy } from "effect-resilience/promise"
import { until } from "../../promise/support.js"
import { hasBinary } from "../../support/binary.js"

const limit = ConcurrencyLimit.make({ limit: 100 })
const skip = ({ url }) => url === "/ready"

/** Each starts a server that notes the paths that it handles, and gives the function that drains and stops it. */
const kinds = [
  async (server, port, handled, drain) => {
    const policy = PromisePolicy.make(limit)
    const app = express()
      .use(Middleware.express(policy, { skip }))
      .get("/ready", async (_, response) => response.sendStatus((await policy.isDraining()) ? 503 : 200))
      .use(async ({ url }, response) => (handled.push(url), response.send(await sleep(20, "done"))))
    await once(server.on("request", app).listen(port, "127.0.0.1"), "listening")
    return () => policy.drain(drain).then(() => server.close().closeAllConnections())
  },
  async (server, port, handled, drain) => {
    const scope = Effect.runSync(Scope.make())
    const start = Effect.gen(function* () {
      const policy = yield* limit
      const app = Effect.gen(function* () {
        const { url } = yield* HttpServerRequest.HttpServerRequest
        if (url === "/ready") return HttpServerResponse.empty({ status: (yield* Drain.isDraining(policy)) ? 503 : 200 })
        handled.push(url)
        return yield* Effect.delay(Effect.succeed(HttpServerResponse.text("done")), 20)
      })
      const node = yield* Layer.build(NodeHttpServer.layer(() => server, { host: "127.0.0.1", port }))
      yield* Effect.provide(HttpServer.serveEffect(HttpServerPolicy.middleware(policy, { skip })(app)), node)
      yield* Drain.onShutdown(policy, drain)
    })
    await Effect.runPromise(Effect.provide(Scope.extend(start, scope), Logger.remove(Logger.defaultLogger)))
    return () => Effect.runPromise(Scope.close(scope, Exit.void))
  }
]

/** It never retries, so every request that meets a refusal or a closed port is lost. */
const startProxy = (ports) => {
  const folder = mkdtempSync(join(tmpdir(), "proxy-"))
  const [file, socketPath] = [join(folder, "haproxy.cfg"), join(folder, "socket")]
  writeFileSync(
    file,
    `listen app
  mode http
  bind unix@${socketPath}
  retries 0
  timeout connect 20s
  timeout client 20s
  timeout server 20s
  timeout check 20s
  option httpchk GET /ready
  default-server check inter 150ms fall 2 rise 1
${ports.map((port) => `  server on-${port} 127.0.0.1:${port}\n`).join("")}`
  )
  const proxy = spawn("haproxy", ["-db", "-f", file], { stdio: "ignore" })
  onTestFinished(() => (proxy.kill("SIGKILL"), rmSync(folder, { recursive: true })))
  const agent = new Agent({ keepAlive: true })
  return (method, path) =>
    new Promise((resolve, reject) =>
      request({ socketPath, agent, method, path }, (response) => resolve(text(response)))
        .on("error", reject)
        .end()
    ).catch(String)
}

const restartAll = async (drain) => {
  const start = async (kind, port) => {
    const [server, handled] = [createServer(), []]
    const stop = await kind(server, port, handled, drain)
    onTestFinished(() => server.close().closeAllConnections())
    return { kind, handled, stop, port: server.address().port }
  }
  const old = await Promise.all(kinds.map((kind) => start(kind, 0)))
  const send = startProxy(old.map(({ port }) => port))
  await until(async () => !(await send("GET", "/ready")).startsWith("Error"))

  const [sent, lost] = [[], []]
  let isLoading = true
  const load = ["GET", "POST", "GET", "POST"].map(async (method) => {
    while (isLoading) {
      const path = `/${sent.push(method)}`
      const answer = await send(method, path)
      if (answer !== "done") lost.push(`${method} ${path}: ${answer}`)
    }
  })
  const all = [...old]
  await until(() => old.every(({ handled }) => handled.length > 5))
  for (const { kind, port, stop } of old) {
    await stop()
    const fresh = await start(kind, port)
    all.push(fresh)
    await until(() => fresh.handled.length > 5)
  }
  isLoading = false
  await Promise.all(load)
  return { lost, sent: sent.length, handled: all.flatMap(({ handled }) => handled).length }
}

const withProxy = it.skipIf(!hasBinary("haproxy"))

withProxy("a rolling restart behind HAProxy loses no request of a plain client", async () => {
  const { handled, lost, sent } = await restartAll({ delay: "2 seconds", linger: 0 })
  expect([lost, handled]).toEqual([[], sent])
})

withProxy("without the delay, the same restart loses some", async () => {
  expect((await restartAll({ delay: 0, linger: 200 })).lost).not.toEqual([])
})
