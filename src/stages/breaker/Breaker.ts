/**
 * Calls to a dependency that is down cost their callers a timeout each, and keep it from coming back. A breaker opens
 * when calls fail, refuses them for a while, and then lets a few probes decide whether to close again.
 */
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as PubSub from "effect/PubSub"
import * as Stream from "effect/Stream"
import { BreakerOpen, type StoreUnavailable } from "../../Errors.js"
import { breakerOptions, type Options, settingsOf } from "./options.js"
import { BreakerCall } from "./breakerCall.js"
import { makeNextBreak } from "./breaks.js"
import { type BreakerSettings, Circuits, labelOf } from "./circuits.js"
import { makeMember } from "../../store/member.js"
import { fleetKeyOf, sharedRun } from "./sharedRun.js"
import { SharedCircuits } from "./sharedCircuits.js"
import { Signal } from "../../store/pendingAnswer.js"
import { afterwards } from "../../kernel/chain.js"
import { makeDependencyOf } from "../../kernel/dependencies.js"
import type { Store } from "../../store/service.js"
import { withNow } from "../../kernel/time.js"
import type * as Policy from "../../Policy.js"
import { keyAndStoreEvents } from "../../kernel/metrics.js"
import {
  leaseFor,
  memberSettingsOf,
  type OnStoreFailure,
  type StoreOptions,
  storeOptions
} from "../../store/options.js"
import * as Stage from "../../Stage.js"
import { breakerEvents } from "./events.js"
import { problemsOf } from "./health.js"

export type { Options } from "./options.js"

export interface SharedOptions<Mode extends OnStoreFailure = OnStoreFailure> extends Options, StoreOptions {
  // npm run docs comments these from sharedDescriptor
  /**
   * How often an instance reads the others' changes, and so how late it can be. A duration from 10 ms up to 1 hour.
   * Default: 250 ms.
   */
  readonly syncEvery?: Duration.DurationInput | undefined
  /**
   * How long a permit, or a turn to probe, outlasts an instance that dies with it. A duration from 100 ms up to 1 day.
   * Default: 10 seconds.
   */
  readonly leaseFor?: Duration.DurationInput | undefined
  /**
   * While the store is away: `"local"` decides in this process, `"allow"` admits every call, and `"reject"` fails it
   * with `StoreUnavailable`. One of `"local"`, `"allow"`, `"reject"`. Default: `"local"`.
   */
  readonly onStoreFailure?: Mode | undefined
}

export type State = "closed" | "half-open" | "open"

export interface Change {
  /** The key, or the origin after the first, whose breaker changed. A key of more than 256 characters is shortened. */
  readonly key: string | undefined
  readonly from: State
  readonly to: State
}

export interface Controls {
  /** The state now. For all keys together it is the worst of them. */
  readonly state: Effect.Effect<State>
  /**
   * The changes from now on. The end of a break shows when a call or a read notices it. A reader that falls 1,024
   * changes behind loses the oldest.
   */
  readonly changes: Stream.Stream<Change>
  /** Refuses every call until `release`. */
  readonly forceOpen: Effect.Effect<void>
  /** Admits every call, and counts none, until `release`. */
  readonly forceClosed: Effect.Effect<void>
  /** Ends a forced state: the breaker is closed, with nothing counted. It does nothing to one that is not forced. */
  readonly release: Effect.Effect<void>
}

/** `E` is what it can fail with besides `BreakerOpen`. */
export interface Breaker<out E = never> extends Policy.Policy<BreakerOpen | E>, Controls {
  /** The controls of one key. Without `perKey` they are those of the whole breaker. */
  forKey(key: string): Controls
}

const CHANGE_BACKLOG = 1024
const LONGEST_START_MILLIS = 250

/**
 * Fails calls with `BreakerOpen` while the dependency is failing. Only the verdicts `transient` and `failure` count
 * against it, so neither a local refusal nor an impatient caller can open it.
 *
 * A call that began before the last change of state is not counted. A stream counts when it ends, but as a probe it
 * passes at its first element. A probe that is interrupted or ignored gives its place to the next call. An evicted key
 * starts closed, and a forced one is never evicted. A break under way runs to its end through a reload.
 *
 * @example
 * const breaker = yield* Breaker.make({ consecutiveFailures: 5, openFor: "30 seconds" })
 * const receipt = yield* breaker(charge)
 */
export const make = (options: Options = {}): Effect.Effect<Breaker> => descriptor.make(options)

const events = { ...keyAndStoreEvents, ...breakerEvents }

/** @internal */
export const descriptor = Stage.define({
  name: "breaker",
  constructorName: "Breaker.make",
  meaning: "Refuses calls while the dependency is failing.",
  options: breakerOptions,
  validate: settingsOf,
  refusals: [BreakerOpen],
  events,
  create: (stage) =>
    Effect.gen(function* () {
      const { reporter, settings } = stage
      const changes = yield* PubSub.sliding<Change>(CHANGE_BACKLOG)
      const circuits = new Circuits(settings, yield* makeNextBreak, reporter, ({ label }, from, to) =>
        publish(changes, { key: label, from, to })
      )

      const dependencyOf = makeDependencyOf()
      const policy = stage.policy<BreakerOpen>({
        cooperative: true,
        eager: true,
        settings: () => describe(circuits.settings),
        state: (now) => inspect(circuits, now),
        ...healthAndForce(circuits),
        run: (next, call) => {
          const now = call.now()
          const key = dependencyOf(call, circuits.settings.perKey)
          const entered = new BreakerCall(circuits, circuits.cellFor(key, now), key, call, now)
          return entered.permit === undefined
            ? entered.refuse()
            : afterwards(next(call), (exit) => entered.settle(exit))
        }
      })

      const controls = (key?: string) => controlsOf(circuits, changes, key)
      stage.onReload((changed) => circuits.configure(changed))
      return Object.assign(policy, controls(), { forKey: controls })
    })
})

