/**
 * An RPC response has no headers, and a handler's error must keep the type that its contract gives it. But a failure
 * crosses the wire as a whole `Cause`, so the server's advice travels as a second failure behind the first. Whatever
 * catches errors sees only the first, and `RpcClientPolicy` takes the note off.
 */
import * as Cause from "effect/Cause"
import * as Schema from "effect/Schema"
import { splitLastError } from "../compat/rpc.js"

export const Note = Schema.TaggedStruct("effect-resilience/Note", {
  kind: Schema.Literal("refused", "cut", "failed"),
  gaveUp: Schema.Boolean
})
export type Note = typeof Note.Type

const isNote = Schema.is(Note)

export const withNote = <E>(cause: Cause.Cause<E>, { gaveUp, kind }: Omit<Note, "_tag">): Cause.Cause<E> =>
  Cause.sequential(cause, Cause.fail({ _tag: "effect-resilience/Note", kind, gaveUp } satisfies Note as never))

export const takeNote = <E>(cause: Cause.Cause<E>): { readonly cause: Cause.Cause<E>; readonly note?: Note } => {
  const [rest, last] = splitLastError(cause) ?? [cause]
  return isNote(last) ? { cause: rest, note: last } : { cause }
}
