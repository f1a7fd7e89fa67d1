/**
 * Reads a value of any `Shape`, and reports all of its faults at once.
 */
import * as Either from "effect/Either"
import type { Place } from "./document.js"
import { type Problem, withAdvice } from "./problems.js"
import { type Fault, Misfit, type Shape } from "./shape.js"

/** A search for the nearest key is slow, and nobody reads this far. */
const MOST_SUGGESTIONS = 1000

const problemOf = ({ unknown, ...problem }: Fault, index: number): Problem =>
  unknown === undefined || index >= MOST_SUGGESTIONS ? problem : withAdvice(problem, unknown)

export const decode = <A>(schema: Shape<A>, place: Place): Either.Either<A, ReadonlyArray<Problem>> => {
  const result = schema.read(place)
  return result instanceof Misfit ? Either.left(result.faults.map(problemOf)) : Either.right(result)
}

export const problemsIn = <A>(schema: Shape<A>, place: Place): ReadonlyArray<Problem> =>
  Either.match(decode(schema, place), { onLeft: (problems) => problems, onRight: () => [] })
