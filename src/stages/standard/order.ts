/**
 * The stages of the standard policy, outermost first, for whoever builds or reconfigures them one by one.
 */
import * as Predicate from "effect/Predicate"
import * as Breaker from "../breaker/Breaker.js"
import * as ConcurrencyLimit from "../concurrency/ConcurrencyLimit.js"
import * as Hedge from "../hedge/Hedge.js"
import { ADAPTIVE_ONLY } from "../concurrency/adaptive/options.js"
import { checkOf } from "../../kernel/options.js"
import type * as Policy from "../../Policy.js"
import * as RateLimit from "../rate-limit/RateLimit.js"
import * as Retry from "../retry/Retry.js"
import * as Throttle from "../throttle/Throttle.js"
import * as Timeout from "../timeout/Timeout.js"

export type StandardKey =
  "timeout" | "retry" | "hedge" | "breaker" | "throttle" | "rateLimit" | "concurrency" | "attemptTimeout"

/** A stage's constructor. It checks its options itself. */
export type Constructor = (options: never) => Policy.Stage

export interface StandardStage {
  readonly key: StandardKey
  /** The constructor that takes these options. A built stage can take new ones only if theirs is the same. */
  readonly constructorFor: (options: unknown) => Constructor
}

type Fields = Readonly<Record<string, unknown>>

const withOptions = (key: StandardKey, choose: (options: Fields) => Constructor): StandardStage => ({
  key,
  constructorFor: (options) =>
    Predicate.isRecord(options)
      ? choose(options)
      : checkOf("Standard.make").refuse(key, options, "that stage's options, or an Effect that yields a policy")
})

/** A fixed limit would ignore the options of an adaptive one, and the compiler accepts the mix. */
const concurrencyLimitFor = (options: Fields): Constructor => {
  if (!("limit" in options)) return ConcurrencyLimit.adaptive
  const stray = ADAPTIVE_ONLY.find((name) => options[name] !== undefined)
  return stray === undefined
    ? ConcurrencyLimit.make
    : checkOf("Standard.make").refuse(`concurrency.${stray}`, options[stray], "left out when limit is given")
}

export const standardStages: ReadonlyArray<StandardStage> = [
  { key: "timeout", constructorFor: () => Timeout.make },
  withOptions("retry", () => Retry.make),
  withOptions("hedge", () => Hedge.make),
  withOptions("breaker", () => Breaker.make),
  withOptions("throttle", () => Throttle.make),
  withOptions("rateLimit", () => RateLimit.make),
  withOptions("concurrency", concurrencyLimitFor),
  {
    key: "attemptTimeout",
    constructorFor: (options) => (Predicate.hasProperty(options, "base") ? Timeout.adaptive : Timeout.make)
  }
]

export const buildStandardStage = (stage: StandardStage, options: unknown): Policy.Stage =>
  stage.constructorFor(options)(options as never)
