/**
 * Plays a list of steps, one for each call, and records the calls. Both fakes are made of it.
 */
import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import type * as Exit from "effect/Exit"
import { contextOf, type Level, millisLeft } from "../kernel/context.js"
import { afterwards } from "../kernel/chain.js"
import { checkOf } from "../kernel/options.js"
import { isInterruption } from "../kernel/verdict.js"
import { timeOf } from "../kernel/time.js"

/** One call that a fake received. Times are those of the `Clock`, which starts at 0 in a test or a simulation. */
export interface Received<Input> {
  readonly input: Input
  readonly atMillis: number
  /** `undefined` while it is pending. */
  readonly endedAtMillis: number | undefined
  readonly outcome: "pending" | "succeeded" | "failed" | "died" | "interrupted"
  /** The time that was left until its deadline, or `Infinity`. */
  readonly remainingMillis: number
  readonly priority: Level
}

export interface Recording<Input> {
  /** The calls so far, in order of arrival. Only the first 100,000 are kept. */
  readonly calls: Effect.Effect<ReadonlyArray<Received<Input>>>
  /** How many calls there have been. */
  readonly count: Effect.Effect<number>
}

export interface Script<Input, A, E, R> extends Recording<Input> {
  readonly play: (input: Input) => Effect.Effect<A, E, R>
}

const MAX_RECORDS = 100_000

const outcomeOf = (exit: Exit.Exit<unknown, unknown>): Received<unknown>["outcome"] =>
  exit._tag === "Success"
    ? "succeeded"
    : isInterruption(exit)
      ? "interrupted"
      : Cause.isDie(exit.cause)
        ? "died"
        : "failed"

/** The last step repeats. */
export const scriptOf = <Input, A, E, R>(
  owner: string,
  steps: ReadonlyArray<(input: Input) => Effect.Effect<A, E, R>>
): Script<Input, A, E, R> => {
  if (steps.length === 0) checkOf(owner).refuse("steps", steps, "a list of at least one step")
  const records: Array<Received<Input>> = []
  let count = 0
  const play = (input: Input) =>
    Effect.uninterruptibleMask((restore) =>
      Effect.withFiberRuntime<A, E, R>((fiber) => {
        const index = count++
        const step = steps[Math.min(index, steps.length - 1)]!
        const played = restore(Effect.suspend(() => step(input)))
        if (index >= MAX_RECORDS) return played
        const time = timeOf(fiber)
        const { deadline, priority } = contextOf(fiber)
        const atMillis = time.wallMillis()
        const remainingMillis = millisLeft(deadline, time.now())
        const record = { input, atMillis, remainingMillis, priority }
        records.push({ ...record, endedAtMillis: undefined, outcome: "pending" })
        return afterwards(played, (exit) => {
          records[index] = { ...record, endedAtMillis: time.wallMillis(), outcome: outcomeOf(exit) }
        })
      })
    )
  return { play, calls: Effect.sync(() => [...records]), count: Effect.sync(() => count) }
}
