/**
 * Changing the options of a stage that is in use, and keeping its state.
 */

/**
 * Checks new options, throwing as the constructor would, and returns the function that applies them. The two steps
 * are apart so that a set of stages changes whole or not at all.
 */
export type Prepare<Options> = (options: Options) => () => void

const Reconfigure: unique symbol = Symbol.for("effect-resilience/Reconfigure")

export const reconfigurable = <T extends object, Options>(stage: T, prepare: Prepare<Options>): T =>
  Object.assign(stage, { [Reconfigure]: prepare })

/** `undefined` for a stage without state worth keeping, which is simply built anew. */
export const prepareChange = (stage: object, options: unknown): (() => void) | undefined =>
  (stage as { readonly [Reconfigure]?: Prepare<unknown> })[Reconfigure]?.(options)
