/**
 * Declaring errors of our own in an `HttpApi`.
 */
import * as HttpApiSchema from "@effect/platform/HttpApiSchema"
import * as Schema from "effect/Schema"

export interface Declaration<A, I> {
  readonly identifier: string
  readonly status: number
  readonly description: string
  readonly contentType: string
  readonly body: Schema.Schema<I>
  readonly is: (value: unknown) => value is A
  readonly decode: (body: I) => A
  readonly encode: (error: A) => I
}

export const declareError = <A, I>(error: Declaration<A, I>): Schema.Schema<A, I> => {
  const { body, contentType, decode, description, encode, identifier, is, status } = error
  return Schema.transform(body.annotations({ identifier }), Schema.declare(is), { decode, encode })
    .annotations(HttpApiSchema.annotations({ status, description }))
    .pipe(HttpApiSchema.withEncoding({ kind: "Json", contentType }))
}

/** Several errors, as an API takes them. */
export type Errors<A, I> = Schema.Schema<A, I>

export const errorsOf = <A, I>(...errors: Array<Schema.Schema.Any>): Errors<A, I> =>
  Schema.Union(...errors) as Errors<A, I>
