/**
 * A policy's Layer that is provided for each call starts afresh each time, and so never limits anything. Nothing fails
 * when that happens, so a warning is the only sign.
 */
import * as Effect from "effect/Effect"
import { timeOf } from "./time.js"

/** Builds are counted for each clock, so tests on `TestClock` stay quiet. Few test files build this many on real time. */
const TOO_MANY_BUILDS = 100

const buildsByClock = new WeakMap<object, Map<string, number>>()

/** Run it in each build of the named policy's Layer. It logs one warning. */
export const noteBuild = (name: string): Effect.Effect<void> =>
  Effect.withFiberRuntime<void>((fiber) => {
    const { clock } = timeOf(fiber)
    const builds = buildsByClock.get(clock) ?? new Map<string, number>()
    const count = (builds.get(name) ?? 0) + 1
    buildsByClock.set(clock, builds.set(name, count))
    if (count !== TOO_MANY_BUILDS) return Effect.void
    return Effect.logWarning(
      `${name}: its Layer has been built ${count} times, and each build forgets every limit, breaker and budget. ` +
        "Provide it once, at the root of the program or in a ManagedRuntime."
    )
  })
