import { once } from "node:events"
import { connect } from "node:net"
import { describe, expect, it, onTestFinished, vi } from "vitest"
import { ConcurrencyLimit, RateLimit, Timeout } from "effect-resilience"
import { picker, servers } from "./randomHandlers.js"
import { listen, policyOf, until } from "./support.js"

const SEEDS = Number(process.env.SEEDS ?? 100)

const REQUESTS = [
  ["GET", "\r\n"],
  ["GET", "\r\n"],
  ["HEAD", "\r\n"],
  ["POST", "content-length: 0\r\n\r\n"],
  ["POST", "content-length: 5\r\n\r\nsmall"],
  ["POST", "transfer-encoding: chunked\r\n\r\n4\r\ntwo \r\n5\r\nparts\r\n0\r\n\r\n"]
]

/** Sends the seed's request, and gives every byte that came back. */
const exchange = async (url, seed) => {
  const [method, rest] = picker(~seed)(...REQUESTS)
  const socket = connect(new URL(url).port, "127.0.0.1").setEncoding("latin1")
  let received = ""
  socket.on("data", (bytes) => (received += bytes))
  socket.write(`${method} /${seed} HTTP/1.1\r\nhost: a\r\nconnection: close\r\ncontent-type: text/plain\r\n${rest}`)
  await once(socket, "close")
  return received
}

/** The host decides how to frame a web stream, by how soon its chunks come. */
const withoutFraming = (wire) => {
  const [head, ...rest] = wire.split("\r\n\r\n")
  const body = rest.join("\r\n\r\n")
  const content = /^transfer-encoding: chunked/im.test(head) ? body.replace(/(^|\r\n)[\da-f]+\r\n(\r\n$)?/g, "") : body
  return `${head.replace(/\r\n(content-length|transfer-encoding):.*/gi, "")}\r\n\r\n${content}`
}

const comparable = (framework, wire) =>
  (framework === "Hono" ? withoutFraming(wire) : wire).replace(/\r\n(date|ratelimit(-policy)?):.*/gi, "").split("\r\n")

/** Sends the seed's request, and leaves once its handler has started. */
const leave = async (url, seed, notes) => {
  const socket = connect(new URL(url).port, "127.0.0.1")
  socket.write(`GET /left/${seed} HTTP/1.1\r\nhost: a\r\n\r\n`)
  await until(() => notes.has(seed))
  socket.destroy()
  return ""
}

describe.each(Object.keys(servers))("%s, while no stage acts", (framework) => {
  /** Plays each seed to a bare server and a guarded one, and gives what the guarded one sent. */
  const compare = async (seeds, client) => {
    const logged = vi.spyOn(console, "error").mockImplementation(() => {})
    onTestFinished(() => logged.mockRestore())
    const policy = policyOf(
      Timeout.make("1 hour"),
      RateLimit.make({ limit: 1_000_000, per: "1 hour" }),
      ConcurrencyLimit.make({ limit: 100 })
    )
    const observer = async (given) => {
      const notes = new Map()
      const url = await listen(await servers[framework](given, notes))
      return async (seed) => {
        const wire = await client(url, seed, notes)
        return { wire, seen: { seed, wire: comparable(framework, wire), handler: await notes.get(seed) } }
      }
    }
    const [bare, guarded] = [await observer(undefined), await observer(policy)]

    const wires = []
    for (let seed = 0; seed < seeds; seed++) {
      const [expected, actual] = await Promise.all([bare(seed), guarded(seed)])
      expect(actual.seen).toEqual(expected.seen)
      wires.push(actual.wire)
    }
    await until(async () => (await policy.snapshot()).stages.at(-1).state.inFlight === 0)
    return wires
  }

  it("neither client nor handler can tell the middleware", async () => {
    for (const [seed, wire] of (await compare(SEEDS, exchange)).entries()) {
      expect(wire.includes("\r\nratelimit: "), `seed ${seed}`).toBe(/^HTTP\/1.1 [2-5]/m.test(wire))
    }
  })

  it("nor can a handler whose client has left", () => compare(SEEDS / 2, leave))
})
