import type * as Four from "effect/Schedule"

export * from "effect/Schedule"

/** One that cannot fail, as in Effect 3. */
export type Schedule<Out, In = unknown, R = never> = Four.Schedule<Out, In, never, R>
