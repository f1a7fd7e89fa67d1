import { HttpMiddleware, HttpServerRequest, HttpServerResponse } from "@effect/platform"
import { describe, expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { HttpServerPolicy } from "effect-resilience/http"
import fc from "fast-check"
import { bare, get, listen } from "./harness.js"

const PEER = "192.0.2.1"

const keyOf = (forwarded: string | undefined, options: HttpServerPolicy.ClientAddressOptions = { trustedHops: 1 }) => {
  const request = HttpServerRequest.fromWeb(new Request("http://localhost/"))
  const headers = { "x-forwarded-for": forwarded } as never
  return HttpServerPolicy.clientAddress(options)(request.modify({ headers, remoteAddress: PEER }))
}

describe("clientAddress", () => {
  it("trusts only the stated hops", () => {
    const forwarded = "198.51.100.1, 198.51.100.2,198.51.100.3"
    const keys = [0, 1, 2, 3, 4].map((trustedHops) => keyOf(forwarded, { trustedHops }))
    expect(keys).toEqual([PEER, "198.51.100.3", "198.51.100.2", "198.51.100.1", PEER])
    expect(keyOf(forwarded, {})).toBe(PEER)
  })

  it("gives each of thousands of clients its own key, again and again", () => {
    const key = HttpServerPolicy.clientAddress({ trustedHops: 1, ipv6Prefix: 128 })
    const clients = Array.from({ length: 1500 }, (_, index) => `2001:db8::${(index + 1).toString(16)}`)
    const sent = [...clients.flatMap((client) => [client, client]), ...clients]
    const keys = sent.map((client) => key({ headers: { "x-forwarded-for": client } } as never))
    expect(keys).toEqual(sent.map((client) => `${client}/128`))
  })

  it.each([
    "203.0.113.7",
    " 203.0.113.7\t",
    "203.0.113.7:4711",
    "::ffff:203.0.113.7",
    "::FFFF:CB00:7107",
    "0:0:0:0:0:ffff:cb00:7107",
    "[::ffff:203.0.113.7]:443",
    "64:ff9b::203.0.113.7"
  ])("reads %j as one IPv4 client", (written) => expect(keyOf(written)).toBe("203.0.113.7"))

  it.each([
    "2001:db8:0:100::1",
    "2001:0DB8:0000:01ff:ffff:ffff:ffff:ffff",
    "[2001:db8:0:1ab::2]",
    "[2001:db8:0:1ab::2]:443",
    "2001:db8:0:100::1%eth-0.1",
    "[2001:db8:0:100::1%25eth0]:80"
  ])("reads %j as one IPv6 client", (written) => expect(keyOf(written)).toBe("2001:db8:0:100::/56"))

  it.each([undefined, "", "unknown", "1.2.3.4,", "256.1.1.1", "1.2.3.4.5", "[", ":::", "a".repeat(10_000)])(
    "takes the peer where the trusted entry is no address (%#)",
    (written) => expect(keyOf(written)).toBe(PEER)
  )

  it("gives two IPv6 addresses one key exactly when they share the prefix", () => {
    const write = (bits: bigint) => bits.toString(16).padStart(32, "0").match(/.{4}/g)!.join(":")
    const global = fc.bigInt({ min: 0x2000n << 112n, max: (0x4000n << 112n) - 1n })
    fc.assert(
      fc.property(
        global,
        fc.integer({ min: 3, max: 127 }),
        fc.integer({ min: 1, max: 128 }),
        (bits, at, ipv6Prefix) => {
          const flipped = bits ^ (1n << BigInt(127 - at))
          const [one, other] = [bits, flipped].map((each) => keyOf(write(each), { trustedHops: 1, ipv6Prefix }))
          expect(one === other).toBe(at >= ipv6Prefix)
        }
      ),
      { seed: 1, numRuns: 500 }
    )
  })

  it("gives a short key for any header", () => {
    const unit = fc.constantFrom(..."0123456789abcfx.:[]%, /-".split(""))
    fc.assert(
      fc.property(fc.string({ unit }), (written) => /^[\da-f.:/]{2,43}$/.test(keyOf(written))),
      { seed: 1, numRuns: 2000 }
    )
  })

  it("refuses a bad option by name", () => {
    expect(() => HttpServerPolicy.clientAddress({ trustedHops: -1 })).toThrow(/trustedHops must be a whole number/)
    expect(() => HttpServerPolicy.clientAddress({ ipv6Prefix: 129 })).toThrow(/ipv6Prefix .* at most 128/)
  })

  it.scopedLive("is not misled by the platform's xForwardedHeaders, and reads a header that came twice", () =>
    Effect.gen(function* () {
      const handler = Effect.map(HttpServerRequest.HttpServerRequest, (request) =>
        HttpServerResponse.text(
          [0, 1].map((trustedHops) => HttpServerPolicy.clientAddress({ trustedHops })(request)).join(" ")
        )
      )
      const port = yield* listen(bare(HttpMiddleware.xForwardedHeaders, handler))
      const { body } = yield* get(port, { "x-forwarded-for": ["198.51.100.1", "198.51.100.2"] })
      expect(body).toBe("127.0.0.1 198.51.100.2")
    })
  )
})
