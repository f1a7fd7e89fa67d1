/**
 * A server's limits, its keys and its drain, from one entry of the configuration and current as that is reloaded.
 */
import type * as HttpApp from "@effect/platform/HttpApp"
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import type { InvalidConfig } from "../config/problems.js"
import { Policies } from "../config/registry.js"
import * as Drain from "../transport/Drain.js"
import * as HttpServerPolicy from "../http/HttpServerPolicy.js"

/** A key that the file gives goes before the same one here. */
export interface Options extends HttpServerPolicy.Options {}

const policyOf = (name: string) => Effect.flatMap(Policies, (policies) => policies.policy(name))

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
  Effect.map(policyOf(name), (policy) => HttpServerPolicy.middleware(policy, options))

/** `Drain.onShutdown` with the service's `server.drain` as it is by then. Yield it after starting the server. */
export const drainOnShutdown = (name: string): Effect.Effect<void, InvalidConfig, Policies | Scope.Scope> =>
  Effect.flatMap(policyOf(name), (policy) => Drain.onShutdown(policy))
