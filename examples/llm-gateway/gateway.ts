/**
 * Streams completions from a provider to tenants. A request reserves its `maxTokens`, and pays for what it was sent.
 */
import { HttpBody, type HttpClient, HttpRouter, HttpServerRequest, HttpServerResponse } from "@effect/platform"
import { Effect, Schema, Stream } from "effect"
import { RateLimit } from "effect-resilience"
import { HttpServerPolicy } from "effect-resilience/http"
import { tenantOf } from "./accounts.js"
import { Admission, makeProviders } from "./policies.js"

const readPrompt = HttpServerRequest.schemaBodyJson(
  Schema.Struct({ text: Schema.String, maxTokens: Schema.Int.pipe(Schema.between(1, 4096)) })
)

const charge = (tokens: number) => RateLimit.settle({ costs: { tokens } })

/** A provider sends one token in each event. If it breaks off, the tenant is told, and nothing is sent twice. */
const relay = <E>(body: Stream.Stream<Uint8Array, E>) => {
  let sent = 0
  return body.pipe(
    Stream.decodeText(),
    Stream.splitLines,
    Stream.filter((line) => line.startsWith("data: ")),
    Stream.tap(() => Effect.sync(() => sent++)),
    Stream.concat(Stream.succeed("event: done\ndata:")),
    Stream.orElse(() => Stream.succeed("event: error\ndata:")),
    Stream.ensuring(Effect.suspend(() => charge(sent))),
    Stream.map((event) => `${event}\n\n`),
    Stream.encodeText
  )
}

export const makeGateway = (providerUrls: ReadonlyArray<string>, http: HttpClient.HttpClient) =>
  Effect.gen(function* () {
    const { balancer, client } = yield* makeProviders(providerUrls, http)

    const complete = readPrompt.pipe(
      Effect.flatMap((prompt) => client.post("/complete", { body: HttpBody.unsafeJson(prompt) })),
      Effect.map(({ stream }) => HttpServerResponse.stream(relay(stream), { contentType: "text/event-stream" })),
      Effect.onError(() => charge(0)),
      Effect.catchTag("RequestError", "ResponseError", () => HttpServerResponse.empty({ status: 502 }))
    )

    const admit = HttpServerPolicy.middleware(yield* Admission, {
      key: tenantOf,
      costs: () => Effect.map(readPrompt, ({ maxTokens }) => ({ tokens: maxTokens })),
      keyOverloadStatus: 429
    })
    return { app: HttpRouter.post(HttpRouter.empty, "/complete", admit(complete)), balancer }
  })
