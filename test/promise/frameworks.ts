import { createAdaptorServer } from "@hono/node-server"
import express from "express"
import Fastify from "fastify"
import { Hono } from "hono"
import { createServer } from "node:http"
import { Readable } from "node:stream"
import { pipeline } from "node:stream/promises"
import { Middleware } from "effect-resilience/promise"

/** Each serves `handle(path, request)`, which gives a status and a body: text, or an async iterable of it. */
export const frameworks = {
  Express: (policy, options, handle) => {
    const app = express().set("env", "test").use(Middleware.express(policy, options), express.text())
    app.use(async (request, response) => {
      const [status, body] = await handle(request.path, request)
      if (typeof body === "string") response.status(status).send(body)
      else await pipeline(body, response.status(status)).catch(() => {})
    })
    return createServer(app)
  },
  "node:http": (policy, options, handle) => {
    const admit = Middleware.express(policy, options)
    return createServer((request, response) =>
      admit(request, response, async () => {
        await new Promise((resolve) => request.on("data", () => {}).on("end", resolve))
        const [status, body] = await handle(request.url, request)
        response.writeHead(status, ["content-type", "text/plain"])
        if (typeof body === "string") response.end(body)
        else await pipeline(body, response).catch(() => {})
      })
    )
  },
  Fastify: async (policy, options, handle) => {
    const app = Fastify().register(Middleware.fastify(policy, options))
    app.all("/*", async (request, reply) => {
      const [status, body] = await handle(request.url, request)
      return reply.code(status).send(typeof body === "string" ? body : Readable.from(body))
    })
    await app.ready()
    return app.server
  },
  Hono: (policy, options, handle) => {
    const app = new Hono().all("*", async (context) => {
      await context.req.text()
      const [status, body] = await handle(context.req.path, context.req.raw)
      if (typeof body === "string") return context.text(body, status)
      return context.body(ReadableStream.from(body).pipeThrough(new TextEncoderStream()), status)
    })
    return createAdaptorServer({ fetch: Middleware.fetch(policy, options)(app.fetch), overrideGlobalObjects: false })
  }
}
