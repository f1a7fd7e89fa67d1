/**
 * The policies of a running app. It builds those that the code asks for, and changes them all together or not at all.
 */
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as ExecutionStrategy from "effect/ExecutionStrategy"
import * as Exit from "effect/Exit"
import * as Scope from "effect/Scope"
import type * as Stream from "effect/Stream"
import { forkBackground } from "../kernel/background.js"
import type { Event } from "../kernel/events.js"
import type { Classify } from "../kernel/verdict.js"
import { type Policy, stage } from "../kernel/policy.js"
import { prepareChange } from "../kernel/reconfigure.js"
import { makeReporter } from "../kernel/reporter.js"
import { UnusableStore } from "../store/operation.js"
import type { Service } from "../store/service.js"
import type { ConfigFile } from "./configFile.js"
import { openStore, type StoreSpec } from "./fileStore.js"
import { type LivePolicy, makeLivePolicy, type PolicyError } from "./livePolicy.js"
import { invalid, type InvalidConfig, quote } from "./problems.js"
import { nearMiss } from "../lib/nearest.js"
import { type Format, type PhaseLimits, phaseLimitsOf, type PolicySpec } from "./format.js"

export interface PolicyOptions {
  /** As for `Policy.make`. Default: none. */
  readonly classify?: Classify | undefined
}

export interface Policies {
  /** One service's policy. Every use of a name shares its state. From then on, a reload must keep that service. */
  readonly policy: (name: string, options?: PolicyOptions) => Effect.Effect<Policy<PolicyError>, InvalidConfig>
  /** The services of the configuration in force, sorted. */
  readonly names: Effect.Effect<ReadonlyArray<string>>
  /** A `Reloaded` event for each later version, applied or rejected. */
  readonly events: Stream.Stream<Event>
  /** @internal Makes a reconfigurable client, which follows a service's phase timeouts until the scope closes. */
  readonly withPhaseLimits: <A extends object, R>(
    name: string,
    make: (limits: PhaseLimits) => Effect.Effect<A, never, R>
  ) => Effect.Effect<A, InvalidConfig, R | Scope.Scope>
}

export const Policies: Context.Tag<Policies, Policies> = Context.GenericTag("effect-resilience/Policies")

export interface Registry {
  readonly policies: Policies
  /** Takes a later version, or why it could not be read. A bad one is logged, and changes nothing. */
  readonly reload: (version: Effect.Effect<ConfigFile, InvalidConfig>) => Effect.Effect<void>
}

interface OpenStore {
  readonly written: string
  readonly service: Service | undefined
  readonly close: Effect.Effect<void>
}

const writtenStore = (spec: StoreSpec | undefined): string =>
  JSON.stringify(typeof spec === "object" ? [spec.url, spec.url_variable, spec.prefix] : (spec ?? null))

/** How long a store that the file no longer names stays open, for the calls that hold leases in it. */
const OLD_STORE_MILLIS = 60_000

