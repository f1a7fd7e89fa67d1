/**
 * A user's predicate must answer at once. A promise or an Effect is truthy, and would count as "yes" every time.
 */
import * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import { checkOf } from "./options.js"

export const isPending = (result: unknown): boolean =>
  Predicate.isObject(result) && (Effect.isEffect(result) || Predicate.isPromiseLike(result))

export const checkAnswer = <A>(owner: string, option: string, answer: A): A =>
  isPending(answer) ? checkOf(owner).refuse(`the result of ${option}`, answer, "true or false") : answer
