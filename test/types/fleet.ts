import { Effect } from "effect"
import {
  Breaker,
  ConcurrencyLimit,
  type Errors,
  Policy,
  type RateLimit,
  Retry,
  RetryBudget,
  type Store
} from "effect-resilience"
import { expectTypeOf } from "vitest"

declare const errorsOf: <S>(stage: S) => { readonly errors: Policy.ErrorOf<S> }
declare const anyMode: RateLimit.OnStoreFailure
const name = "a"

expectTypeOf(ConcurrencyLimit.shared({ name, limit: 1 })).toEqualTypeOf<
  Effect.Effect<ConcurrencyLimit.ConcurrencyLimit, never, Store.Store>
>()
const allowing = ConcurrencyLimit.shared({ name, limit: 1, onStoreFailure: "allow" })
const rejecting = ConcurrencyLimit.shared({ name, limit: 1, onStoreFailure: "reject" })
const undecided = ConcurrencyLimit.shared({ name, limit: 1, onStoreFailure: anyMode })
expectTypeOf(errorsOf(allowing).errors).toEqualTypeOf<Errors.Overloaded>()
expectTypeOf(errorsOf(rejecting).errors).toEqualTypeOf<Errors.Overloaded | Errors.StoreUnavailable>()
expectTypeOf(errorsOf(undecided).errors).toEqualTypeOf<Errors.Overloaded | Errors.StoreUnavailable>()

const strictBreaker = Breaker.shared({ name, onStoreFailure: "reject" })
expectTypeOf(Breaker.shared({ name })).toEqualTypeOf<Effect.Effect<Breaker.Breaker, never, Store.Store>>()
expectTypeOf(errorsOf(strictBreaker).errors).toEqualTypeOf<Errors.BreakerOpen | Errors.StoreUnavailable>()

// Written in place, where the list's own type could widen the mode. A budget adds no error in any mode.
class Api extends Policy.Service<Api>()("Api", [
  Retry.make({ times: 1, budget: RetryBudget.shared({ name, onStoreFailure: "reject" }) }),
  Breaker.shared({ name }),
  ConcurrencyLimit.shared({ name, limit: 1 })
]) {}
expectTypeOf(Api.run(Effect.void)).toEqualTypeOf<Effect.Effect<void, Errors.BreakerOpen | Errors.Overloaded, Api>>()
expectTypeOf(Retry.make({ times: 1, budget: RetryBudget.shared({ name }) })).toEqualTypeOf<
  Effect.Effect<Policy.Policy, never, Store.Store>
>()

// @ts-expect-error A shared stage needs a name.
void ConcurrencyLimit.shared({ limit: 1 })
// @ts-expect-error A shared stage needs a name.
void Breaker.shared({})
// @ts-expect-error A shared budget needs a name.
void RetryBudget.shared({})
