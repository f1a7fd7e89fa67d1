/**
 * Each setting of a policy can look right while together they cannot work: three retries of ten seconds under a limit
 * of fifteen. An explanation says what a policy's stages add up to, and names such traps. `check` prints it for a file.
 */
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Record from "effect/Record"
import * as Str from "effect/String"
import { flatten } from "../kernel/chain.js"
import { checkOf } from "../kernel/options.js"
import { policyStateOf, stagesOf } from "../kernel/policy.js"
import type * as Policy from "../Policy.js"
import { loadOf, warningsOf, worstLatency } from "./bounds.js"
import { printable } from "./problems.js"
import { showMillis } from "../lib/showMillis.js"

/** Settings that are valid, but do not do what their author most likely meant. */
export interface Warning {
  /**
   * - `retries-do-not-fit`: the attempts and their longest backoff exceed the overall timeout. An attempt counts as the
   *   lesser of its timeout and the longest phase timeout that is given, or else as 0.
   * - `retries-without-end`: `times` is infinite, and there is no overall timeout.
   * - `retry-without-timeout`: no overall, attempt or read timeout is enforced.
   * - `retry-without-budget`, `hedge-without-budget`: `budget` is `false`, or a retry's `ratio` is `times` or more.
   * - `retry-without-jitter`: the backoff has none.
   * - `phase-exceeds-overall`, `attempt-exceeds-overall`: the inner limit never fires.
   * - `connect-exceeds-read`: both are given, and connect is the longer.
   * - `queue-wait-exceeds-deadline`: `maxWait` exceeds the timeout around it, unless it is infinite or a default.
   * - `hedge-never-sent`: an attempt always ends before its hedge is due.
   *
   * A later release may add codes, and a stage of your own has its own.
   */
  readonly code:
    | "retries-do-not-fit"
    | "retries-without-end"
    | "retry-without-timeout"
    | "retry-without-budget"
    | "retry-without-jitter"
    | "phase-exceeds-overall"
    | "connect-exceeds-read"
    | "attempt-exceeds-overall"
    | "queue-wait-exceeds-deadline"
    | "hedge-without-budget"
    | "hedge-never-sent"
  readonly message: string
}

/** The phase timeouts of the HTTP client that the policy is used with. Each is above 0. Default: not known. */
export interface Options {
  readonly connect?: Duration.DurationInput | undefined
  readonly write?: Duration.DurationInput | undefined
  readonly read?: Duration.DurationInput | undefined
}

/**
 * A figure without a bound is `Infinity`.
 *
 * The figures bound one policy's calls to one origin in one process, and ignore refusals and the retries of other hops.
 * Phase timeouts do not bound the latency, since a response can trickle, and only a timeout bounds the waits of your
 * own `Schedule`. With `repeatable: false` they count no hedge or resend, but still count retries, which proof allows.
 */
export interface Explanation {
  readonly policy: string
  /** Outermost first. */
  readonly stages: ReadonlyArray<{ readonly stage: string; readonly settings: Policy.Details }>
  /** The phase timeouts that were given, as `connectMillis`, `writeMillis` and `readMillis`. */
  readonly phases: Policy.Details
  /** What it takes calls to be that do not say. It is absent if the policy does not say either. */
  readonly repeatable?: boolean
  /** The longest that a call can take, if the work hangs and every wait is at its longest. */
  readonly worstCaseLatencyMillis: number
  /** The same, if each failure also asks for the longest `retryAfter` that is obeyed. */
  readonly worstCaseLatencyWithRetryAfterMillis: number
  /** The most attempts that one call can make. With `repeatable: false`, that is a call that does not say otherwise. */
  readonly worstCaseLoad: number
  /** The attempts for each call that the budgets allow through a long outage, at a high rate of calls. */
  readonly sustainedLoad: number
  /** The extra attempts a second that the budgets allow however few the calls. */
  readonly budgetFloorPerSecond: number
  readonly warnings: ReadonlyArray<Warning>
}

/** The stages that run a call twice at once. */
const RACING = new Set(["hedge", "resend"])

/** Makes 1.1 × 1.05 print as 1.155. */
const tidy = (value: number): number => Number(value.toPrecision(12))

const given = (details: Policy.Details): Policy.Details => Record.filter(details, (value) => value !== undefined)

/**
 * Explains a policy as it is set now. A stage without an `explain` adds its `maxWaitMillis` setting to the latency.
 *
 * @example
 * const explanation = yield* Explanation.of(yield* Payments)
 * expect(explanation.warnings).toEqual([])
 */
