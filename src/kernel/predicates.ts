/**
 * A user's predicate must answer at once. A promise or an Effect is truthy, and would count as "yes" every time.
 */
import * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import { checkOf } from "./options.js"

export const checkAnswer = <A>(owner: string, option: string, answer: A): A =>
  Predicate.isPromiseLike(answer) || Effect.isEffect(answer)
    ? checkOf(owner).refuse(`the result of ${option}`, answer, "true or false")
    : answer
