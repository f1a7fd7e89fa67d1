import { type HttpApp, HttpApiBuilder, HttpLayerRouter, HttpRouter, type HttpServerError } from "@effect/platform"
import type { Effect, Layer } from "effect"
import type { Errors, Policy } from "effect-resilience"
import { HttpServerPolicy } from "effect-resilience/http"
import { expectTypeOf } from "vitest"

declare const policy: Policy.Policy<Errors.TimedOut | Errors.RateLimited | Errors.Overloaded>
declare const custom: Policy.Policy<Errors.TimedOut | "banned">
declare const app: HttpApp.Default<"broken" | Errors.RateLimited, "database">

// The policy's refusals become responses. The handler's errors, and those of a user's stage, stay.
expectTypeOf(app.pipe(HttpServerPolicy.middleware(policy))).toEqualTypeOf<typeof app>()
expectTypeOf(app.pipe(HttpServerPolicy.middleware(custom))).toEqualTypeOf<
  HttpApp.Default<"broken" | "banned" | Errors.RateLimited, "database">
>()

const router = HttpRouter.get(HttpRouter.empty, "/", app)
expectTypeOf(router.pipe(HttpRouter.use(HttpServerPolicy.middleware(policy)))).toEqualTypeOf<typeof router>()
const wrapped = router.pipe(HttpServerPolicy.middleware(policy))
expectTypeOf<Effect.Effect.Error<typeof wrapped>>().toEqualTypeOf<
  "broken" | Errors.RateLimited | HttpServerError.RouteNotFound
>()

expectTypeOf(HttpApiBuilder.middleware(HttpServerPolicy.middleware(policy))).toEqualTypeOf<Layer.Layer<never>>()
expectTypeOf(HttpLayerRouter.middleware(HttpServerPolicy.middleware(policy), { global: true })).toEqualTypeOf<
  Layer.Layer<never, never, HttpLayerRouter.HttpRouter>
>()
expectTypeOf(HttpLayerRouter.middleware(HttpServerPolicy.middleware(policy)).layer).not.toBeString()
