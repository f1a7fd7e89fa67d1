import { Rpc, type RpcClient, RpcGroup } from "@effect/rpc"
import type * as Grpc from "@grpc/grpc-js"
import { type Effect, Schema, type Stream } from "effect"
import type { Errors, Policy } from "effect-resilience"
import { GrpcClientPolicy, type GrpcError } from "effect-resilience/grpc"
import { RpcClientPolicy, RpcServerPolicy } from "effect-resilience/rpc"
import { expectTypeOf } from "vitest"

declare const policy: Policy.Policy<Errors.BreakerOpen>
type Added = GrpcError.GrpcError | Errors.TimedOut | Errors.BreakerOpen

interface Generated extends Grpc.Client {
  // The overloads of proto-loader-gen-types end with the shortest, and those of ts-proto with the longest.
  short(request: string, metadata: Grpc.Metadata, callback: Grpc.requestCallback<number>): Grpc.ClientUnaryCall
  short(request: string, callback: Grpc.requestCallback<number>): Grpc.ClientUnaryCall
  long(request: string, callback: (error: Grpc.ServiceError | null, response: Date) => void): Grpc.ClientUnaryCall
  long(
    request: string,
    metadata: Grpc.Metadata,
    options: Partial<Grpc.CallOptions>,
    callback: (error: Grpc.ServiceError | null, response: Date) => void
  ): Grpc.ClientUnaryCall
  download(request: string): Grpc.ClientReadableStream<number>
  chat(metadata?: Grpc.Metadata): Grpc.ClientDuplexStream<string, number>
  upload(metadata: Grpc.Metadata, callback: Grpc.requestCallback<number>): Grpc.ClientWritableStream<string>
}
declare const generated: Generated
const wrapped = GrpcClientPolicy.wrap(policy)(generated)
expectTypeOf<keyof typeof wrapped>().toEqualTypeOf<"short" | "long">()
const streams = GrpcClientPolicy.streams(generated, policy)
expectTypeOf<keyof typeof streams>().toEqualTypeOf<"download">()
expectTypeOf(streams.download("a")).toEqualTypeOf<Stream.Stream<number, Added>>()
expectTypeOf(wrapped.short("a")).toEqualTypeOf<Effect.Effect<number, Added>>()
expectTypeOf(wrapped.long("a")).toEqualTypeOf<Effect.Effect<Date, Added>>()
// @ts-expect-error the request keeps its type
void wrapped.short(1)

declare const untyped: InstanceType<Grpc.ServiceClientConstructor>
expectTypeOf(GrpcClientPolicy.wrap(untyped, policy).say!({})).toEqualTypeOf<Effect.Effect<unknown, Added>>()

class Guard extends RpcServerPolicy.Tag<Guard>()("Guard") {}
class Calls extends RpcGroup.make(Rpc.make("Ask", { success: Schema.Number, error: Schema.Literal("no") })).middleware(
  Guard
) {}
declare const client: RpcClient.FromGroup<typeof Calls>
expectTypeOf(client.Ask().pipe(RpcClientPolicy.wrap(policy))).toEqualTypeOf<
  Effect.Effect<number, "no" | RpcServerPolicy.Failure>
>()

expectTypeOf(RpcClientPolicy.stream(policy)({} as Stream.Stream<number, "no">)).toEqualTypeOf<
  Stream.Stream<number, "no" | Errors.BreakerOpen | Errors.TimedOut>
>()

declare const custom: Policy.Policy<"custom">
// @ts-expect-error an error that the contract cannot encode
RpcServerPolicy.middleware(custom)
