/**
 * Events as a stream. Each reader has a backlog of its own. Effect's `Queue` would add 8 kB to a bundle, and can drop
 * its oldest element only inside a fiber.
 */
import * as Effect from "effect/Effect"
import type * as Stream from "effect/Stream"
import { scheduledCallback } from "../compat/regions.js"
import { fromPull, type Pull } from "../compat/stream.js"
import type { Event, Listener } from "./events.js"

const MOST_BEHIND = 1024

/** `subscribe` returns a function that unsubscribes. */
export const eventStream = (subscribe: (listener: Listener) => () => void): Stream.Stream<Event> =>
  fromPull(
    Effect.suspend(() => {
      const backlog: Array<Event> = []
      let wake: ((woken: Effect.Effect<void>) => void) | undefined
      const listener: Listener = (event) => {
        if (backlog.push(event) > MOST_BEHIND) backlog.shift()
        const resume = wake
        wake = undefined
        resume?.(Effect.void)
      }
      // A listener runs in the middle of a change of state, so the reader must not go on from its stack.
      const arrival = scheduledCallback<void>((resume) => {
        if (backlog.length > 0) resume(Effect.void)
        else wake = resume
      })
      const pull = Effect.map(arrival, () => backlog.splice(0)) as unknown as Pull<Event, never, never>
      const listening = Effect.acquireRelease(
        Effect.sync(() => subscribe(listener)),
        (stop) => Effect.sync(stop)
      )
      return Effect.as(listening, pull)
    })
  )
