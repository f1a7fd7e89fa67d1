import { ConfigProvider } from "effect/ConfigProvider"
import * as Effect from "effect/Effect"

const nodeAt = (keys: ReadonlyArray<string>) => Effect.flatMap(ConfigProvider, (provider) => provider.load(keys))

export const textAt = (keys: ReadonlyArray<string>): Effect.Effect<string, unknown> =>
  Effect.map(nodeAt(keys), (node) => node?.value ?? "")

export const keysAt = (keys: ReadonlyArray<string>): Effect.Effect<Iterable<string>, unknown> =>
  Effect.map(nodeAt(keys), (node) => {
    if (node?._tag === "Array") return Array.from({ length: node.length }, (_, index) => String(index))
    return node?._tag === "Record" ? node.keys : []
  })
