/** `Auto` around unmarked work that sends on `node:http2`, as gRPC clients do. */
import { describe, expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { Auto } from "effect-resilience"
import { PromisePolicy } from "effect-resilience/promise"
import { once } from "node:events"
import * as Http2 from "node:http2"
import { pipeline, Readable } from "node:stream"
import { promisify } from "node:util"
import { plainServer } from "../grpc/support.js"
import { closedUrl, listen } from "../support/peer.js"

const auto = () => Auto.make({ timeout: "3 seconds" })
const entries = {
  promises: (work) => Effect.tryPromise(() => PromisePolicy.make(auto()).execute(work)),
  Effect: (work) => Effect.flatMap(auto(), (policy) => policy.run(Effect.tryPromise(work)))
}

const sessionTo = (url) =>
  Effect.acquireRelease(
    Effect.sync(() => Http2.connect(url).on("error", () => {})),
    (session) => Effect.sync(() => session.destroy())
  )

/** A server that turns the first request to `/limited` away and resets those to `/reset`, and a session with it. */
const peer = Effect.gen(function* () {
  const paths = []
  const server = Http2.createServer().on("stream", (stream, { ":path": path }) => {
    const isLimited = path === "/limited" && !paths.includes(path)
    paths.push(path)
    stream.on("error", () => {}).resume()
    if (path === "/reset") stream.close(Http2.constants.NGHTTP2_INTERNAL_ERROR)
    else stream.respond({ ":status": isLimited ? 429 : 200, "retry-after": "0" }, { endStream: true })
  })
  return { paths, session: yield* sessionTo((yield* listen(server)).url) }
})

const send = async (session, path, { body, method = "POST" } = {}) => {
  const stream = session.request({ ":method": method, ":path": path }).resume()
  if (body === undefined) stream.end()
  else pipeline(body, stream, () => {})
  const [headers] = await once(stream, "response")
  if (headers[":status"] !== 200) throw Object.assign(new Error("limited"), { headers, status: headers[":status"] })
}

describe.each(Object.entries(entries))("node:http2, from %s", (_, run) => {
  it.scopedLive("does not repeat a gRPC call before a 429", () =>
    Effect.gen(function* () {
      let charges = 0
      const client = yield* plainServer((_call, answer) => answer(null, { charge: ++charges }))
      const charge = promisify(client.say.bind(client))
      // The first call opens the connection, and the second finds it open.
      for (const expected of [1, 2]) {
        const { session } = yield* peer
        yield* Effect.flip(run(() => charge({}).then(() => send(session, "/limited"))))
        expect(charges).toBe(expected)
      }
    })
  )

  it.scopedLive.each([
    ["a write", (session) => send(session, "/order"), ["/order", "/limited"]],
    ["a write that was reset", (session) => send(session, "/reset").catch(() => {}), ["/reset", "/limited"]],
    ["a read", (session) => send(session, "/", { method: "GET" }), ["/", "/limited", "/", "/limited"]],
    ["nothing", async () => {}, ["/limited", "/limited"]]
  ])("after %s, a 429 is proof only if nothing has acted", ([, first, expected]) =>
    Effect.gen(function* () {
      const { paths, session } = yield* peer
      yield* Effect.exit(run(() => first(session).then(() => send(session, "/limited"))))
      expect(paths).toEqual(expected)
    })
  )

  it.scopedLive.each([
    ["a stream", () => Readable.from(["report"])],
    [
      "a generator",
      async function* () {
        yield "report"
      }
    ]
  ])("does not repeat an upload from %s, which is spent", ([, open]) =>
    Effect.gen(function* () {
      const [{ paths, session }, body] = [yield* peer, open()]
      yield* Effect.flip(run(() => send(session, "/limited", { body })))
      expect(paths).toEqual(["/limited"])
    })
  )

  it.scopedLive("repeats a write whose connection was refused", () =>
    Effect.gen(function* () {
      const [{ paths, session }, url] = [yield* peer, yield* closedUrl]
      let runs = 0
      yield* run(() => send(++runs === 1 ? Http2.connect(url).on("error", () => {}) : session, "/order"))
      expect([runs, paths]).toEqual([2, ["/order"]])
    })
  )
})
