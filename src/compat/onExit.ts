/**
 * Effect keeps a fiber's observers and a scheduler's tasks in arrays. Once a program has had a few hundred long-lived
 * fibers, V8 allocates those arrays in the old generation, where each keeps what these refer to until a full collection.
 * With whole calls kept that way, a call takes up to twice as long.
 */

/** A function that lets go of `f` once it has been called. */
export const once = <A = void>(f: (value: A) => void): ((value: A) => void) => {
  let pending: typeof f | undefined = f
  return (value) => {
    const taken = pending!
    pending = undefined
    taken(value)
  }
}

export const onExit = <Exit, Result>(
  fiber: { addObserver(observer: (exit: Exit) => void): Result },
  observer: (exit: Exit) => void
): Result => fiber.addObserver(once(observer))
