import { expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { PhaseTimeouts } from "effect-resilience/node"
import { execFileSync } from "node:child_process"
import * as Https from "node:https"
import { clients, listen, retry, spy, wrapped } from "../support/peer.js"

/** A key and its self-signed certificate in one text, made for this run alone. */
const pem = execFileSync(
  "openssl",
  "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 -keyout - -subj /CN=test -addext subjectAltName=IP:127.0.0.1".split(
    " "
  ),
  { encoding: "utf8", stdio: ["ignore", "pipe", "ignore"] }
)

const secure = (maxVersion?: "TLSv1.2") =>
  listen(
    Https.createServer({ key: pem, cert: pem, maxVersion }, (_, response) => response.end("secret")),
    "https"
  )

it.scopedLive.each([undefined, "TLSv1.2"] as const)("a TLS connection is made once and kept alive (%s)", (version) =>
  Effect.gen(function* () {
    const server = yield* secure(version)
    const client = yield* PhaseTimeouts.make({ agent: { ca: pem } })
    for (let n = 0; n < 3; n++) expect(yield* (yield* client.get(server.url)).text).toBe("secret")
    expect(server.connections()).toBe(1)
  })
)

it.scopedLive.each(Object.keys(clients))("a bad certificate is a failure, and is not retried, over %s", (kind) =>
  Effect.gen(function* () {
    const verdicts = []
    const server = yield* secure()
    yield* Effect.flip((yield* wrapped([retry(), spy(verdicts)])).get(server.url))
    expect(verdicts).toEqual(["failure"])
  }).pipe(Effect.provide(clients[kind]))
)
