import type { HttpClientError } from "@effect/platform/HttpClientError"
import { Effect, Layer, type Stream } from "effect"
import type { Errors } from "effect-resilience"
import { Policies } from "effect-resilience/config"
import { ServiceClient } from "effect-resilience/node"
import { expectTypeOf } from "vitest"

class Users extends Policies.Service<Users>()("users") {}
class UserClient extends ServiceClient.Service<UserClient>()("users") {}

type Added = Errors.TimedOut | Errors.BreakerOpen | Errors.Throttled | Errors.RateLimited | Errors.Overloaded

declare const work: Effect.Effect<number, "own">
expectTypeOf(Users.run(work)).toEqualTypeOf<Effect.Effect<number, "own" | Added, Users>>()

const request = Effect.flatMap(UserClient, (client) => client.get("/"))
expectTypeOf<Effect.Effect.Error<typeof request>>().toEqualTypeOf<HttpClientError | Added>()

const root = Layer.provide(Layer.merge(Users.Default, UserClient.Default), Policies.layerFile("services.yaml"))
expectTypeOf(root).toEqualTypeOf<Layer.Layer<Users | UserClient, Policies.InvalidConfig>>()

declare const versions: Stream.Stream<string, "lost", "store">
expectTypeOf(Policies.layerStream(versions)).toEqualTypeOf<
  Layer.Layer<Policies.Policies, Policies.InvalidConfig | "lost", "store">
>()
