/**
 * Each stage follows the exit of the one inside it. `withExit` joins such steps, so that they are one instruction.
 */
import * as Effect from "effect/Effect"
import type * as Exit from "effect/Exit"

type AnyExit = Exit.Exit<unknown, unknown>

export type Next = (exit: AnyExit) => unknown

/**
 * `first` and then `second`. A success goes from one to the other without a step of the fiber. `continued` makes the
 * instruction that gives an effect's exit to a step.
 */
export const joined =
  (first: Next, second: Next, continued: (effect: unknown, next: Next) => unknown): Next =>
  (exit) => {
    if (exit._tag === "Failure") return continued(continued(exit, first), second)
    let result
    try {
      result = first(exit) as AnyExit
    } catch (defect) {
      return continued(Effect.die(defect), second)
    }
    return result._tag === "Success" ? second(result) : continued(result, second)
  }

/** An effect, and what follows its exit. */
export class Continuation {
  constructor(
    readonly first: Effect.Effect<unknown, unknown, unknown>,
    readonly next: (exit: AnyExit) => Effect.Effect<unknown, unknown, unknown>
  ) {}
}
