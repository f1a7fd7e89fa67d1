import { expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { ApiServer, Server } from "../../../examples/docs/http-server.js"
import { get, listen } from "./harness.js"

it.scopedLive.each([
  ["router", Server],
  ["HttpApi", ApiServer]
])("the manual's %s server is behind its policy", ([, server]) =>
  Effect.gen(function* () {
    const port = yield* listen(server)
    const served = yield* get(port, {}, { path: "/search" })
    expect(served).toMatchObject({ status: 200, headers: { ratelimit: expect.stringContaining("r=99") } })
    expect((yield* get(port, { "x-request-timeout-ms": "0" }, { path: "/search" })).status).toBe(504)
  })
)