export const of = (policy: Policy.Policy<unknown>, options: Options = {}): Effect.Effect<Explanation> =>
  Effect.map(policy.snapshot, (snapshot) => {
    const limit = (phase: keyof Options) =>
      options[phase] === undefined
        ? undefined
        : checkOf("Explanation.of").millis(phase, options[phase], { above: 0, infinite: true })
    const phases = { connect: limit("connect"), write: limit("write"), read: limit("read") }
    const inAuto = snapshot.stages.find(({ stage }) => stage === "auto")?.settings.repeatable as boolean | undefined
    const repeatable = policyStateOf(policy).settings.repeatable ?? inAuto
    const definitions = flatten(stagesOf(policy))
    const stages = definitions.map(({ explain, name, settings }) => {
      if (repeatable === false && RACING.has(name)) return { name }
      const waitMillis = settings?.().maxWaitMillis
      return { name, waitMillis: typeof waitMillis === "number" ? waitMillis : 0, ...explain?.() }
    })
    const load = loadOf(stages, phases)
    return {
      policy: snapshot.policy,
      stages: definitions.map(({ name, settings }) => ({ stage: name, settings: given(settings?.() ?? {}) })),
      phases: given(Record.mapKeys(phases, (phase) => `${phase}Millis`)),
      ...(repeatable !== undefined && { repeatable }),
      worstCaseLatencyMillis: tidy(worstLatency(stages, false)),
      worstCaseLatencyWithRetryAfterMillis: tidy(worstLatency(stages, true)),
      worstCaseLoad: load.worstCase,
      sustainedLoad: tidy(load.sustained),
      budgetFloorPerSecond: tidy(load.floorPerSecond),
      warnings: warningsOf(stages, phases) as ReadonlyArray<Warning>
    }
  })

const WIDTH = 100

/** Fills lines with whole items, those after the first indented as far as the label. */
const wrap = (label: string, items: ReadonlyArray<string>): ReadonlyArray<string> =>
  items.reduce(
    (lines, item) => {
      const last = lines.at(-1)!
      const fits = last.length === label.length || last.length + 1 + item.length <= WIDTH
      return fits ? [...lines.slice(0, -1), `${last} ${item}`] : [...lines, `${" ".repeat(label.length)} ${item}`]
    },
    [label]
  )

const showSettings = (settings: Policy.Details): ReadonlyArray<string> =>
  Object.entries(settings).map(([name, value], index, all) => {
    const shown = name.includes("Millis") && typeof value === "number" ? showMillis(value) : String(value)
    return `${Str.camelToSnake(name.replace("Millis", ""))} ${shown}${index < all.length - 1 ? "," : ""}`
  })

const showLatency = (millis: number): string => (millis === Infinity ? "unbounded" : showMillis(millis))
const showLoad = (factor: number): string => (factor === Infinity ? "unbounded" : `${factor}x`)

const showRepeats = ({ repeatable, stages }: Explanation): string | undefined => {
  if (repeatable === true) return "true: a call may be sent again, unless it says otherwise"
  if (repeatable === false) return "false: a call is sent again only on proof that the dependency did not act"
  if (!stages.some(({ stage }) => stage === "auto")) return undefined
  return "unknown: auto repeats a GET or a marked call, and others only on proof that the dependency did not act"
}

/** The explanation as lines of text for a person. */
export const format = (explanation: Explanation): string => {
  const { budgetFloorPerSecond: floor, phases, stages, worstCaseLatencyMillis: latency } = explanation
  const asked = explanation.worstCaseLatencyWithRetryAfterMillis
  const repeats = showRepeats(explanation)
  const row = (label: string, items: ReadonlyArray<string>) => wrap(`  ${label}`.padEnd(23), items)
  return [
    explanation.policy,
    ...(stages.length === 0 ? ["  no stages"] : []),
    ...stages.flatMap(({ settings, stage }, index) => row(`${index + 1}. ${stage}`, showSettings(settings))),
    ...(Record.isEmptyReadonlyRecord(phases) ? [] : row("phase timeouts", showSettings(phases))),
    ...(repeats === undefined ? [] : row("repeatable", repeats.split(" "))),
    ...row("worst-case latency", [
      showLatency(latency),
      ...(asked === latency ? [] : [`(${showLatency(asked)} with the longest Retry-After)`])
    ]),
    ...row("worst-case load", [showLoad(explanation.worstCaseLoad)]),
    ...row("sustained load", [
      showLoad(explanation.sustainedLoad),
      ...(floor === 0 ? [] : [`(or up to ${floor} extra attempts a second, if that is more)`])
    ]),
    ...explanation.warnings.flatMap(({ code, message }) => row("warning", [...message.split(" "), `[${code}]`]))
  ]
    .map((line) => printable(line.trimEnd()))
    .join("\n")
}
