import * as Schema from "effect/Schema"

export * from "effect/Schema"

export const Literal = <const Members extends ReadonlyArray<string | number>>(
  ...members: Members
): Schema.Literals<Members> => Schema.Literals(members)

export const Defect: Schema.Defect = Schema.Defect()