/**
 * A breaker for every instance that uses the same `name` and `Store`. Each counts its own calls. When one opens, all
 * do within `syncEvery`, and they take turns to probe. Only a probe waits for the store. A forced state is not shared.
 * Each origin of an HTTP client has a circuit of its own, which the instances that call that origin share.
 *
 * `probes` and an `openFor` schedule count over the fleet. Past 1,000 open keys, one whose break is over closes to make
 * room, or else the new one opens only locally. Building the stage waits up to 250 ms for the store. After a failover a
 * break is posted again, or closes unprobed if it was within `syncEvery` of its end.
 *
 * @example
 * const breaker = yield* Breaker.shared({ name: "bank", consecutiveFailures: 5, openFor: "30 seconds" })
 */
export const shared = <Mode extends OnStoreFailure = "local">(
  options: SharedOptions<Mode>
): Effect.Effect<Breaker<"reject" extends Mode ? StoreUnavailable : never>, never, Store> =>
  sharedDescriptor.make(options) as Effect.Effect<Breaker, never, Store>

/** @internal */
export const sharedDescriptor = /* @__PURE__ */ Stage.define({
  name: "breaker",
  constructorName: "Breaker.shared",
  options: {
    ...breakerOptions,
    ...storeOptions,
    syncEvery: Stage.duration(
      { min: 10, max: 3_600_000, default: 250 },
      "How often an instance reads the others' changes, and so how late it can be."
    ),
    leaseFor
  },
  validate: (values, refuse, built) => {
    const { leaseForMillis: leaseMillis, syncEveryMillis } = values
    return {
      local: settingsOf(values, refuse),
      ...memberSettingsOf(values, refuse, built),
      syncEveryMillis,
      leaseMillis
    }
  },
  refusals: [BreakerOpen],
  events,
  create: (stage) =>
    Effect.gen(function* () {
      const { reporter } = stage
      const { local: settings, ...sharing } = stage.settings
      const changes = yield* PubSub.sliding<Change>(CHANGE_BACKLOG)
      const circuits = new Circuits(settings, yield* makeNextBreak, reporter, (cell, from, to) => {
        publish(changes, { key: cell.label, from, to })
        fleet.changed(cell, from, to)
      })
      const member = yield* makeMember(reporter, sharing)
      const fleet: SharedCircuits = new SharedCircuits(member, sharing, circuits)

      // An instance that starts during a break should not send its first calls.
      const firstRead = new Signal<true>()
      fleet.read(() => firstRead.set(true))
      yield* member.awaitAtMost(LONGEST_START_MILLIS, firstRead)

      const policy = stage.policy<BreakerOpen | StoreUnavailable>({
        cooperative: true,
        settings: () => ({ ...describe(circuits.settings), ...fleet.settings }),
        state: (now) => {
          fleet.refresh()
          return { ...inspect(circuits, now), storeAvailable: member.isStoreAvailable }
        },
        ...healthAndForce(circuits),
        run: sharedRun(circuits, fleet)
      })

      const controls = (key?: string): Controls => {
        const local = controlsOf(circuits, changes, fleetKeyOf(key))
        const refresh = Effect.sync(() => fleet.refresh())
        return { ...local, state: Effect.zipRight(refresh, local.state) }
      }
      stage.onReload(({ local, ...changed }) => fleet.configure(changed, local))
      return Object.assign(policy, controls(), { forKey: controls })
    })
})

/** Only the effectful `publish` slides. It never suspends on a sliding hub. */
const publish = (changes: PubSub.PubSub<Change>, change: Change): void =>
  void Effect.runSync(PubSub.publish(changes, change))

const controlsOf = (circuits: Circuits, changes: PubSub.PubSub<Change>, key: string | undefined): Controls => ({
  state: withNow((now) => Effect.succeed(circuits.state(key, now))),
  changes: Stream.filter(
    Stream.fromPubSub(changes),
    (change) => key === undefined || !circuits.settings.perKey || change.key === labelOf(key)
  ),
  forceOpen: Effect.sync(() => circuits.force(key, "open")),
  forceClosed: Effect.sync(() => circuits.force(key, "closed")),
  release: Effect.sync(() => circuits.release(key))
})

const healthAndForce = (circuits: Circuits): Pick<Policy.StageDefinition, "force" | "health"> => ({
  health: (now) => problemsOf(circuits, now),
  force: (state) => (state === undefined ? circuits.release(undefined) : circuits.force(undefined, state))
})

const describe = ({ openFor, ...settings }: BreakerSettings): Policy.Details =>
  typeof openFor === "number" ? { ...settings, openForMillis: openFor } : { ...settings, openFor: "schedule" }

const inspect = (circuits: Circuits, now: number): Policy.Details => {
  const { circuit, tally } = circuits.common
  const state = circuits.state(undefined, now)
  const key = circuits.notClosed.findLast((cell) => cell.circuit.lastState === state)?.label
  const common = { state, forced: circuit.isForced, ...(key === undefined ? {} : { key }) }
  return circuits.settings.perKey
    ? { ...common, keys: circuits.keys }
    : { ...common, retryAfterMillis: circuit.retryAfterMillis(now), failuresInARow: tally.streak, ...tally.counts(now) }
}
