/** `Auto` around unmarked work that buffers a stream before it sends it, as AWS's `Upload` does. */
import { describe, expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { Auto } from "effect-resilience"
import { PromisePolicy } from "effect-resilience/promise"
import { spawn } from "node:child_process"
import { createReadStream } from "node:fs"
import { Readable } from "node:stream"
import { text } from "node:stream/consumers"
import { promisify } from "node:util"
import { gzip } from "node:zlib"
import { peer } from "../support/peer.js"

const auto = () => Auto.make({ timeout: "3 seconds" })
const entries = {
  promises: (work) => Effect.tryPromise(() => PromisePolicy.make(auto()).execute(work)),
  Effect: (work) => Effect.flatMap(auto(), (policy) => policy.run(Effect.tryPromise(work)))
}

/** It turns the first upload away. */
const store = peer((response, nth) => response.writeHead(nth === 1 ? 429 : 200, { "retry-after": "0" }).end("{}"))

const put = async (request, init?) => {
  const response = await fetch(request, init)
  await response.json()
  if (!response.ok) throw Object.assign(new Error("limited"), { response })
}

const byEvents = (stream) =>
  new Promise((resolve) => {
    let body = ""
    stream.on("data", (chunk) => (body += chunk)).on("end", () => resolve(body))
    if (stream.readableEnded) resolve(body)
  })

const byReader = async (stream) => {
  const reader = stream.getReader()
  const { value = "" } = await reader.read()
  reader.releaseLock()
  return value
}

const formOf = (file) => {
  const form = new FormData()
  form.set("file", file)
  return form
}

describe.each(Object.entries(entries))("from %s", (_, run) => {
  it.scopedLive.each([
    ["a file's stream", () => createReadStream(new URL(import.meta.url)), text],
    ["a stream's events", () => Readable.from(["backup"]), byEvents],
    ["a child's output", () => spawn("echo", ["backup"]).stdout, text],
    ["a web stream's values", () => new Blob(["backup"]).stream(), (stream) => text(stream.values())],
    ["a web stream", () => new Blob(["backup"]).stream(), text],
    ["a web stream's reader", () => new Blob(["backup"]).stream(), byReader]
  ])("does not upload again what it has read from %s", ([, open, read]) =>
    Effect.gen(function* () {
      const [{ url }, stream] = [yield* store, open()]
      let runs = 0
      const upload = async () => (runs++, put(url, { method: "PUT", body: await read(stream) }))
      expect([(yield* Effect.exit(run(upload)))._tag, runs]).toEqual(["Failure", 1])
    })
  )

  it.scopedLive.each([
    ["text", (url) => put(url, { method: "PUT", body: "backup" })],
    ["a stream that it opens", async (url) => put(url, { method: "PUT", body: await text(Readable.from(["backup"])) })],
    ["what it has compressed", async (url) => put(url, { method: "PUT", body: await promisify(gzip)("backup") })],
    ["a blob", (url) => put(url, { method: "PUT", body: new Blob(["backup"]) })],
    ["a form", (url) => put(url, { method: "PUT", body: formOf(new Blob(["backup"])) })],
    ["a copied request", (url) => put(new Request(url, { method: "PUT", body: "backup" }).clone())]
  ])("uploads %s again", ([, upload]) =>
    Effect.gen(function* () {
      const { url } = yield* store
      expect((yield* Effect.exit(run(() => upload(url))))._tag).toBe("Success")
    })
  )
})