export const makeRegistry = (
  first: ConfigFile,
  source: string,
  label: string,
  format: Format
): Effect.Effect<Registry, InvalidConfig, Scope.Scope> =>
  Effect.gen(function* () {
    let { services } = first
    const scope = yield* Effect.scope
    const stores = yield* Scope.fork(scope, ExecutionStrategy.sequential)
    const inUse = new Map<string, LivePolicy>()
    yield* Effect.addFinalizer(() => Effect.sync(() => inUse.forEach((live) => live.close())))
    const clients = new Map<object, string>()
    const exclusive = (yield* Effect.makeSemaphore(1)).withPermits(1)
    // Stages are built with what the Layer had in reach, whoever asks for them first.
    const context = yield* Effect.context<never>()
    const atRoot = Effect.mapInputContext<never, never>(() => context)
    const reporter = yield* makeReporter("config", {
      Reloaded: {
        counter: { name: "reloads_total", description: "Configuration reloads" },
        label: { name: "result", values: ["applied", "rejected"] }
      }
    })
    reporter.adopt(label, true)
    reporter.startAtZero(label)

    const badStore = (message: string) => invalid(source, [{ path: "store", message }])
    const orBadStore = Effect.catchAllDefect((defect) =>
      defect instanceof UnusableStore ? Effect.fail(badStore(defect.message)) : Effect.die(defect)
    )

    /** The memory store is never closed, so that its limits keep their state through a version without it. */
    let memory: OpenStore | undefined
    const open = (spec: StoreSpec | undefined): Effect.Effect<OpenStore, InvalidConfig> =>
      Effect.gen(function* () {
        if (spec === "memory" && memory !== undefined) return memory
        const own = yield* Scope.fork(stores, ExecutionStrategy.sequential)
        const close = Scope.close(own, Exit.void)
        const opening = spec === undefined ? Effect.succeed(undefined) : Scope.extend(openStore(spec), own)
        const service = yield* Effect.onError(orBadStore(Effect.mapError(opening, badStore)), () => close)
        const opened = { written: writtenStore(spec), service, close }
        return spec === "memory" ? (memory = { ...opened, close: Effect.void }) : opened
      })
    let store = yield* open(first.store)

    const specOf = (name: string): Effect.Effect<PolicySpec, InvalidConfig> => {
      const spec = services.get(name)
      if (spec !== undefined) return Effect.succeed(spec)
      const best = nearMiss(name, services.keys())
      const message = `lacks ${quote(name)}, which the code uses${best === undefined ? "" : `; the nearest is ${best}`}`
      return invalid(source, [{ path: "services", message, nearest: best }])
    }

    const logForce = (name: string, before: PolicySpec["force"] = false): void => {
      const { force = false } = services.get(name)!
      if (force === before) return
      if (force === false) reporter.log("info", `${name} is no longer forced`)
      else reporter.log("warning", `${name} has force: ${force}`)
    }

    const liveOf = (name: string) =>
      Effect.gen(function* () {
        const live =
          inUse.get(name) ??
          (yield* orBadStore(atRoot(makeLivePolicy(name, yield* specOf(name), store.service, format))))
        if (!inUse.has(name)) logForce(name)
        inUse.set(name, live)
        return live
      })

    const change = ({ services: next, store: spec }: ConfigFile) =>
      Effect.gen(function* () {
        const dropped = [...inUse.keys()].filter((name) => !next.has(name))
        if (dropped.length > 0) {
          const lack = (name: string) => ({ path: "services", message: `lacks ${quote(name)}, which the code uses` })
          return yield* invalid(source, dropped.map(lack))
        }
        const old = store
        const used = writtenStore(spec) === old.written ? old : yield* open(spec)
        const changes = yield* Effect.onError(
          orBadStore(Effect.forEach(inUse, ([name, live]) => atRoot(live.prepare(next.get(name)!, used.service)))),
          () => (used === old ? Effect.void : used.close)
        )
        for (const [client, name] of clients) changes.push(prepareChange(client, phaseLimitsOf(next.get(name)!))!)
        const previous = services
        services = next
        store = used
        for (const apply of changes) apply()
        for (const name of inUse.keys()) logForce(name, previous.get(name)!.force)
        if (used !== old) yield* Scope.extend(forkBackground(Effect.delay(old.close, OLD_STORE_MILLIS)), scope)
      })

    const policies: Policies = {
      policy: (name, { classify } = {}) =>
        Effect.map(exclusive(liveOf(name)), (live) => (classify === undefined ? live.policy : live.judgedBy(classify))),
      names: Effect.sync(() => [...services.keys()]),
      events: stage({ name: "config", reporter, run: (next, call) => next(call) }).events,
      withPhaseLimits: (name, make) =>
        exclusive(
          Effect.gen(function* () {
            yield* liveOf(name)
            const client = yield* make(phaseLimitsOf(yield* specOf(name)))
            yield* Effect.acquireRelease(
              Effect.sync(() => clients.set(client, name)),
              () => Effect.sync(() => clients.delete(client))
            )
            return client
          })
        )
    }

    const reload: Registry["reload"] = (version) =>
      Effect.match(
        Effect.flatMap(version, (next) => exclusive(change(next))),
        {
          onSuccess: () => {
            reporter.log("info", `reloaded ${source}`)
            reporter.announce({ _tag: "Reloaded", result: "applied" })
          },
          onFailure: ({ message }) => {
            reporter.log("warning", `kept the last good configuration, since the new one is bad:\n${message}`)
            reporter.announce({ _tag: "Reloaded", result: "rejected" })
          }
        }
      )

    return { policies, reload }
  })
