/**
 * Walking the names in a `ConfigProvider`, which has no way to list them all.
 */
import * as Config from "effect/Config"
import * as Effect from "effect/Effect"
import * as HashMap from "effect/HashMap"

const at = <A>(config: Config.Config<A>, keys: ReadonlyArray<string>): Config.Config<A> =>
  keys.reduceRight((inner, key) => Config.nested(inner, key), config)

/** It is empty where there is no value. */
export const textAt = (keys: ReadonlyArray<string>): Effect.Effect<string, unknown> =>
  Config.withDefault(at(Config.string(), keys), "")

export const keysAt = (keys: ReadonlyArray<string>): Effect.Effect<Iterable<string>, unknown> =>
  Effect.map(Config.withDefault(at(Config.hashMap(Config.succeed(0)), keys), HashMap.empty<string, 0>()), HashMap.keys)
