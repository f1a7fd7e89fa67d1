import * as Effect from "effect/Effect"
import * as HttpIncomingMessage from "effect/http/HttpIncomingMessage"
import * as Option from "effect/Option"

export * from "effect/http/HttpIncomingMessage"

export const MaxBodySize = Effect.map(HttpIncomingMessage.MaxBodySize, Option.fromUndefinedOr)
