import { Effect, type Scope, type Stream } from "effect"
import { Balancer, type Errors, RequestBuffer } from "effect-resilience"
import { expectTypeOf } from "vitest"

declare const changes: Stream.Stream<Balancer.Change<string>, Error, "registry">
declare const connect: (host: string) => Effect.Effect<{ readonly id: number }, Error, Scope.Scope | "net">
declare const balancer: Balancer.Balancer<string>

const ofList = Balancer.make({ endpoints: ["a", "b"], isReady: (host) => host.length > 0 })
expectTypeOf(ofList).toEqualTypeOf<Effect.Effect<Balancer.Balancer<string>>>()

const ofStream = Balancer.make({ endpoints: changes })
expectTypeOf(ofStream).toEqualTypeOf<Effect.Effect<Balancer.Balancer<string>, never, "registry" | Scope.Scope>>()

const ofConnections = Balancer.make({ endpoints: ["a"], acquire: connect, isReady: ({ id }) => id > 0 })
expectTypeOf(ofConnections).toEqualTypeOf<
  Effect.Effect<Balancer.Balancer<{ readonly id: number }>, never, "net" | Scope.Scope>
>()

expectTypeOf(balancer.use(connect)).toEqualTypeOf<
  Effect.Effect<{ readonly id: number }, Error | Errors.NoEndpoint, Scope.Scope | "net">
>()

const buffer = RequestBuffer.make({ acquire: connect("a"), handle: (by: number, { id }) => Effect.succeed(id + by) })
expectTypeOf(buffer).toEqualTypeOf<
  Effect.Effect<RequestBuffer.RequestBuffer<number, number>, never, "net" | Scope.Scope>
>()
