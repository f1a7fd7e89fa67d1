/**
 * The server middleware's answers as errors of an `HttpApi`, so that they are in its OpenAPI document and its derived
 * client decodes them. The module holds no server code, and can be part of a contract that browsers load.
 */
import * as Data from "effect/Data"
import * as Schema from "effect/Schema"
import { declareError, type Errors, errorsOf } from "../compat/httpApiErrors.js"
import { PROBLEM_TYPE, titles } from "../transport/http/titles.js"

/** 429: the caller is over a limit of its own. */
export class TooManyRequests extends Data.TaggedError("TooManyRequests")<{ readonly detail: string }> {
  readonly status = 429
  readonly transient = true
  override get message(): string {
    return this.detail
  }
}

/** 503: the server, or a service that it needs, is not taking the request. */
export class ServiceUnavailable extends Data.TaggedError("ServiceUnavailable")<{ readonly detail: string }> {
  readonly status = 503
  readonly transient = true
  override get message(): string {
    return this.detail
  }
}

/** 504: time ran out. The handler may have started. */
export class GatewayTimeout extends Data.TaggedError("GatewayTimeout")<{ readonly detail: string }> {
  readonly status = 504
  readonly transient = true
  override get message(): string {
    return this.detail
  }
}

export type Refusal = TooManyRequests | ServiceUnavailable | GatewayTimeout

/** Problem details, as the middleware writes them. */
export interface ProblemDetails {
  readonly type: string
  readonly title: string
  readonly status: number
  readonly detail: string
}

const schemaOf = <A extends Refusal>(type: new (fields: { readonly detail: string }) => A) => {
  const { _tag: identifier, status } = new type({ detail: "" })
  const title = titles[status]
  return declareError<A, ProblemDetails>({
    identifier,
    status,
    description: title,
    contentType: PROBLEM_TYPE,
    body: Schema.Struct({
      type: Schema.String,
      title: Schema.String,
      status: Schema.Literal(status),
      detail: Schema.String
    }) as Schema.Schema<ProblemDetails>,
    is: (value): value is A => value instanceof type,
    decode: ({ detail }) => new type({ detail }),
    encode: ({ detail }) => ({ type: "about:blank", title, status, detail })
  })
}

/**
 * Add it to the API, the group or the endpoints that the middleware guards.
 *
 * @example
 * const api = HttpApi.make("shop").add(orders).addError(HttpApiPolicy.Refusal)
 */
export const Refusal: Errors<Refusal, ProblemDetails> = /* @__PURE__ */ errorsOf(
  schemaOf(TooManyRequests),
  schemaOf(ServiceUnavailable),
  schemaOf(GatewayTimeout)
)
