/**
 * Random requests go through a bare `fetch` and through a policy in which no stage acts. The server must see the same
 * bytes, less the headers that a policy adds, and the program must see the same things.
 */
import { createHash } from "node:crypto"
import { createServer } from "node:http"
import { Readable } from "node:stream"
import { buffer } from "node:stream/consumers"
import { gzipSync } from "node:zlib"
import fc from "fast-check"
import * as NodeFetch from "node-fetch"
import * as Undici from "undici"
import { expect, it } from "vitest"
import { ConcurrencyLimit, Timeout } from "effect-resilience"
import { latch, listen, policyOf } from "./support.js"

const RUNS = Number(process.env.FETCH_RUNS ?? 120)
const SEED = Number(process.env.FETCH_SEED ?? 1)

const REFERRER = "http://127.0.0.1/from"

const libraries = {
  "the global fetch": { fetch, Request, Response, Headers, FormData, Blob },
  undici: { ...Undici, Blob },
  "node-fetch": { ...NodeFetch, fetch: NodeFetch.default }
}

const digest = (bytes) => `${bytes.length}:${createHash("md5").update(bytes).digest("hex")}`
const bytesOf = (text) => new TextEncoder().encode(text)

/** Each gives a body, and a change that the program makes to it straight after the call. */
const bodies = {
  none: () => [undefined],
  null: () => [null],
  empty: () => [""],
  text: () => ["grüße"],
  long: () => ["x".repeat(200_000)],
  number: () => [42],
  object: () => [{ toString: () => "an object" }],
  params: (_, body = new URLSearchParams("a=1&b=ü")) => [body, () => body.set("a", "2")],
  buffer: (_, body = Buffer.from("pooled")) => [body, () => body.fill(0)],
  view: (_, all = bytesOf("a part of it")) => [new DataView(all.buffer, 2, 4), () => all.fill(0)],
  arrayBuffer: (_, all = bytesOf("bytes")) => [all.buffer, () => all.fill(0)],
  blob: ({ Blob }) => [new Blob(["blob"], { type: "text/x-blob" })],
  form: ({ Blob, FormData }) => {
    const form = new FormData()
    form.append("a", "1")
    form.append("file", new Blob(["content"], { type: "text/x-file" }), "name.txt")
    return [form, () => form.set("a", "2")]
  },
  webStream: () => [new Blob(["web stream"]).stream()],
  nodeStream: () => [Readable.from([Buffer.from("node "), Buffer.from("stream")])]
}

const headerForms = {
  none: () => [undefined],
  record: (_, headers = { "X-Word": "ant", "Content-Type": "text/x", accept: 1 }) => [
    headers,
    () => (headers["X-Word"] = "bee")
  ],
  pairs: (_, pair = ["X-Word", "ant"]) => [[pair, ["x-word", "cat"], ["A", "b"]], () => (pair[1] = "bee")],
  class: ({ Headers }, headers = new Headers({ "X-Word": "ant", A: "b" })) => [
    headers,
    () => headers.set("x-word", "bee")
  ],
  map: () => [new Map([["X-Word", "ant"]])],
  invalid: () => [{ "not a name": "x" }]
}

const argumentForms = {
  string: (_, url, init) => [url, init],
  url: (_, url, init) => [new URL(url), init],
  noOptions: (_, url) => [url],
  nullOptions: (_, url) => [url, null],
  inherited: (_, url, init) => [url, Object.create(init)],
  invalidUrl: (_, url, init) => [url.replace("http", ""), init],
  request: ({ Request }, url, init) => [new Request(url, init)],
  requestAndSignal: ({ Request }, url, init) => [new Request(url, init), { signal: init.signal }],
  requestAndHeaders: ({ Request }, url, init) => [new Request(url, init), { headers: { "X-Other": "1" } }],
  requestAndOptions: ({ Request }, url, init) => [new Request(url, { method: "PUT", body: "replaced" }), init],
  requestAsOptions: ({ Request }, url, init) => [url, new Request(`${url}/incoming`, init)],
  usedRequest: ({ Request }, url, init) => {
    const request = new Request(url, init)
    request.text().catch(() => {})
    return [request]
  }
}

