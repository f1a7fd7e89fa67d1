/**
 * Effect keeps a fiber's observers in an array. Once a program has had a few hundred long-lived fibers, V8 allocates
 * those arrays in the old generation, where each keeps what its observers refer to until a full collection. With whole
 * calls kept that way, a call takes up to twice as long.
 */

/** `fiber.addObserver`, but what the fiber holds lets go of `observer` once it has been called. */
export const onExit = <Exit, Result>(
  fiber: { addObserver(observer: (exit: Exit) => void): Result },
  observer: (exit: Exit) => void
): Result => {
  let pending: typeof observer | undefined = observer
  return fiber.addObserver((exit) => {
    const taken = pending!
    pending = undefined
    taken(exit)
  })
}
