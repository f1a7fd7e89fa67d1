/**
 * Effect's combinators for the path of every call: regions, callbacks, and what follows an exit.
 *
 * Effect 3 writes a function literal into a property in its regions and callbacks, and V8 puts such a function in its
 * old generation. From there it keeps the whole call in memory until a full collection, which can double a busy server's
 * CPU time. These build the same instructions without that.
 */
import type * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as FiberId from "effect/FiberId"
import * as RuntimeFlags from "effect/RuntimeFlags"
import * as RuntimeFlagsPatch from "effect/RuntimeFlagsPatch"
import { assume } from "./assume.js"
import { Continuation, joined, type Next } from "./joinSteps.js"

interface Instruction {
  effect_instruction_i0: unknown
  effect_instruction_i1: unknown
  effect_instruction_i2: unknown
  /** Effect leaves it unused. */
  trace: Next
}

type Region = <A, E, R>(effect: Effect.Effect<A, E, R>) => Effect.Effect<A, E, R>
export type Masked<A = unknown, E = unknown, R = unknown> = (restore: Region) => Effect.Effect<A, E, R>

const Instruction = Effect.interruptible(Effect.void).constructor as new (op: string) => Instruction
const ENABLE = RuntimeFlagsPatch.enable(RuntimeFlags.Interruption)
const DISABLE = RuntimeFlagsPatch.disable(RuntimeFlags.Interruption)

const instruction = (
  op: "UpdateRuntimeFlags" | "Async" | "OnSuccessAndFailure",
  first: unknown,
  second: unknown
): never => {
  const made = new Instruction(op)
  made.effect_instruction_i0 = first
  made.effect_instruction_i1 = second
  return made as never
}

export const interruptible: Region = (effect) => instruction("UpdateRuntimeFlags", ENABLE, () => effect)

export const uninterruptible: Region = (effect) => instruction("UpdateRuntimeFlags", DISABLE, () => effect)

// A fiber calls this as a method of its instruction.
function enterMask(this: Instruction, before: RuntimeFlags.RuntimeFlags): unknown {
  return (this.effect_instruction_i2 as Masked)(RuntimeFlags.interruption(before) ? interruptible : uninterruptible)
}

export const uninterruptibleMask = <A, E, R>(f: Masked<A, E, R>): Effect.Effect<A, E, R> => {
  const made: Instruction = instruction("UpdateRuntimeFlags", DISABLE, enterMask)
  made.effect_instruction_i2 = f
  return made as never
}

/** What an effect was made of, if `uninterruptibleMask` made it. */
export const maskedOf = (effect: unknown): Masked | undefined =>
  effect instanceof Instruction && effect.effect_instruction_i1 === enterMask
    ? (effect.effect_instruction_i2 as Masked)
    : undefined

/** Waits until `register` calls back. An interruption runs no clean-up: `Effect.onInterrupt` adds one. */
export const callback = <A, E = never>(
  register: (resume: (result: Effect.Effect<A, E>) => void) => void
): Effect.Effect<A, E> => instruction("Async", register, FiberId.none)

/** Like `callback`, but on Effect 4 too the fiber goes on from the scheduler, and not on the stack of its waker. */
export const scheduledCallback: typeof callback = callback

// A fiber calls these as methods of their instruction, which saves each `withExit` two closures.
function onSuccess(this: Instruction, value: unknown): unknown {
  return this.trace(Exit.succeed(value))
}
function onFailure(this: Instruction, cause: Cause.Cause<unknown>): unknown {
  return this.trace(Exit.failCause(cause))
}

const continued = (effect: unknown, next: Next): never => {
  const made: Instruction = instruction("OnSuccessAndFailure", effect, onFailure)
  made.effect_instruction_i2 = onSuccess
  made.trace = next
  return made as never
}

/**
 * Continues with the effect's exit. Outside uninterruptible code, such as a cooperative stage, an interruption skips `f`.
 * Each stage adds one around the last, so those that touch become one instruction.
 */
export const withExit = <A, E, R, B, E2, R2>(
  effect: Effect.Effect<A, E, R>,
  f: (exit: Exit.Exit<A, E>) => Effect.Effect<B, E2, R2>
): Effect.Effect<B, E2, R | R2> =>
  effect instanceof Instruction && effect.effect_instruction_i2 === onSuccess
    ? continued(effect.effect_instruction_i0, joined(effect.trace, f as Next, continued))
    : continued(effect, f as Next)

/** What an effect was made of, if `withExit` made it. */
export const continuationOf = (effect: unknown): Continuation | undefined =>
  effect instanceof Instruction && effect.effect_instruction_i2 === onSuccess
    ? new Continuation(effect.effect_instruction_i0 as never, effect.trace as never)
    : undefined

export const checkRegions = (): void =>
  assume("a fiber runs the instructions that this package makes for each call", () => {
    const isOpen = Effect.withFiberRuntime<boolean>((_, { runtimeFlags }) =>
      callback((resume) => resume(Exit.succeed(RuntimeFlags.interruption(runtimeFlags))))
    )
    const seen = uninterruptibleMask((restore) =>
      Effect.zip(
        isOpen,
        Effect.zip(
          restore(isOpen),
          uninterruptibleMask((inner) => inner(isOpen))
        )
      )
    )
    const failed = withExit(Exit.fail(0), (exit) => (exit._tag === "Failure" ? seen : Effect.never))
    return String(Effect.runSync(withExit(failed, (exit) => exit))) === "false,true,false"
  })
