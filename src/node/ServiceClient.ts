/**
 * A service's phase timeouts belong to its HTTP client, and its other settings to a policy around that client. This
 * module joins the two from one entry of the configuration, and keeps both current as it is reloaded.
 */
import * as HttpClient from "@effect/platform/HttpClient"
import type { HttpClientError } from "@effect/platform/HttpClientError"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import type * as Scope from "effect/Scope"
import { halvesOf } from "../compat/httpClient.js"
import type { PolicyError } from "../config/livePolicy.js"
import type { InvalidConfig } from "../config/problems.js"
import { Policies } from "../config/registry.js"
import { throughPolicy } from "../http/client/send.js"
import { followSettings } from "../transport/http-client/settings.js"
import * as HttpClientPolicy from "../http/HttpClientPolicy.js"
import * as PhaseTimeouts from "./PhaseTimeouts.js"

/** A key that the file's `client` gives goes before the same one here. For a balancer, wrap a client yourself with `Policies.policy`. */
export interface Options extends Omit<HttpClientPolicy.Options, "balancer">, Pick<PhaseTimeouts.Options, "agent"> {}

export type ServiceClient = HttpClient.HttpClient.With<HttpClientError | PolicyError>

/**
 * The client of one configured service, whose connections close with the scope. It shares the state of that service's
 * policy with every other use of the name.
 *
 * @example
 * const users = yield* ServiceClient.make("user-service")
 * const response = yield* users.get("http://users.internal/users/7")
 */
export const make = (
  name: string,
  { agent, ...options }: Options = {}
): Effect.Effect<ServiceClient, InvalidConfig, Policies | Scope.Scope> =>
  Effect.gen(function* () {
    const policies = yield* Policies
    const client = yield* policies.withPhaseLimits(name, (limits) => PhaseTimeouts.make({ ...limits, name, agent }))
    const policy = yield* policies.policy(name)
    const settings = followSettings("ServiceClient", options)(policy)
    return throughPolicy(halvesOf(client), policy, settings) as unknown as ServiceClient
  })

/** Provides the client of `make` under the stock `HttpClient` tag, as `HttpClientPolicy.toStock` does. */
export const layer = (name: string, options?: Options): Layer.Layer<HttpClient.HttpClient, InvalidConfig, Policies> =>
  Layer.scoped(HttpClient.HttpClient, Effect.map(make(name, options), HttpClientPolicy.toStock))

/** The class that `Service` makes. */
export interface ServiceClass<Self, Name extends string> extends Context.TagClass<
  Self,
  `${Name}/HttpClient`,
  ServiceClient
> {
  /** Builds the client. It fails if the configuration lacks the service. */
  readonly Default: Layer.Layer<Self, InvalidConfig, Policies>
}

/**
 * Declares the client of a configured service as a service.
 *
 * @example
 * class UserClient extends ServiceClient.Service<UserClient>()("user-service") {}
 */
export const Service =
  <Self>() =>
  <const Name extends string>(name: Name, options?: Options): ServiceClass<Self, Name> => {
    const tag = Context.Tag(`${name}/HttpClient` as const)<Self, ServiceClient>()
    return Object.assign(tag, { Default: Layer.scoped(tag, make(name, options)) })
  }
