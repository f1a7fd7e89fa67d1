/**
 * Serves one request for each client address, on Bun or Deno. `main.mjs` gives the port.
 */
import { RateLimit } from "effect-resilience"
import { Middleware, PromisePolicy } from "effect-resilience/promise"
import { argv } from "node:process"

const limit = PromisePolicy.make(RateLimit.make({ limit: 1, per: "1 hour" }))
const fetch = Middleware.fetch(limit, { key: Middleware.clientAddress() })(() => new Response("ok"))
const where = { hostname: "127.0.0.1", port: Number(argv[2]) }
if ("Bun" in globalThis) globalThis.Bun.serve({ ...where, fetch })
else globalThis.Deno.serve({ ...where, onListen: () => {} }, fetch)
console.log("listening")