const json = { "content-type": "application/json" }
const answers = {
  json: (response) => response.writeHead(200, "Fine", { ...json, "set-cookie": ["a=1", "b=2"] }).end('{"a":"ü"}'),
  form: (response) => response.writeHead(201, { "content-type": "application/x-www-form-urlencoded" }).end("a=1"),
  long: (response) => response.end("y".repeat(300_000)),
  pieces: (response) => response.write("[1,", () => setImmediate(() => response.end("2]"))),
  gzip: (response) => response.writeHead(200, { ...json, "content-encoding": "gzip" }).end(gzipSync("[3]")),
  empty: (response) => response.end(),
  noContent: (response) => response.writeHead(204).end(),
  notModified: (response) => response.writeHead(304).end(),
  notFound: (response) => response.writeHead(404).end("no such thing"),
  unavailable: (response) => response.writeHead(503, { "retry-after": "0" }).end("later"),
  odd: (response) => response.writeHead(999, "Odd").end("odd"),
  seeOther: (response) => response.writeHead(303, { location: "/json" }).end("moved"),
  temporary: (response) => response.writeHead(307, { location: "/json" }).end(),
  reset: (response) => response.destroy()
}

const readAll = async (reader, next) => {
  const chunks = []
  for (let result; !(result = await reader.read(next?.())).done;) chunks.push(result.value)
  return digest(Buffer.concat(chunks))
}

const uses = {
  text: async (response) => digest(await response.text()),
  json: (response) => response.json(),
  arrayBuffer: async (response) => digest(Buffer.from(await response.arrayBuffer())),
  blob: (response) => response.blob().then(({ size, type }) => [size, type]),
  formData: async (response) => [...(await response.formData())],
  twice: async (response) => (await response.text(), response.text()),
  iterate: async (response) => digest(await buffer(response.body)),
  reader: (response) => readAll(response.body.getReader()),
  byob: (response) => readAll(response.body.getReader({ mode: "byob" }), () => new Uint8Array(50_000)),
  cancel: (response) => response.body.cancel(),
  clone: async (response) => {
    const both = [response.clone(), response]
    return Promise.all(both.map(async (each) => [each.url, each.status, each.redirected, digest(await each.text())]))
  },
  forward: async (response, { Response }) => digest(await new Response(response.body, response).text()),
  setHeader: (response) => response.headers.set("x-added", "1")
}

const oneOf = (table) => fc.constantFrom(...Object.keys(table))
const rarely = (...values) => fc.constantFrom(...Array(3 * values.length).fill(undefined), ...values)

const cases = fc.record({
  form: oneOf(argumentForms),
  method: fc.constantFrom(undefined, "HEAD", "POST", "POST", "post", "PUT", "PUT", "PATCH", "DELETE"),
  body: oneOf(bodies),
  headers: oneOf(headerForms),
  redirect: rarely("manual", "error"),
  referrer: fc.constantFrom(undefined, REFERRER),
  cache: rarely("no-store"),
  abort: rarely("never", "before", "after"),
  isQueued: fc.boolean(),
  answer: oneOf(answers),
  use: oneOf(uses)
})

/** Takes out of a case what the bare library gets wrong, or leaves to chance. */
const fitTo = (library, plan) => {
  const { Request } = library
  // undici 7 forgets the referrer of a `Request`.
  const keepsReferrer = new Request(new Request("http://127.0.0.1", { referrer: REFERRER })).referrer === REFERRER
  const isNodeFetch = library.fetch === NodeFetch.default
  const isRedirect = plan.answer === "seeOther" || plan.answer === "temporary"
  return {
    ...plan,
    referrer: keepsReferrer ? plan.referrer : undefined,
    // After a redirect, each of them mishandles forms or bytes.
    body: isRedirect && (isNodeFetch || /form|params|view|buffer/i.test(plan.body)) ? "none" : plan.body,
    // node-fetch refuses `null` for options, throws uncaught errors at an abort, and its clones forget a redirect.
    form: isNodeFetch && plan.form === "nullOptions" ? "noOptions" : plan.form,
    // undici 7.25 has an unhandled rejection when a form is aborted before it has been written out.
    abort: isNodeFetch || (plan.body === "form" && plan.abort === "before") ? plan.abort && "never" : plan.abort,
    use: isNodeFetch && isRedirect && plan.use === "clone" ? "text" : plan.use
  }
}

