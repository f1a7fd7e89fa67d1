/** Effect 4's `Result` has other fields, and is no effect. No public signature holds an `Either`. */
import * as Effect from "effect/Effect"
import * as Effectable from "effect/Effectable"

class Left<A, E> extends Effectable.Class<A, E> {
  readonly _tag = "Left"
  constructor(readonly left: E) {
    super()
  }
  asEffect(): Effect.Effect<A, E> {
    return Effect.fail(this.left)
  }
}

class Right<A, E> extends Effectable.Class<A, E> {
  readonly _tag = "Right"
  constructor(readonly right: A) {
    super()
  }
  asEffect(): Effect.Effect<A, E> {
    return Effect.succeed(this.right)
  }
}

export type Either<A, E = never> = Left<A, E> | Right<A, E>

export const left = <E>(error: E): Either<never, E> => new Left(error)
export const right = <A>(value: A): Either<A> => new Right(value)
export const isLeft = <A, E>(either: Either<A, E>): either is Left<A, E> => either._tag === "Left"
export const isRight = <A, E>(either: Either<A, E>): either is Right<A, E> => either._tag === "Right"

export const match = <A, E, B, C>(either: Either<A, E>, on: { onLeft(error: E): B; onRight(value: A): C }): B | C =>
  isLeft(either) ? on.onLeft(either.left) : on.onRight(either.right)

export const map = <A, E, B>(either: Either<A, E>, f: (value: A) => B): Either<B, E> =>
  isLeft(either) ? left(either.left) : right(f(either.right))

export const mapLeft = <A, E, F>(either: Either<A, E>, f: (error: E) => F): Either<A, F> =>
  isLeft(either) ? left(f(either.left)) : right(either.right)

export const getOrElse = <A, E, B>(either: Either<A, E>, f: (error: E) => B): A | B =>
  isLeft(either) ? f(either.left) : either.right

export const getEquivalence =
  <A, E>(same: { left(a: E, b: E): boolean; right(a: A, b: A): boolean }) =>
  (a: Either<A, E>, b: Either<A, E>): boolean =>
    isLeft(a) ? isLeft(b) && same.left(a.left, b.left) : isRight(b) && same.right(a.right, b.right)

export const all = <A, E>(eithers: ReadonlyArray<Either<A, E>>): Either<Array<A>, E> => {
  const failed = eithers.find(isLeft)
  return failed ? left(failed.left) : right(eithers.filter(isRight).map((each) => each.right))
}
