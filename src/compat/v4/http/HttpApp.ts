import type * as Effect from "effect/Effect"
import * as HttpEffect from "effect/http/HttpEffect"
import type { HttpServerRequest } from "effect/http/HttpServerRequest"
import type { HttpServerResponse } from "effect/http/HttpServerResponse"

export type Default<E = never, R = never> = Effect.Effect<HttpServerResponse, E, R | HttpServerRequest>

/** It is called only while a request is served. */
export const appendPreResponseHandler = HttpEffect.appendPreResponseHandler as (
  handler: HttpEffect.PreResponseHandler
) => Effect.Effect<void>
