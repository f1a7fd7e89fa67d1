/**
 * Loads a snippet of the manual and gives it a world to run in. Its text changes only where it names the outside: every
 * address becomes one on loopback, and what it only declares comes from `standIns.ts`.
 */
import { FetchHttpClient, HttpServer, HttpServerRequest, HttpServerResponse } from "@effect/platform"
import { NodeHttpServer } from "@effect/platform-node"
import { ConfigProvider, Effect, Layer } from "effect"
import { RetryBudget, Store } from "effect-resilience"
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs"
import { createServer } from "node:http"
import { dirname, resolve } from "node:path"
import { closedUrl } from "../../support/peer.js"
import { standInsFor } from "./standIns.js"

export const freePort = Effect.map(closedUrl, (url) => Number(new URL(url).port))

export const serverOn = (port: number) => NodeHttpServer.layer(() => createServer(), { host: "127.0.0.1", port })

/** Stands for every HTTP host. A path begins with the host that the snippet named. */
const startUpstream = Effect.gen(function* () {
  const port = yield* freePort
  const upstream = {
    url: `http://127.0.0.1:${port}`,
    requests: [],
    app: Effect.succeed(HttpServerResponse.text('"ok"', { contentType: "application/json" }))
  }
  const app = Effect.flatMap(HttpServerRequest.HttpServerRequest, (request) => {
    upstream.requests.push(request)
    return upstream.app
  })
  yield* Layer.build(Layer.provide(HttpServer.serve(app), serverOn(port)))
  return upstream
})

/** In the checkout, so that the snippet's imports are found. */
const scratchFolder = Effect.acquireRelease(
  Effect.sync(() => mkdtempSync(resolve(".scratch-"))),
  (folder) => Effect.sync(() => rmSync(folder, { recursive: true }))
)

const namesIn = (code: string, pattern: RegExp) => [...code.matchAll(pattern)].map(([, name]) => name!)

const SERVICES = "services: { ledger: { overall_timeout: 1m }, catalog: { overall_timeout: 1m } }"

export const load = (file: string, redisUrl: string) =>
  Effect.gen(function* () {
    const [upstream, port, folder] = yield* Effect.all([startUpstream, freePort, scratchFolder])
    const original = readFileSync(file, "utf8")
    const given = standInsFor(file, namesIn(original, /^declare const (\w+)/gm))
    const programs = []
    globalThis.outside = { given, runMain: (program) => programs.push(program) }

    const code = original
      .replace(/^declare const (\w+)/gm, "const $1 = globalThis.outside.given.$1; let _$1")
      .replace(/https?:\/\//g, `${upstream.url}/`)
      .replace(/redis:\/\/[\w.:]+/g, redisUrl)
      .replace(/hostname: "[^"]+"/g, 'hostname: "localhost"')
      .replace(/port: 3000/g, `port: ${port}`)
      .replace(/^serve\(\{/gm, `serve({ hostname: "127.0.0.1", port: ${port},`)
      .replace(/"services\.yaml"/g, JSON.stringify(`${folder}/services.yaml`))
      .replace(/process\.argv\.slice\(2\)/g, JSON.stringify([`${dirname(file)}/policies.yaml`, port]))
      .replace(/NodeRuntime\.runMain/g, "globalThis.outside.runMain")
    const defined = namesIn(original, /^(?:export )?(?:class|const) (\w+)/gm)

    const copy = resolve(folder, file)
    mkdirSync(dirname(copy), { recursive: true })
    writeFileSync(copy, `${code}\nexport const everything = { ${defined.join(", ")} }\n`)
    writeFileSync(`${folder}/services.yaml`, SERVICES)
    const { everything, ...exported } = yield* Effect.promise(() => import(copy))
    return { everything, exported, given, port, programs, upstream, url: `http://127.0.0.1:${port}` }
  })

/** Provides what an app's root would: a store, a client, settings, and the snippet's own services in their order. */
export const inApp = (everything: object, redisUrl: string) => (work) => {
  const root = Layer.mergeAll(Store.layerMemory, RetryBudget.layer(), FetchHttpClient.layer)
  const services = Object.values(everything).flatMap((each) => (Layer.isLayer(each?.Default) ? [each.Default] : []))
  // A snippet with a `Root` builds its services itself.
  const layers = "Root" in everything ? [everything.Root] : services
  const settings = { REDIS_URL: redisUrl, TIMEOUT: "1 minute", REPORT_TIMEOUT: "1 minute" }
  return Effect.scoped(work).pipe(
    Effect.provide(layers.reduce((below, layer) => Layer.provideMerge(layer, below), root)),
    Effect.withConfigProvider(ConfigProvider.fromJson(settings))
  )
}
