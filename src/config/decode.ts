/**
 * Reads a document of any `Shape`, and reports all of its faults at once.
 */
import * as Either from "effect/Either"
import { type Fault, Misfit, type Shape } from "./shape.js"
import { parseDocument, type Place, placeOf } from "./document.js"
import { invalid, type InvalidConfig, nearMiss, type Problem } from "./problems.js"

export const decode = <A>(schema: Shape<A>, place: Place): Either.Either<A, ReadonlyArray<Problem>> => {
  const result = schema.read(place)
  return result instanceof Misfit ? Either.left(result.faults.map(withNearest)) : Either.right(result)
}

export const problemsIn = <A>(schema: Shape<A>, place: Place): ReadonlyArray<Problem> =>
  Either.match(decode(schema, place), { onLeft: (problems) => problems, onRight: () => [] })

/**
 * Decodes text, or a value that is parsed already. `source` names it in messages. `furtherProblems` is for what a
 * schema cannot say. It is asked even if the schema fails, so that all is reported at once, and must expect any value.
 */
export const decodeDocument = <A>(
  schema: Shape<A>,
  input: unknown,
  source: string,
  furtherProblems: (root: Place) => ReadonlyArray<Problem> = () => []
): Either.Either<A, InvalidConfig> => {
  const document =
    typeof input === "string" ? parseDocument(input) : Either.right({ root: placeOf(input), problems: [] })
  if (Either.isLeft(document)) return Either.left(invalid(source, document.left))
  const { problems, root } = document.right
  const decoded = decode(schema, root)
  const all = [...problems, ...(Either.isLeft(decoded) ? decoded.left : []), ...furtherProblems(root)]
  return Either.isRight(decoded) && all.length === 0 ? Either.right(decoded.right) : Either.left(invalid(source, all))
}

/** A search for the nearest key is slow, and nobody reads this far. */
const MOST_SUGGESTIONS = 1000

const withNearest = ({ unknown, ...problem }: Fault, index: number): Problem => {
  if (unknown === undefined || index >= MOST_SUGGESTIONS) return problem
  const { among, key, ownPrefix } = unknown
  const keys = Object.keys(among)
  const best = nearMiss(key, keys, (each) => among[each]!.otherNames)
  const own = ownPrefix === undefined ? "" : ` (a key of your own starts with ${ownPrefix})`
  if (best === undefined)
    return { ...problem, message: `${problem.message}; the valid ones are ${keys.join(", ")}${own}` }
  return { ...problem, message: `${problem.message}; the nearest valid one is ${best}${own}`, nearest: best }
}
