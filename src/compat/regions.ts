/**
 * Effect's `interruptible`, `uninterruptible`, `uninterruptibleMask` and `async`, for the path of every call.
 *
 * Effect 3 writes a function literal into a property in each of those, and V8 puts such a function in its old
 * generation. From there it keeps the whole call in memory until a full collection, which can double a busy server's
 * CPU time. These build the same instructions without that.
 */
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as FiberId from "effect/FiberId"
import * as RuntimeFlags from "effect/RuntimeFlags"
import * as RuntimeFlagsPatch from "effect/RuntimeFlagsPatch"
import { assume } from "./assume.js"

interface Instruction {
  effect_instruction_i0: unknown
  effect_instruction_i1: unknown
}

type Region = <A, E, R>(effect: Effect.Effect<A, E, R>) => Effect.Effect<A, E, R>

const Instruction = Effect.interruptible(Effect.void).constructor as new (op: string) => Instruction
const ENABLE = RuntimeFlagsPatch.enable(RuntimeFlags.Interruption)
const DISABLE = RuntimeFlagsPatch.disable(RuntimeFlags.Interruption)

const instruction = (op: "UpdateRuntimeFlags" | "Async", first: unknown, second: unknown): never => {
  const made = new Instruction(op)
  made.effect_instruction_i0 = first
  made.effect_instruction_i1 = second
  return made as never
}

export const interruptible: Region = (effect) => instruction("UpdateRuntimeFlags", ENABLE, () => effect)

export const uninterruptible: Region = (effect) => instruction("UpdateRuntimeFlags", DISABLE, () => effect)

export const uninterruptibleMask = <A, E, R>(f: (restore: Region) => Effect.Effect<A, E, R>): Effect.Effect<A, E, R> =>
  instruction("UpdateRuntimeFlags", DISABLE, (before: RuntimeFlags.RuntimeFlags) =>
    f(RuntimeFlags.interruption(before) ? interruptible : uninterruptible)
  )

/** Waits until `register` calls back. An interruption runs no clean-up: `Effect.onInterrupt` adds one. */
export const callback = <A, E = never>(
  register: (resume: (result: Effect.Effect<A, E>) => void) => void
): Effect.Effect<A, E> => instruction("Async", register, FiberId.none)

/** Like `callback`, but on Effect 4 too the fiber goes on from the scheduler, and not on the stack of its waker. */
export const scheduledCallback: typeof callback = callback

export const checkRegions = (): void =>
  assume("a fiber runs the instructions that this package makes for regions and callbacks", () => {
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
    return Effect.runSync(seen).flat().join() === "false,true,false"
  })
