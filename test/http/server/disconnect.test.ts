import { HttpServerRequest, HttpServerResponse } from "@effect/platform"
import { describe, expect, it } from "@effect/vitest"
import { Deferred, Effect } from "effect"
import { Errors, Timeout } from "effect-resilience"
import { HttpServerPolicy } from "effect-resilience/http"
import { Readable } from "node:stream"
import { bare, listen, open, routed, until } from "./harness.js"

const middleware = Effect.map(Timeout.make("1 minute"), (policy) => HttpServerPolicy.middleware(policy))
const socket = Effect.map(HttpServerRequest.HttpServerRequest, ({ source }) => source.socket)

/** Serves one request, and waits until its scope has closed, which is the last thing that its fiber does. */
const serveToTheEnd = (mount, handler, options = {}) =>
  Effect.gen(function* () {
    const closed = yield* Deferred.make()
    const watched = Effect.zipRight(
      Effect.addFinalizer(() => Deferred.succeed(closed, true)),
      handler
    )
    const client = open(yield* listen(mount(yield* middleware, watched)), {}, options)
    return { client, hasEnded: Effect.timeout(closed, "10 seconds") }
  })

const endings = {
  text: HttpServerResponse.text("ok"),
  "raw bytes": HttpServerResponse.raw(Buffer.from("ok")),
  "an error that becomes a 503": Effect.fail(new Errors.Overloaded({ policy: "inner", reason: "full" })),
  "a defect": Effect.die("broken")
}

describe.each(["destroy", "end"])("once the socket has had its %s, and before it has closed", (cut) => {
  for (const [name, ending] of Object.entries(endings)) {
    it.scopedLive.each(["GET", "HEAD"])(`a %s request that ends in ${name} leaves no fiber`, (method) =>
      Effect.gen(function* () {
        const handler = Effect.flatMap(socket, (connection) => (connection[cut](), ending))
        expect(yield* (yield* serveToTheEnd(bare, handler, { method })).hasEnded).toBe(true)
      })
    )
  }

  it.scopedLive("a piped body is still destroyed", () =>
    Effect.gen(function* () {
      const body = new Readable({ read: () => {} })
      const handler = Effect.flatMap(socket, (connection) => (connection[cut](), HttpServerResponse.raw(body)))
      yield* (yield* serveToTheEnd(bare, handler)).hasEnded
      yield* until(() => body.destroyed)
      expect(body.readableEnded).toBe(false)
    })
  )
})

for (const name of ["around an HttpRouter", "in HttpRouter.use"]) {
  it.scopedLive.each(["GET", "HEAD"])(`a %s request whose client leaves, with the middleware ${name}, ends`, (method) =>
    Effect.gen(function* () {
      const started = yield* Deferred.make()
      const handler = Effect.zipRight(Deferred.succeed(started, undefined), Effect.never)
      const { client, hasEnded } = yield* serveToTheEnd(routed[name], handler, { method })
      yield* Effect.zipRight(started, client.leave)
      expect(yield* hasEnded).toBe(true)
    })
  )
}
