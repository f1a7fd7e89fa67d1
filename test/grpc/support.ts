/** Real gRPC peers on loopback. Messages are JSON, which spares the tests a `.proto` file. */
import * as Grpc from "@grpc/grpc-js"
import { Effect } from "effect"
import { GrpcServerPolicy } from "effect-resilience/grpc"
import { createServer } from "node:http2"

const encode = (value) => Buffer.from(JSON.stringify(value))
const decode = (bytes) => JSON.parse(bytes.toString())

const method = (name, responseStream) => ({
  path: `/test.Echo/${name}`,
  requestStream: false,
  responseStream,
  requestSerialize: encode,
  requestDeserialize: decode,
  responseSerialize: encode,
  responseDeserialize: decode
})

export const service = { say: method("Say", false), watch: method("Watch", true) }
const EchoClient = Grpc.makeGenericClientConstructor(service, "Echo")

export const connect = (port, options = {}, Client = EchoClient) =>
  Effect.acquireRelease(
    Effect.sync(
      () =>
        new Client(`127.0.0.1:${port}`, Grpc.credentials.createInsecure(), {
          "grpc.enable_http_proxy": 0,
          "grpc.use_local_subchannel_pool": 1,
          ...options
        })
    ),
    (client) => Effect.sync(() => client.close())
  )

export const listen = (say) => listenTo(service, { say })

export const listenTo = (definition, handlers, options) =>
  Effect.gen(function* () {
    const server = yield* Effect.acquireRelease(
      Effect.sync(() => new Grpc.Server(options)),
      (server) => Effect.sync(() => server.forceShutdown())
    )
    server.addService(definition, handlers)
    return yield* Effect.async((resume) =>
      server.bindAsync("127.0.0.1:0", Grpc.ServerCredentials.createInsecure(), (error, port) =>
        resume(error ? Effect.die(error) : Effect.succeed(port))
      )
    )
  })

/** A plain client of a server with this plain grpc-js handler. */
export const plainServer = (say) => Effect.flatMap(listen(say), connect)

/** A plain client of a server whose handler runs under a policy. */
export const guardedServer = (policy, handler, options) =>
  Effect.flatMap(GrpcServerPolicy.middleware(policy, options)(handler), plainServer)

/** Calls with grpc-js alone, and gives the error or the response. */
export const plainCall = (client, { metadata = {}, options = {}, request = {} } = {}) =>
  Effect.async((resume) => {
    const call = client.say(request, metadataOf(metadata), options, (error, response) =>
      resume(Effect.succeed(error ?? response))
    )
    return Effect.sync(() => call.cancel())
  })

export const metadataOf = (entries) => {
  const metadata = new Grpc.Metadata()
  for (const [name, value] of Object.entries(entries)) metadata.set(name, value)
  return metadata
}

/** A bare HTTP/2 server, which sees headers as they were sent. It answers every call with NOT_FOUND. */
export const headerRecorder = Effect.gen(function* () {
  const seen = []
  const server = createServer().on("stream", (stream, headers) => {
    seen.push(headers)
    stream.on("error", () => {}).resume()
    stream.respond({ ":status": 200, "content-type": "application/grpc", "grpc-status": "5" }, { endStream: true })
  })
  yield* Effect.acquireRelease(
    Effect.async((resume) => void server.listen(0, "127.0.0.1", () => resume(Effect.void))),
    () => Effect.sync(() => server.close())
  )
  return { seen, client: yield* connect(server.address().port) }
})
