import NodeFetch from "node-fetch"
import * as Undici from "undici"
import { Middleware, type PromisePolicy } from "effect-resilience/promise"

declare const policy: PromisePolicy.PromisePolicy

policy.fetchWith({ fetch: Undici.fetch, key: ({ headers }) => headers.get("x-user") })
policy.fetchWith({ fetch: NodeFetch, key: async () => 7 })
policy.fetchWith({ fetch: (input, init) => fetch(input, { ...init, method: init?.method ?? "GET" }) })
// @ts-expect-error It gives no response.
policy.fetchWith({ fetch: async () => "text" })

Middleware.fetch(policy, { key: ({ headers }) => headers.get("x-user") })
