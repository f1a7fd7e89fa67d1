import * as HttpApiSchema from "effect/http-api/HttpApiSchema"
import * as Schema from "effect/Schema"
import * as SchemaTransformation from "effect/SchemaTransformation"

export interface Declaration<A, I> {
  readonly identifier: string
  readonly status: number
  readonly description: string
  readonly contentType: string
  readonly body: Schema.Codec<I>
  readonly is: (value: unknown) => value is A
  readonly decode: (body: I) => A
  readonly encode: (error: A) => I
}

export const declareError = <A, I>(error: Declaration<A, I>): Schema.Codec<A, I> => {
  const { body, contentType, decode, description, encode, identifier, is, status } = error
  return body
    .annotate({ identifier })
    .pipe(
      Schema.decodeTo(Schema.declare(is, { description }), SchemaTransformation.transform({ decode, encode })),
      HttpApiSchema.status(status),
      HttpApiSchema.asJson({ contentType })
    )
}

export type Errors<A, I> = ReadonlyArray<Schema.Codec<A, I>>

export const errorsOf = <A, I>(...errors: Array<Schema.Top>): Errors<A, I> => errors as unknown as Errors<A, I>
