/** Effect 4's own put nothing in the old generation. */
export { callback, interruptible, uninterruptible, uninterruptibleMask } from "effect/Effect"

export const checkRegions = (): void => {}
