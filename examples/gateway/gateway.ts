/**
 * An API gateway. Each client has its own rate limit, requests are spread over the upstreams that answer best, and one
 * deadline covers a request from the client to the upstream.
 */
import {
  HttpClientError,
  HttpClientRequest,
  HttpRouter,
  HttpServerRequest,
  HttpServerResponse,
  type HttpClient,
  type HttpClientResponse
} from "@effect/platform"
import { type Duration, Effect, Option, Record, type Scope } from "effect"
import { Backoff, Balancer, ConcurrencyLimit, Policy, Retry, Timeout } from "effect-resilience"
import { HttpClientPolicy, HttpServerPolicy } from "effect-resilience/http"
import { type App, connect } from "../loopback.js"

export interface Options<E, R> {
  /** Base URLs. */
  readonly upstreams: ReadonlyArray<string>
  /** Each client's allowance: `RateLimit.make`, or `RateLimit.shared` for several gateways. */
  readonly rateLimit: Policy.Stage<unknown, E, R>
  /** The longest that a request may take. A client can ask for less. */
  readonly timeout: Duration.DurationInput
  /** The longest that one upstream may take before another is tried. */
  readonly attemptTimeout: Duration.DurationInput
}

export interface Gateway {
  readonly app: App
  readonly admission: Policy.Policy<unknown>
  readonly balancer: Balancer.Balancer<string>
}

const MAX_BODY_BYTES = 1024 * 1024
const REQUEST_HEADERS = ["accept", "authorization", "idempotency-key"]
const RESPONSE_HEADERS = ["content-type", "cache-control", "location", "retry-after", "x-upstream"]

const only = (headers: Readonly<Record<string, string>>, names: ReadonlyArray<string>) =>
  Record.filter(headers, (_, name) => names.includes(name))

const relay = (response: HttpClientResponse.HttpClientResponse) =>
  Effect.map(response.arrayBuffer, (body) =>
    HttpServerResponse.uint8Array(new Uint8Array(body), {
      status: response.status,
      headers: only(response.headers, RESPONSE_HEADERS)
    })
  )

const forward = <E>(client: HttpClient.HttpClient.With<E>) =>
  Effect.gen(function* () {
    const incoming = yield* HttpServerRequest.HttpServerRequest
    const { pathname, search } = yield* HttpServerRequest.toURL(incoming)
    // The body is read first, so that another attempt can send it again.
    const body = new Uint8Array(
      yield* HttpServerRequest.withMaxBodySize(incoming.arrayBuffer, Option.some(MAX_BODY_BYTES))
    )
    // The balancer replaces this origin.
    const request = HttpClientRequest.make(incoming.method)(`http://upstream${pathname}${search}`, {
      headers: only(incoming.headers, REQUEST_HEADERS)
    })
    const withBody = HttpClientRequest.bodyUint8Array(body, incoming.headers["content-type"])
    return yield* Effect.flatMap(client.execute(body.length === 0 ? request : withBody(request)), relay).pipe(
      Effect.catchIf(HttpClientError.isHttpClientError, () => HttpServerResponse.empty({ status: 502 }))
    )
  })

export const makeGateway = <E, R>(options: Options<E, R>): Effect.Effect<Gateway, E, R | Scope.Scope> =>
  Effect.gen(function* () {
    const admission = yield* Policy.make(
      [Timeout.make(options.timeout), options.rateLimit, ConcurrencyLimit.make({ limit: 256, queue: 256 })],
      { name: "gateway" }
    )
    const forwarding = yield* Policy.make(
      [
        Retry.make({ times: 2, backoff: Backoff.exponential({ base: "10 millis", max: "100 millis" }) }),
        Timeout.make(options.attemptTimeout)
      ],
      { name: "upstreams" }
    )
    const balancer = yield* Balancer.make({ endpoints: options.upstreams, name: "upstreams" })
    const client = HttpClientPolicy.wrap(yield* connect, forwarding, {
      balancer,
      bufferBody: { maxBytes: MAX_BODY_BYTES }
    })

    // One load balancer of our own stands before the gateway, and appends the client's address.
    const admit = HttpServerPolicy.middleware(admission, { key: HttpServerPolicy.clientAddress({ trustedHops: 1 }) })
    const health = Effect.flatMap(
      Effect.all({ admission: admission.snapshot, upstreams: balancer.snapshot }),
      (snapshots) => HttpServerResponse.json(snapshots)
    )
    const app = HttpRouter.empty.pipe(
      HttpRouter.get("/health", health),
      HttpRouter.all("/api/*", admit(forward(client)))
    )
    return { app, admission, balancer }
  })
