/**
 * Wrappers that know nothing of each other work against each other: a retry sleeps past the timeout, and a breaker
 * counts the rate limiter's refusals. The stages of a policy share one view of a call instead: its deadline, its
 * priority and the verdict on its result.
 */
import * as Context from "effect/Context"
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import type * as Scope from "effect/Scope"
import * as Stream from "effect/Stream"
import type * as Types from "effect/Types"
import type { CallOptions } from "./kernel/call.js"
import { controlNames, type Controls } from "./kernel/controls.js"
import { Engine } from "./kernel/engine.js"
import type { TimedOut } from "./kernel/errors.js"
import { checkOf } from "./kernel/options.js"
import { warnOfUnknown } from "./kernel/readOptions.js"
import type { Classify } from "./kernel/verdict.js"
import {
  combine,
  fromEngine,
  type IdleError,
  isPolicy,
  NO_SETTINGS,
  type Policy,
  policyStateOf,
  stagesOf
} from "./kernel/policy.js"
import { noteBuild } from "./kernel/rebuilds.js"
import { makeShadow } from "./kernel/shadow.js"

export type { Call, CallOptions } from "./kernel/call.js"
export type { Health, Problem } from "./kernel/health.js"
export type { Event } from "./kernel/events.js"
export type { Details, StageDefinition } from "./kernel/chain.js"
export type { Classify, Verdict } from "./kernel/verdict.js"
export type { Snapshot } from "./kernel/bareEngine.js"
export { type Policy, stage } from "./kernel/policy.js"

/** Any effect that yields a policy: a constructor, a service's tag, or a `Config` lookup followed by a constructor. */
export type Stage<X = unknown, E = unknown, R = unknown> = Effect.Effect<Policy<X>, E, R>

/** A `Stage`, typed by its result alone. With the full type here, a generic constructor would infer `unknown` services. */
interface AnyStage {
  readonly [Effect.EffectTypeId]: { readonly _A: Types.Covariant<Policy<unknown>> }
}

type BuildError<S> = S extends Stage<unknown, infer E> ? E : never
type BuildContext<S> = S extends Stage<unknown, unknown, infer R> ? R : never

/** The errors that a policy, or the policy of a stage, adds to a call. */
export type ErrorOf<P> = P extends Policy<infer X> ? X : P extends Stage<infer X> ? X : never

export interface Options {
  /** Its name in errors, metrics and logs. Default: that of the first named policy among its stages, or `"unnamed"`. */
  readonly name?: string | undefined
  /** Asked for a verdict after the call's own `classify`, and before the default. Default: none. */
  readonly classify?: Classify | undefined
  /**
   * Work that has run this long when its caller leaves counts against the dependency. Above 0, and may be infinite.
   * Default: the longest of 500 ms, ten typical successes and twice the 99.5th percentile.
   */
  readonly hungAfter?: Duration.DurationInput | undefined
  /**
   * Whether its calls may be repeated, for those that do not say. Unlike a call's own `true`, it never repeats
   * unrepeatable work inside a call, such as a POST. Default: not said.
   */
  readonly repeatable?: boolean | undefined
}

/**
 * Builds one policy from a list of stages, the first outermost.
 *
 * @example
 * const policy = yield* Policy.make([Timeout.make("5 seconds"), Retry.make({ times: 2 })], { name: "search" })
 * const results = yield* policy(search(query))
 */
export const make = <const Stages extends ReadonlyArray<AnyStage>>(
  stages: Stages,
  options: Options = {}
): Effect.Effect<Policy<ErrorOf<Stages[number]>>, BuildError<Stages[number]>, BuildContext<Stages[number]>> =>
  Effect.map(build(stages, options), ({ policy }) => policy) as never

const build = (stages: ReadonlyArray<AnyStage>, options: Options, owner = "Policy.make") =>
  Effect.gen(function* () {
    const { classify, hungAfter, name, repeatable } = options
    yield* warnOfUnknown(owner, options, ["name", "classify", "hungAfter", "repeatable"])
    const check = checkOf(owner)
    const hungAfterMillis =
      hungAfter === undefined ? undefined : check.millis("hungAfter", hungAfter, { above: 0, infinite: true })
    if (repeatable !== undefined && typeof repeatable !== "boolean")
      check.refuse("repeatable", repeatable, "true or false")
    if (!(Array.isArray(stages) as boolean)) check.refuse("stages", stages, "a list of stages")
    const members: Array<Policy<unknown>> = []
    for (const [index, each] of stages.entries()) {
      const member = Effect.isEffect(each) ? yield* each : undefined
      members.push(
        isPolicy(member)
          ? member
          : check.refuse(`stages[${index}]`, member ?? each, "an Effect that yields a policy, such as Retry.make(...)")
      )
    }
    return { members, policy: combine(members, { name, classify, hungAfterMillis, repeatable }) }
  })

type EachOf<S> = S extends ReadonlyArray<infer Each> ? Each : S

/**
 * Tries a stage, or a list of them, on real calls. It keeps its state and reports what it would have done, under the
 * metric label `shadow="true"`, but never refuses, delays, cuts or repeats a call.
 *
 * - It decides on a copy of each call, so its state is what enforcing would have made it.
 * - A retry or hedge is reported, but its result is unknown, so no further one follows.
 * - At most 10,000 copies outlast their calls, each for up to 10 minutes. Past that, one that would wait is refused.
 * - The stages of one list, and neighbours in a file, decide together. Other stages in shadow each see every call.
 * - It spends from the same allowance as an enforced use of its tag, or of its shared `name`.
 *
 * @example
 * Policy.make([Timeout.make("2 seconds"), Policy.shadow(ConcurrencyLimit.make({ limit: 50 }))])
 */
