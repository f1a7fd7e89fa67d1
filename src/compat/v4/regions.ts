/** Effect 4's own put nothing in the old generation. */
export { callback, interruptible, uninterruptible, uninterruptibleMask } from "effect/Effect"
export { async as scheduledCallback } from "./effect/Effect.js"

export const checkRegions = (): void => {}
