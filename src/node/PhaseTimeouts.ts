/**
 * One timeout for a whole request must be long enough for the largest download, and is then far too long for a host
 * that does not answer. This client gives connecting, writing and reading a limit each, and says which one ran out.
 */
import * as HttpClient from "@effect/platform/HttpClient"
import { RequestError } from "@effect/platform/HttpClientError"
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Predicate from "effect/Predicate"
import type * as Scope from "effect/Scope"
import * as Http from "node:http"
import * as Https from "node:https"
import { TimedOut } from "../Errors.js"
import { connectTimeouts } from "../kernel/diagnosis/proof.js"
import { makeCatchUp } from "../transport/catchUp.js"
import { payloadOf } from "./client/payload.js"
import { Pool } from "./client/pool.js"
import { type Phase, transfer } from "./client/transfer.js"
import * as metrics from "../kernel/metrics.js"
import * as Stage from "../Stage.js"
import { phaseOptions } from "../transport/phaseOptions.js"

export interface Options {
  // npm run docs comments these from clientOptions
  /** To find the host, connect and finish the TLS handshake. A duration above 0, or infinite. Default: 10 seconds. */
  readonly connect?: Duration.DurationInput | undefined
  /** For the peer to take the next 64 KiB of the request. A duration above 0, or infinite. Default: 30 seconds. */
  readonly write?: Duration.DurationInput | undefined
  /**
   * From the request's end to the first byte, and then between chunks. A dripping peer satisfies it for ever. A
   * duration above 0, or infinite. Default: 30 seconds.
   */
  readonly read?: Duration.DurationInput | undefined
  /**
   * From the start to the end of the response's body, with any wait for a pooled connection. A duration above 0, or
   * infinite. Default: infinite.
   */
  readonly overall?: Duration.DurationInput | undefined
  /** Its name in errors, and the `policy` label of its metrics. Default: `"http-client"`. */
  readonly name?: string | undefined
  /**
   * Options for Node's agents, such as `ca`, `maxSockets` or `lookup`. Default: keep-alive, with idle connections
   * closed after 30 seconds or just before the server would.
   */
  readonly agent?: Https.AgentOptions | undefined
}

const IDLE_CONNECTION_MILLIS = 30_000

/** @internal */
export const clientOptions = {
  ...phaseOptions,
  overall: Stage.duration(
    { above: 0, infinite: true, default: Infinity },
    "From the start to the end of the response's body, with any wait for a pooled connection."
  ),
  name: Stage.custom(
    Predicate.isString,
    { expected: "a string", default: "http-client" },
    "Its name in errors, and the `policy` label of its metrics."
  ),
  agent: Stage.custom(
    (value): value is Https.AgentOptions => Predicate.isRecord(value),
    {
      expected: "an object of options",
      defaultText: `keep-alive, with idle connections closed after ${IDLE_CONNECTION_MILLIS / 1000} seconds or just before the server would`
    },
    "Options for Node's agents, such as `ca`, `maxSockets` or `lookup`."
  )
}

const poolOf = (create: () => Http.Agent) =>
  Effect.map(
    Effect.acquireRelease(Effect.sync(create), (agent) => Effect.sync(() => agent.destroy())),
    (agent) => new Pool(agent)
  )

/**
 * A client over `node:http` and `node:https`, whose connections close with the scope. When a limit runs out, the
 * `cause` of its `RequestError` or `ResponseError` is a `TimedOut` whose `limit` names the phase.
 *
 * It sends every `HttpBody`, and a raw one may be a Node stream or anything that `fetch` accepts. A stream starts only
 * once connected, and one that fails or has the wrong length is a `RequestError` with the reason `Encode`. A response
 * during the upload is delivered at once, and from status 300 stops the upload. A truncated body is a `ResponseError`,
 * however late it is read. No limit counts a pause of this process.
 *
 * @example
 * const client = yield* PhaseTimeouts.make({ connect: "2 seconds", read: "10 seconds", overall: "1 minute" })
 */
export const make = (options: Options = {}): Effect.Effect<HttpClient.HttpClient, never, Scope.Scope> =>
  descriptor.make(options)

const descriptor = Stage.define({
  name: "phase-timeouts",
  constructorName: "PhaseTimeouts.make",
  options: clientOptions,
  validate: ({ agent, connectMillis, name, overallMillis, readMillis, writeMillis }) => ({
    agent,
    name,
    limitsMillis: { connect: connectMillis, write: writeMillis, read: readMillis, overall: overallMillis }
  }),
  events: { TimedOut: metrics.timedOut(["connect", "write", "read", "overall"]) },
  create: (stage) =>
    Effect.gen(function* () {
      const {
        reporter,
        settings: { agent, name }
      } = stage
      const agentOptions = { keepAlive: true, timeout: IDLE_CONNECTION_MILLIS, ...agent }
      const http = yield* poolOf(() => new Http.Agent(agentOptions))
      const https = yield* poolOf(() => new Https.Agent(agentOptions))
      const catchUp = makeCatchUp()
      reporter.adopt(name, true)
      reporter.startAtZero(name)

      const timedOut = (limit: Phase, limitMillis: number) => {
        reporter.announce({ _tag: "TimedOut", limit })
        const error = new TimedOut({ policy: name, limit, duration: Duration.millis(limitMillis) })
        if (limit === "connect") connectTimeouts.add(error)
        return error
      }

      const client = HttpClient.make((request, url, signal) => {
        const isSecure = url.protocol === "https:"
        if (!isSecure && url.protocol !== "http:") {
          return new RequestError({ request, reason: "InvalidUrl", description: "only http and https are supported" })
        }
        const encoded = Effect.try({
          try: () => payloadOf(request),
          catch: (cause) => new RequestError({ request, reason: "Encode", cause })
        })
        return Effect.flatMap(encoded, (payload) => {
          const head = { method: request.method, headers: payload.headers }
          const open = () =>
            (isSecure ? Https : Http).request(url, { ...head, agent: (isSecure ? https : http).freshAgent() })
          return catchUp(() =>
            transfer(open, { request, payload, signal, limitsMillis: stage.settings.limitsMillis, timedOut })
          )
        })
      })

      // Only the limits change. A request under way keeps those that it started with.
      stage.onReload()
      return client
    })
})

/** Provides the client of `make` under the stock `HttpClient` tag. */
export const layer = (options: Options = {}): Layer.Layer<HttpClient.HttpClient> =>
  Layer.scoped(HttpClient.HttpClient, make(options))
