import { Effect } from "effect"
import { type Errors, Policy, RateLimit, type Store } from "effect-resilience"
import { RedisStore } from "effect-resilience/redis"
import type { Cluster, Redis } from "ioredis"
import { createClient, createCluster } from "redis"
import { expectTypeOf } from "vitest"

const rule = { limit: 1, per: "1 second" } as const
declare const errorsOf: <S>(stage: S) => { readonly errors: Policy.ErrorOf<S> }
declare const anyMode: RateLimit.OnStoreFailure
type OrUnavailable = Errors.RateLimited | Errors.StoreUnavailable

const local = RateLimit.make(rule)
expectTypeOf(errorsOf(local).errors).toEqualTypeOf<Errors.RateLimited>()
expectTypeOf(Effect.flatMap(local, (limiter) => limiter.take())).toEqualTypeOf<Effect.Effect<RateLimit.Decision>>()

const byDefault = RateLimit.shared({ name: "a", ...rule })
const allowing = RateLimit.shared({ name: "a", limits: [rule], onStoreFailure: "allow" })
const rejecting = RateLimit.shared({ name: "a", ...rule, onStoreFailure: "reject" })
const undecided = RateLimit.shared({ name: "a", ...rule, onStoreFailure: anyMode })
expectTypeOf(errorsOf(byDefault).errors).toEqualTypeOf<Errors.RateLimited>()
expectTypeOf(errorsOf(allowing).errors).toEqualTypeOf<Errors.RateLimited>()
expectTypeOf(errorsOf(rejecting).errors).toEqualTypeOf<OrUnavailable>()
expectTypeOf(errorsOf(undecided).errors).toEqualTypeOf<OrUnavailable>()
expectTypeOf(Effect.flatMap(byDefault, (limiter) => limiter.take())).toEqualTypeOf<
  Effect.Effect<RateLimit.Decision, never, Store.Store>
>()
expectTypeOf(Effect.flatMap(rejecting, (limiter) => limiter.take())).toEqualTypeOf<
  Effect.Effect<RateLimit.Decision, Errors.StoreUnavailable, Store.Store>
>()

// Written in place, where the list's own type could widen the mode.
const inList = Policy.make([RateLimit.shared({ name: "a", limit: 1, per: 1000 })])
expectTypeOf(errorsOf(inList).errors).toEqualTypeOf<Errors.RateLimited>()
class Api extends Policy.Service<Api>()("Api", RateLimit.shared({ name: "a", limit: 1, per: 1000 })) {}
expectTypeOf(Api.run(Effect.void)).toEqualTypeOf<Effect.Effect<void, Errors.RateLimited, Api>>()

// A look-up's services are the stage's, and its errors are nobody's.
declare const lookUp: (key: string) => Effect.Effect<RateLimit.Plan | undefined, "down", Api>
expectTypeOf(RateLimit.make({ ...rule, forKey: lookUp })).toEqualTypeOf<
  Effect.Effect<RateLimit.RateLimit, never, Api>
>()
expectTypeOf(RateLimit.shared({ name: "a", ...rule, forKey: lookUp })).toEqualTypeOf<
  Effect.Effect<RateLimit.RateLimit, never, Api | Store.Store>
>()
const planned = Policy.make([RateLimit.make({ ...rule, forKey: (key) => (key === "a" ? [rule] : undefined) })])
expectTypeOf<Effect.Effect.Context<typeof planned>>().toEqualTypeOf<never>()

// @ts-expect-error A shared limiter needs a name.
void RateLimit.shared(rule)

declare const ioredis: Redis | Cluster
for (const client of [createClient(), createCluster({ rootNodes: [] }), ioredis]) RedisStore.layer({ client })
