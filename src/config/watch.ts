/**
 * Follows a file by reading its path again and again. Change notifications are tied to an inode, and so go quiet after
 * an atomic rename, a swap of Kubernetes's `..data` link, or on a network mount. A path has none of these faults.
 */
import * as Effect from "effect/Effect"
import * as Either from "effect/Either"
import * as Stream from "effect/Stream"
import { readText } from "./document.js"
import type { InvalidConfig } from "./problems.js"

export type Reading = Either.Either<string, InvalidConfig>

/** The file system is not on Effect's `Clock`, and a watcher must not keep the process alive. */
const pause = (millis: number): Effect.Effect<void> =>
  Effect.async((resume) => {
    const timer = setTimeout(() => resume(Effect.void), millis).unref()
    return Effect.sync(() => clearTimeout(timer))
  })

const isSame = Either.getEquivalence<string, InvalidConfig>({
  right: (a, b) => a === b,
  left: (a, b) => a.message === b.message
})

/** The file now, and then each change that two reads in a row agree on, since half of a file can be valid too. */
export const readings = (file: string, everyMillis: number): Stream.Stream<Reading> =>
  Stream.suspend(() => {
    const read = Effect.either(readText(file))
    let last: Reading | undefined
    const next = Effect.gen(function* () {
      let seen = last
      if (last === undefined) return (last = yield* read)
      while (true) {
        yield* pause(everyMillis)
        const reading = yield* read
        if (!isSame(reading, last) && isSame(reading, seen!)) return (last = reading)
        seen = reading
      }
    })
    return Stream.repeatEffect(next)
  })
