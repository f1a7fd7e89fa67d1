/**
 * A server's limits, its keys and its drain, from one entry of the configuration and current as that is reloaded.
 */
import type * as HttpApp from "@effect/platform/HttpApp"
import type { HttpServerRequest } from "@effect/platform/HttpServerRequest"
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import type { InvalidConfig } from "../config/problems.js"
import { Policies } from "../config/registry.js"
import type { Sections } from "../config/sections.js"
import * as Drain from "../transport/Drain.js"
import * as HttpServerPolicy from "../http/HttpServerPolicy.js"

/** A key that the file gives goes before the same one here. */
export interface Options extends HttpServerPolicy.Options {}

const keyOf = ({ ipv6Prefix, key, trustedHops }: Sections["server"]): Options["key"] => {
  if (key === "address") return HttpServerPolicy.clientAddress({ ipv6Prefix, trustedHops })
  if (typeof key !== "object") return undefined
  const header = key.header.toLowerCase()
  return ({ headers }: HttpServerRequest) => (Object.hasOwn(headers, header) ? headers[header] : undefined)
}

const optionsOf = (section: Sections["server"]): Options => {
  const { callerPriority, drain: _, ipv6Prefix: __, key, trustedHops: ___, ...plain } = section
  return {
    ...plain,
    ...(key !== undefined && { key: keyOf(section) }),
    ...(callerPriority !== undefined && { priority: callerPriority ? HttpServerPolicy.callerPriority : undefined })
  }
}

/**
 * `HttpServerPolicy.middleware` with a configured service's policy and its `server` options.
 *
 * @example
 * yield* router.pipe(yield* ServiceServer.middleware("api"), HttpServer.serveEffect())
 * yield* ServiceServer.drainOnShutdown("api")
 */
export const middleware = (
  name: string,
  options: Options = {}
): Effect.Effect<<E, R>(app: HttpApp.Default<E, R>) => HttpApp.Default<E, R>, InvalidConfig, Policies> =>
  Effect.gen(function* () {
    const policies = yield* Policies
    const policy = yield* policies.policy(name)
    const current = yield* policies.following(name, "server", (section) =>
      HttpServerPolicy.middleware(policy, { ...options, ...optionsOf(section) })
    )
    return (app) => Effect.suspend(() => current()(app))
  })

/** `Drain.onShutdown` with the service's `server.drain` as it is by then. Yield it after starting the server. */
export const drainOnShutdown = (name: string): Effect.Effect<void, InvalidConfig, Policies | Scope.Scope> =>
  Effect.gen(function* () {
    const policies = yield* Policies
    const policy = yield* policies.policy(name)
    const current = yield* policies.following(name, "server", ({ drain }) => drain)
    yield* Effect.addFinalizer(() => Drain.run(policy, current()))
  })
