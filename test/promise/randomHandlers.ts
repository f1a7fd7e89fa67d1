/**
 * Handlers that do what a seed says, in each framework, and note all that they can observe. A request's path is its seed.
 */
import { createAdaptorServer } from "@hono/node-server"
import express from "express"
import Fastify from "fastify"
import { Hono } from "hono"
import { setCookie } from "hono/cookie"
import { streamText } from "hono/streaming"
import { AsyncLocalStorage } from "node:async_hooks"
import { once } from "node:events"
import { createServer } from "node:http"
import { Readable } from "node:stream"
import { text } from "node:stream/consumers"
import { pipeline } from "node:stream/promises"
import { setImmediate, setTimeout } from "node:timers/promises"
import { Middleware } from "effect-resilience/promise"
import { Pcg } from "../../src/lib/pcg.js"

export const picker = (seed) => {
  const random = new Pcg(0, seed)
  return (...choices) => choices[Math.floor(random.number() * choices.length)]
}

/** The program's own async context, which each server enters outside the middleware. */
const storage = new AsyncLocalStorage()

const LARGE = "0123456789".repeat(20_000)
const COOKIES = ["a=1", "b=2"]

/** Whether the request's client leaves before its handler does anything. */
const isLeft = (url) => url.includes("/left/")
/** Without a client these never end, with or without a middleware. */
const WAIT_FOR_EVER = new Set(["listens for the body", "end with a callback", "pipe"])

/** One run of a handler. `step` runs one of several named actions, and notes its result or its error's code. */
const scriptOf = (url, notes) => {
  const seed = Number(url.split("/").at(-1))
  const pick = picker(seed)
  const seen = []
  let finish
  notes.set(seed, new Promise((resolve) => (finish = () => resolve(seen))))
  const step = async (actions) => {
    const name = pick(...Object.keys(actions).filter((each) => !(isLeft(url) && WAIT_FOR_EVER.has(each))))
    try {
      const result = await actions[name]()
      seen.push([name, typeof result === "object" ? typeof result : result, storage.getStore()])
    } catch (error) {
      seen.push([name, "threw", error.code ?? error.name])
    }
  }
  const pause = () =>
    pick(
      () => {},
      setImmediate,
      () => setTimeout(3)
    )()
  async function* chunks(encode = (chunk) => chunk) {
    for (let count = pick(0, 1, 3); count > 0; count--) {
      await pause()
      yield encode(pick("a", "größer", LARGE))
    }
  }
  return { pick, seen, step, pause, chunks, finish }
}

const lengthOf = async (body) => (await text(body)).length

const nodeHandler = async ({ chunks, pause, pick, seen, step }, request, response) => {
  const closed = response.closed || once(response, "close")
  const cookiePairs = COOKIES.map((cookie) => ["Set-Cookie", cookie])
  const status = pick(200, 200, 201, 204, 304, 404, 429, 500, 503)
  await step({
    "ignores the body": () => {},
    "iterates the body": () => lengthOf(request),
    "listens for the body": () => once(request.resume(), "end")
  })
  for (let count = pick(0, 1, 3); count > 0; count--) {
    await step({
      setHeader: () => response.setHeader("X-Kind", pick("text", 7, ["one", "two"])),
      appendHeader: () => response.appendHeader("Set-Cookie", "early=1"),
      removeHeader: () => response.removeHeader(pick("x-kind", "date", "transfer-encoding")),
      "Retry-After": () => response.setHeader("Retry-After", "3"),
      statusCode: () => (response.statusCode = status),
      statusMessage: () => (response.statusMessage = "Fine"),
      earlyHints: () => response.writeEarlyHints({ link: "</a.css>; rel=preload" }),
      pause
    })
  }
  const headers = pick(undefined, null, { "X-Own": "1", "set-cookie": COOKIES }, cookiePairs.flat(), cookiePairs, [])
  await step({
    "implicit head": () => {},
    writeHead: () => response.writeHead(status, headers) === response,
    "writeHead with a message": () => response.writeHead(status, "Very Well", headers) === response,
    "writeHead with no message": () => response.writeHead(status, undefined, headers) === response,
    "writeHead with a bad status": () => response.writeHead(1),
    flushHeaders: () => response.flushHeaders()
  })
  seen.push([response.headersSent, response.statusCode, response.getHeader("x-own"), response.getHeader("set-cookie")])
  await step({
    nothing: () => {},
    write: () => response.write("first"),
    "write with a callback": () => new Promise((resolve) => response.write("6869", "hex", resolve)),
    "write a number": () => response.write(7),
    "a second head": () => response.writeHead(202),
    "a late header": () => response.setHeader("x-late", "1"),
    trailers: () => response.addTrailers({ "x-sum": "3" })
  })
  await step({
    end: () => response.end() === response,
    "end with text": () => response.end(pick("last", LARGE)) === response,
    "end with a callback": () => new Promise((resolve) => response.end(Buffer.from("last"), resolve)),
    "a pipeline from a generator": () => pipeline(chunks(), response),
    "a pipeline from a stream": () => pipeline(Readable.from(chunks()), response),
    pipe: () => once(Readable.from(chunks()).pipe(response), "finish")
  })
  if (!response.writableEnded) response.destroy()
  await closed
  await setImmediate()
  seen.push([response.writableEnded, response.writableFinished])
}

