/**
 * While this process is paused, the timers that close old idle sockets do not fire, and a peer's close goes unread. A
 * request sent straight afterwards would be written to a dead socket, and a write could then not be retried.
 */
import * as Effect from "effect/Effect"
import { timeOf } from "../kernel/time.js"

/** A client that has sent nothing for this long may have been paused. */
const QUIET_MILLIS = 100

/** A browser has none. */
const immediately = globalThis.setImmediate as typeof setImmediate | undefined

/** Between two immediates the event loop runs its timers and reads its sockets. */
const loopTurn = Effect.async<void>((resume) => {
  // A test's fake timers must not hold requests back, whether they came before this module was loaded or after.
  for (const set of new Set([immediately!, setImmediate])) set(() => set(() => resume(Effect.void)))
})

export type CatchUp = <A, E, R>(send: () => Effect.Effect<A, E, R>) => Effect.Effect<A, E, R>

/** Makes one client's guard, which lets the event loop turn once before a request that follows a quiet time. */
export const makeCatchUp = (): CatchUp => {
  let sentAt: number | undefined
  return (send) =>
    Effect.withFiberRuntime((fiber) => {
      const time = timeOf(fiber)
      // A simulation has no sockets, and a browser looks after its own.
      if (time.host === undefined || immediately === undefined) return send()
      const start = () => {
        sentAt = time.now()
        return send()
      }
      return sentAt !== undefined && time.now() - sentAt >= QUIET_MILLIS ? Effect.flatMap(loopTurn, start) : start()
    })
}
