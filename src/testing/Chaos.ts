/**
 * A policy that has never met a failure is a guess. These stages make a healthy dependency slow, failing or hung at a
 * given rate. Wherever one stands in a policy, its fault is part of the work, so the other stages blame the dependency.
 */
import * as Config from "effect/Config"
import type * as ConfigError from "effect/ConfigError"
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Random from "effect/Random"
import * as Schema from "effect/Schema"
import { idle } from "../kernel/background.js"
import type { Fields } from "../kernel/optionKinds.js"
import { toMillis } from "../kernel/options.js"
import { combine, NO_SETTINGS } from "../kernel/policy.js"
import { sleep } from "../kernel/time.js"
import { changed } from "../kernel/views.js"
import * as Policy from "../Policy.js"
import * as Stage from "../Stage.js"

/** The error that `Chaos.error` injects by default. It is transient, so it is retried and counted. */
export class Injected extends Schema.TaggedError<Injected>()("Injected", { policy: Schema.String }) {
  readonly transient = true
  override get message(): string {
    return `${this.policy}: a chaos stage injected this failure`
  }
}

export interface Options {
  /** The share of attempts that meet the fault. From 0 to 1. */
  readonly rate: number
  /** Gives the stage a generator of its own. A whole number. Default: none; it draws from the caller's `Random`. */
  readonly seed?: number | undefined
}

export interface LatencyOptions extends Options {
  /** The time added before the work. 0 or more. */
  readonly delay: Duration.DurationInput
}

export interface ErrorOptions<E> extends Options {
  /** Makes the error. Default: an `Injected`. */
  readonly error?: (() => E) | undefined
}

const commonOptions = {
  rate: Stage.number({ min: 0, max: 1, required: true }),
  seed: Stage.integer({ min: Number.MIN_SAFE_INTEGER })
}

/** `fault` runs before the work. */
const inject = <Own extends Fields, X>(
  kind: string,
  own: Own,
  fault: (settings: Stage.ValuesOf<Own>, policy: string) => Effect.Effect<void, X>,
  options: Options
): Effect.Effect<Policy.Policy<X>> =>
  Stage.define({
    name: `chaos-${kind}`,
    constructorName: `Chaos.${kind}`,
    options: { ...commonOptions, ...(own as object) },
    create: ({ policy, reporter, settings }) =>
      Effect.sync(() => {
        const { rate, seed } = settings
        // With the kind in it, one seed does not make different faults hit the same attempts.
        const random = seed === undefined ? Random.next : Random.make(`${kind} ${seed}`).next
        let injected = 0
        const strike = (call: Policy.Call) => {
          if (injected++ === 0) reporter.log("warning", `chaos is on: ${kind} is injected at a rate of ${rate}`)
          return fault(settings as Stage.ValuesOf<Own>, call.policy)
        }
        return policy<X>({
          cooperative: true,
          state: () => ({ injected }),
          run: (next, call) => {
            const work = Effect.flatMap(random, (draw) =>
              draw < rate ? Effect.zipRight(strike(call), call.work) : call.work
            )
            return next(changed(call, { work }))
          }
        })
      })
  }).make(options)

/**
 * Delays a share of attempts.
 *
 * @example
 * Policy.make([Timeout.make("1 second"), Chaos.latency({ rate: 0.05, delay: "2 seconds", seed: 1 })])
 */
export const latency = (options: LatencyOptions): Effect.Effect<Policy.Policy> =>
  inject("latency", { delay: Stage.duration({ required: true }) }, ({ delayMillis }) => sleep(delayMillis), options)

/** Fails a share of attempts, without running their work. */
export const error = <E = Injected>(options: ErrorOptions<E>): Effect.Effect<Policy.Policy<NoInfer<E>>> =>
  inject(
    "error",
    { error: Stage.callback<() => E>({}) },
    ({ error }, policy) => Effect.fail(error === undefined ? (new Injected({ policy }) as E) : error()),
    options
  )

/** Makes a share of attempts wait until they are interrupted, without running their work. */
export const hang = (options: Options): Effect.Effect<Policy.Policy> => inject("hang", {}, () => idle, options)

/**
 * The stage if a setting is true when the policy is built, and otherwise nothing.
 *
 * @example
 * Chaos.when(Config.boolean("CHAOS").pipe(Config.withDefault(false)), Chaos.error({ rate: 0.1 }))
 */
export const when = <X, E, R>(
  enabled: Config.Config<boolean>,
  stage: Policy.Stage<X, E, R>
): Effect.Effect<Policy.Policy<X>, E | ConfigError.ConfigError, R> =>
  Effect.flatMap(enabled, (isOn) => (isOn ? stage : Effect.succeed(combine<X>([], NO_SETTINGS))))

const rateOf = (name: string) =>
  Config.number(name).pipe(
    Config.validate({
      message: `Expected a rate from 0 to 1 in ${name}`,
      validation: (rate) => rate >= 0 && rate <= 1
    }),
    Config.withDefault(0)
  )

/**
 * All three faults, set by `Config` under a prefix, which is `CHAOS` by default: `ENABLED` (default `false`),
 * `LATENCY_RATE`, `ERROR_RATE` and `HANG_RATE` (0), `LATENCY` (`1 second`) and `SEED` (none).
 */
export const fromConfig = (prefix = "CHAOS"): Effect.Effect<Policy.Policy<Injected>, ConfigError.ConfigError> => {
  const settings = Config.all({
    latencyRate: rateOf("LATENCY_RATE"),
    errorRate: rateOf("ERROR_RATE"),
    hangRate: rateOf("HANG_RATE"),
    delay: Config.string("LATENCY").pipe(
      Config.map(toMillis),
      Config.validate({
        message: 'Expected a duration such as "2 seconds" in LATENCY',
        validation: (millis) => Number.isFinite(millis) && millis >= 0
      }),
      Config.withDefault(1000)
    ),
    seed: Config.number("SEED").pipe(
      Config.validate({ message: "Expected a whole number in SEED", validation: (seed) => Number.isSafeInteger(seed) }),
      Config.withDefault(undefined)
    )
  })
  // A stage further in changes the work later, so its fault comes first: an attempt can be slow and then fail.
  const stages = Effect.flatMap(Config.nested(settings, prefix), ({ delay, errorRate, hangRate, latencyRate, seed }) =>
    Policy.make([
      error({ rate: errorRate, seed }),
      hang({ rate: hangRate, seed }),
      latency({ rate: latencyRate, delay, seed })
    ])
  )
  return when(Config.boolean("ENABLED").pipe(Config.withDefault(false), Config.nested(prefix)), stages)
}
