import * as Four from "effect/Schema"

export * from "effect/Schema"

export const Literal = <const Members extends ReadonlyArray<string | number>>(
  ...members: Members
): Four.Literals<Members> => Four.Literals(members)

export const Defect: Four.Defect = Four.Defect()

export type Schema<A, I = A> = Four.Codec<A, I>

export const Union = <const Members extends ReadonlyArray<Four.Top>>(...members: Members): Four.Union<Members> =>
  Four.Union(members)