export const shadow = <const S extends AnyStage | ReadonlyArray<AnyStage>>(
  stage: S
): Effect.Effect<Policy, BuildError<EachOf<S>>, BuildContext<EachOf<S>>> =>
  Effect.gen(function* () {
    const { policy } = yield* build(Array.isArray(stage) ? stage : [stage], {}, "Policy.shadow")
    const { classify, name } = policyStateOf(policy).settings
    const copies = yield* makeShadow(classify)
    return fromEngine(new Engine([copies.of(stagesOf(policy))], { ...NO_SETTINGS, name }))
  }) as never

/** The class that `Service` makes. `P` is the policy behind the tag; `E` and `R` are those of building it. */
export interface ServiceClass<Self, Id extends string, P, E, R> extends Context.TagClass<Self, Id, P>, Controls<Self> {
  /** Builds the policy. Provide it once, at the app's root: each build starts with fresh state. */
  readonly Default: Layer.Layer<Self, E, Exclude<R, Scope.Scope>>
  /** Runs an effect through the policy. */
  readonly run: <A, E2, R2>(effect: Effect.Effect<A, E2, R2>) => Effect.Effect<A, E2 | ErrorOf<P>, R2 | Self>
  /** Like `run`, for a call with these facts. */
  readonly runWith: (
    call: CallOptions
  ) => <A, E2, R2>(effect: Effect.Effect<A, E2, R2>) => Effect.Effect<A, E2 | ErrorOf<P>, R2 | Self>
  /** Runs a stream through the policy, as `policy.stream` does. */
  readonly stream: <A, E2, R2, Facts extends CallOptions<NoInfer<A>, NoInfer<E2> | TimedOut> = {}>(
    stream: Stream.Stream<A, E2, R2>,
    call?: Facts & CallOptions<NoInfer<A>, NoInfer<E2> | TimedOut>
  ) => Stream.Stream<A, E2 | ErrorOf<P> | IdleError<Facts>, R2 | Self>
  /** Acquires a resource through the policy, as `policy.scoped` does. */
  readonly scoped: <A, E2, R2>(
    effect: Effect.Effect<A, E2, R2>,
    call?: CallOptions<NoInfer<A>, unknown>
  ) => Effect.Effect<A, E2 | ErrorOf<P>, R2 | Self | Scope.Scope>
}

interface ServiceMaker<Self> {
  <const Id extends string, const Stages extends ReadonlyArray<AnyStage>>(
    id: Id,
    stages: Stages,
    options?: Options
  ): ServiceClass<
    Self,
    Id,
    Policy<ErrorOf<Stages[number]>>,
    BuildError<Stages[number]>,
    BuildContext<Stages[number]>
  > & {
    /** A policy without stages, for tests. */
    readonly Noop: Layer.Layer<Self>
  }
  <const Id extends string, P extends Policy<unknown>, E, R>(
    id: Id,
    stage: Effect.Effect<P, E, R>,
    options?: Options
  ): ServiceClass<Self, Id, P, E, R>
}

/**
 * Declares a policy as a service, named after its `id`. Given one stage instead of a list, the service keeps that
 * stage's own methods, such as `take` or `state`.
 *
 * @example
 * class Payments extends Policy.Service<Payments>()("Payments", [Timeout.make("2 seconds")]) {}
 * const main = charge.pipe(Payments.run, Effect.provide(Payments.Default))
 */
export const Service = <Self>(): ServiceMaker<Self> =>
  ((id: string, stages: Stage | ReadonlyArray<Stage>, options: Options = {}) => {
    const tag = Context.Tag(id)<Self, Policy<unknown>>()
    const named = { ...options, name: options.name ?? id }
    const runWith =
      (call?: CallOptions) =>
      <A, E, R>(effect: Effect.Effect<A, E, R>) =>
        Effect.flatMap(tag, (policy) => policy.run(effect, call))
    const built = Effect.isEffect(stages) ? Effect.map(build([stages], named), keepMethods) : make(stages, named)
    const Default = Layer.scoped(tag, Effect.zipRight(noteBuild(named.name), built))
    const layers = Effect.isEffect(stages) ? { Default } : { Default, Noop: Layer.effect(tag, make([], named)) }
    const controls = controlNames.map(
      (name) => [name, Effect.flatMap(tag, (policy): Effect.Effect<unknown> => policy[name])] as const
    )
    return Object.assign(tag, layers, Object.fromEntries(controls) as unknown as Controls<Self>, {
      run: runWith(),
      runWith,
      stream: (source: Stream.Stream<unknown>, call?: CallOptions) =>
        Stream.unwrap(Effect.map(tag, (policy) => policy.stream(source, call))),
      scoped: (effect: Effect.Effect<unknown>, call?: CallOptions) =>
        Effect.flatMap(tag, (policy) => policy.scoped(effect, call))
    })
  }) as ServiceMaker<Self>

const keepMethods = ({ members, policy }: Effect.Effect.Success<ReturnType<typeof build>>): Policy<unknown> =>
  Object.assign(policy, { ...members[0], ...policy })
