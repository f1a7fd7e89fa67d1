/** Effect 4's `Result` has other fields. No public signature holds an `Either`. */
export type Either<A, E = never> = Left<E> | Right<A>
type Left<E> = { readonly _tag: "Left"; readonly left: E }
type Right<A> = { readonly _tag: "Right"; readonly right: A }

export const left = <E>(error: E): Either<never, E> => ({ _tag: "Left", left: error })
export const right = <A>(value: A): Either<A> => ({ _tag: "Right", right: value })
export const isLeft = <A, E>(either: Either<A, E>): either is Left<E> => either._tag === "Left"
export const isRight = <A, E>(either: Either<A, E>): either is Right<A> => either._tag === "Right"

export const match = <A, E, B, C>(either: Either<A, E>, on: { onLeft(error: E): B; onRight(value: A): C }): B | C =>
  isLeft(either) ? on.onLeft(either.left) : on.onRight(either.right)

export const map = <A, E, B>(either: Either<A, E>, f: (value: A) => B): Either<B, E> =>
  isLeft(either) ? either : right(f(either.right))

export const mapLeft = <A, E, F>(either: Either<A, E>, f: (error: E) => F): Either<A, F> =>
  isLeft(either) ? left(f(either.left)) : either

export const getOrElse = <A, E, B>(either: Either<A, E>, f: (error: E) => B): A | B =>
  isLeft(either) ? f(either.left) : either.right
