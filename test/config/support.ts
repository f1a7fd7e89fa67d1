import { Data, Effect, Either, Layer, Logger, Metric, Queue, Stream } from "effect"
import { Policies } from "effect-resilience/config"
import { mkdtempSync, readFileSync, rmSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { fileURLToPath } from "node:url"
import { decodeServices } from "../../src/config/configFile.js"

export const fixtureFile = fileURLToPath(new URL("services.yaml", import.meta.url))
export const fixture = readFileSync(fixtureFile, "utf8")

export class Down extends Data.TaggedError("Down") {
  readonly transient = true
}

/** A file with one service, `a`. */
export const one = (policy: string): string => `services:\n  a: { ${policy} }\n`

export const servicesOf = (input: unknown) =>
  Object.fromEntries(Either.getOrThrowWith(decodeServices(input, "test"), (error) => error))

export const problemsOf = (input: unknown) =>
  Either.match(decodeServices(input, "test"), { onLeft: ({ problems }) => problems, onRight: () => [] })

/** The series of one metric in one policy, by their other labels. */
export const metricOf = (policy: string, name: string) =>
  Object.fromEntries(
    Metric.unsafeSnapshot().flatMap(({ metricKey, metricState }) => {
      const [owner, ...labels] = metricKey.tags.filter(({ key }) => key !== "unit").map(({ value }) => value)
      const isWanted = metricKey.name === `resilience_${name}` && owner === policy
      return isWanted ? [[labels.join(" "), metricState.count ?? metricState.value]] : []
    })
  )

export const folder = Effect.acquireRelease(
  Effect.sync(() => mkdtempSync(join(tmpdir(), "policies-"))),
  (path) => Effect.sync(() => rmSync(path, { recursive: true }))
)

/** Builds the Layer. `reloaded` waits for the result of the next reload. */
export const start = <E>(layer: Layer.Layer<Policies.Policies, E>) =>
  Effect.gen(function* () {
    const logs: Array<string> = []
    const logger = Logger.make(({ message }) => void logs.push(String(message)))
    const context = yield* Layer.build(Layer.provide(layer, Logger.replace(Logger.defaultLogger, logger)))
    const policies = yield* Effect.provide(Policies.Policies, context)
    const results = yield* Queue.unbounded<string>()
    yield* Effect.forkScoped(
      Stream.runForEach(policies.events, (event) => results.offer(event._tag === "Reloaded" ? event.result : "?"))
    )
    yield* Effect.repeatN(Effect.yieldNow(), 20)
    return { context, policies, logs, reloaded: Queue.take(results) }
  })

/** Policies that follow a stream, which `reload` feeds. */
export const live = (first: Policies.Source, options?: Policies.Options) =>
  Effect.gen(function* () {
    const versions = yield* Queue.unbounded<Policies.Source>()
    yield* versions.offer(first)
    const started = yield* start(Policies.layerStream(Stream.fromQueue(versions), options))
    const reload = (source: Policies.Source) => Effect.zipRight(versions.offer(source), started.reloaded)
    return { ...started, reload }
  })