const expressHandler = (script, request, response, next) =>
  script.step({
    "as node:http": () => nodeHandler(script, request, response),
    "as node:http again": () => nodeHandler(script, request, response),
    json: () => response.cookie("a", "1").cookie("b", "2").status(201).json({ method: request.method }),
    send: () => response.send(script.pick("text", Buffer.from("bytes"), LARGE)),
    sendFile: () => new Promise((resolve) => response.sendFile(`${process.cwd()}/package.json`, resolve)),
    redirect: () => response.redirect("/elsewhere"),
    "no route": () => next(),
    error: () => next(Object.assign(new Error("no"), { stack: "no", status: script.pick(undefined, 403, 503) }))
  })

const fastifyHandler = async (script, request, reply) => {
  const { chunks, pause, pick, seen } = script
  await pause()
  seen.push([request.body?.length, storage.getStore()])
  reply.code(pick(200, 201, 404, 503)).header("set-cookie", COOKIES)
  return pick(
    () => ({ method: request.method }),
    () => pick("text", Buffer.from("bytes"), LARGE),
    () => Readable.from(chunks()),
    () => reply.send(),
    () => reply.redirect("/elsewhere"),
    () => reply.trailer("x-sum", async () => "3").send("text"),
    () => Promise.reject(Object.assign(new Error("no"), { statusCode: pick(undefined, 403, 503) })),
    () => (
      reply.hijack(),
      reply.raw
        .writeHead(
          200,
          COOKIES.flatMap((each) => ["set-cookie", each])
        )
        .end("raw"),
      reply
    )
  )()
}

const honoHandler = async ({ chunks, pause, pick, seen, step }, context) => {
  const request = context.req.raw
  const readWith = async (reader, ...view) => (await reader.read(...view)).done
  for (let count = pick(0, 1, 2); count > 0; count--) {
    await step({
      text: async () => (await request.text()).length,
      "clone, then both": async () => {
        const clone = request.clone()
        return (await lengthOf(request.body ?? [])) + (await clone.text()).length
      },
      "a new Request": async () => (await new Request(request).text()).length,
      "a new Response": async () => (await new Response(request.body).text()).length,
      iterate: () => lengthOf(request.body ?? []),
      decode: () => lengthOf(request.body?.pipeThrough(new TextDecoderStream()) ?? []),
      "read once": () => request.body && readWith(request.body.getReader()),
      "read into a buffer": () => request.body && readWith(request.body.getReader({ mode: "byob" }), new Uint8Array(9)),
      pause
    })
    seen.push([request.bodyUsed, request.body?.locked])
  }
  for (const name of pick([], ["a", "b"])) setCookie(context, name, "1")
  const status = pick(200, 201, 404, 503)
  return pick(
    () => context.text(pick("", "text", LARGE), status),
    () => context.json({ method: request.method }, status),
    () => context.body(null, 204),
    () => context.redirect("/elsewhere"),
    () => Response.redirect("http://localhost/elsewhere", 307),
    () => new Response(new Blob(["blob"], { type: "text/csv" }), { status, statusText: "Very Well" }),
    () => context.body(ReadableStream.from(chunks((chunk) => Buffer.from(chunk))), status),
    () => context.body(ReadableStream.from(chunks(encodeURI)), status),
    () => streamText(context, (stream) => stream.pipe(ReadableStream.from(chunks((chunk) => Buffer.from(chunk))))),
    () => context.notFound(),
    () => Promise.reject(new Error("no"))
  )()
}

const scripted = async (url, notes, response, handle) => {
  const script = scriptOf(url, notes)
  try {
    if (isLeft(url)) await once(response, "close").then(() => setImmediate())
    return await handle(script)
  } finally {
    script.finish()
  }
}

/** Each makes a server, behind the middleware if it is given a policy. `notes` gets what each run saw, by its seed. */
export const servers = {
  "node:http": (policy, notes) => {
    const admit = policy === undefined ? (_request, _response, next) => next() : Middleware.express(policy)
    return createServer((request, response) =>
      storage.run(request.url, admit, request, response, () =>
        scripted(request.url, notes, response, (script) => nodeHandler(script, request, response))
      )
    )
  },
  Express: (policy, notes) => {
    const app = express().set("env", "test")
    app.use((request, _response, next) => storage.run(request.url, next))
    if (policy !== undefined) app.use(Middleware.express(policy))
    app.use((request, ...rest) =>
      scripted(request.url, notes, rest[0], (script) => expressHandler(script, request, ...rest))
    )
    return createServer(app)
  },
  Fastify: async (policy, notes) => {
    const app = Fastify().addHook("onRequest", (request, _reply, done) => storage.run(request.url, done))
    if (policy !== undefined) app.register(Middleware.fastify(policy))
    app.all("/*", (request, reply) =>
      scripted(request.url, notes, reply.raw, (script) => fastifyHandler(script, request, reply))
    )
    await app.ready()
    return app.server
  },
  Hono: (policy, notes) => {
    const app = new Hono().all("*", (context) =>
      scripted(context.req.url, notes, context.env.outgoing, (script) => honoHandler(script, context))
    )
    const handle = policy === undefined ? app.fetch : Middleware.fetch(policy)(app.fetch)
    const fetch = (request, ...rest) => storage.run(new URL(request.url).pathname, handle, request, ...rest)
    return createAdaptorServer({ fetch, overrideGlobalObjects: false })
  }
}