const outcomeOf = (run) => (async () => run())().catch((error) => ({ rejected: error?.name ?? error }))

/** What a program sees of one call. */
const observe = async (library, send, origin, plan, afterCall) => {
  const [body, changeBody] = bodies[plan.body](library)
  const [headers, changeHeaders] = headerForms[plan.headers](library)
  const controller = new AbortController()
  const { cache, method, redirect, referrer } = plan
  const signal = plan.abort && controller.signal
  const init = { method, body, headers, redirect, referrer, cache, signal, duplex: "half" }
  if (plan.abort === "before") controller.abort()
  const called = outcomeOf(async () => {
    const args = argumentForms[plan.form](library, `${origin}/${plan.answer}?q=ü#part`, init)
    const sent = send(...args)
    // node-fetch itself keeps the caller's bytes, and reads them late.
    if (library.fetch !== NodeFetch.default) changeBody?.()
    changeHeaders?.()
    init.method = "OPTIONS"
    if (args[0] instanceof URL) args[0].pathname = "/changed"
    return { response: await sent, isRequestUsed: library.fetch === NodeFetch.default || args[0].bodyUsed }
  })
  afterCall?.()
  const { isRequestUsed, response } = await called
  // A call that is both aborted and invalid may be rejected for either.
  if (response === undefined) return plan.abort === "before" ? { rejected: true } : called
  const { bodyUsed, ok, redirected, status, statusText, type, url } = response
  const head = { bodyUsed, ok, redirected, status, statusText, type, url, headers: [...response.headers] }
  const shape = [response instanceof library.Response, response.body === null, Object.keys(response)]
  // A late abort is compared only where there is a body and the program reads it.
  if (plan.abort === "after" && response.body !== null && plan.use !== "cancel") controller.abort()
  const used = await outcomeOf(() => uses[plan.use](response, library))
  return { isRequestUsed, head, shape, used, isUsed: controller.signal.aborted || response.bodyUsed }
}

const recorder = async () => {
  const requests = []
  const server = createServer(async (request, response) => {
    const { method, rawHeaders, url } = request
    const body = await buffer(request).catch(() => undefined)
    const boundary = String(body).match(/^--(.+)\r\n/)?.[1]
    const withoutBoundary = (text) => (boundary === undefined ? text : text.replaceAll(boundary, "BOUNDARY"))
    const lines = rawHeaders.flatMap((name, at) => (at % 2 === 0 ? `${name}: ${rawHeaders[at + 1]}` : []))
    const headers = lines
      .filter((line) => !line.startsWith("x-request-"))
      .map((line) => line.replace(/boundary=.*/, ""))
    if (body !== undefined) requests.push({ method, url, headers, body: digest(withoutBoundary(String(body))) })
    response.sendDate = false
    ;(answers[url.match(/\w+/)[0]] ?? answers.notFound)(response)
  })
  return { origin: await listen(server), requests }
}

it.each(Object.entries(libraries))("a program cannot tell %s from the same through a policy", async (_, library) => {
  const { origin, requests } = await recorder()
  const policy = policyOf(Timeout.make("1 minute"), ConcurrencyLimit.make({ limit: 1, queue: 1 }))
  const guarded = library.fetch === fetch ? policy.fetch : policy.fetchWith({ fetch: library.fetch })
  let answered = 0
  const isSame = async (drawn) => {
    const plan = fitTo(library, drawn)
    const bare = [await observe(library, library.fetch, origin, plan), requests.splice(0)]
    const place = latch()
    const ahead = plan.isQueued && policy.execute(() => place)
    const ours = [
      await observe(library, guarded, origin, plan, () => setImmediate(() => place.open())),
      requests.splice(0)
    ]
    await ahead
    expect(ours).toEqual(bare)
    if ("head" in bare[0]) answered++
  }
  await fc.assert(fc.asyncProperty(cases, isSame), { seed: SEED, numRuns: RUNS })
  expect(answered).toBeGreaterThan(RUNS / 4)
})
