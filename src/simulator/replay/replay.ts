/**
 * What a policy would have done to recorded traffic. It is a scenario of one service and one load, whose requests
 * and work come from the log.
 *
 * `Auto`'s timeout is the patience, or a shorter `overall_timeout`. A status has its usual verdict, or that of the
 * policy's `statuses`, in every variant.
 */
import * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import * as Record from "effect/Record"
import { type PolicySpec, sectionOf } from "../../config/format.js"
import { listedVerdict } from "../../config/sections.js"
import { type Classify, errorOf } from "../../kernel/verdict.js"
import { showMillis } from "../../lib/showMillis.js"
import * as Policy from "../../Policy.js"
import type { TooLarge } from "../errors.js"
import { count, limits } from "../limits.js"
import type { KeysReport, Report } from "../report/report.js"
import type { Recording } from "../run/request.js"
import { type Options, runScenario } from "../run/runScenario.js"
import { reasonOf } from "../run/wire.js"
import { clientPolicy } from "../scenario/file.js"
import { DEFAULT_PATIENCE_MILLIS } from "../scenario/options.js"
import { usualVerdict } from "./cells.js"
import { LoggedDependency, reasonFor } from "./dependency.js"
import type { Traffic } from "./traffic.js"

export interface Replay {
  readonly name: string
  readonly traffic: Traffic
  readonly service: string
  readonly policy: PolicySpec | undefined
  /** Default: a scenario's, or just over the slowest logged request if that is longer. */
  readonly patienceMillis: number | undefined
  readonly clients: number
  /** The unit of the policy's rate limits that the log's costs are in. Without one, they are each call's `cost`. */
  readonly costUnit?: string | undefined
  /** Sentences for the report, about how the log was read. */
  readonly notes?: ReadonlyArray<string> | undefined
}

/** The keys that lose most under the second variant, and then the busiest. */
const keysOf = ({ keyNames, keys }: Traffic, succeeded: ReadonlyArray<Uint32Array>): KeysReport => {
  const sent = new Uint32Array(keyNames.length)
  for (const key of keys) sent[key]!++
  const lost = (key: number) => Math.max(0, succeeded[0]![key]! - succeeded[1]![key]!)
  const ranked = [...keyNames.keys()].sort(
    (a, b) => lost(b) - lost(a) || sent[b]! - sent[a]! || (keyNames[a]! < keyNames[b]! ? -1 : 1)
  )
  return {
    total: keyNames.length,
    losing: ranked.findLastIndex((key) => lost(key) > 0) + 1,
    listed: ranked.slice(0, limits.listedKeys).map((key) => ({
      key: keyNames[key] || null,
      sent: sent[key]!,
      succeeded: succeeded.map((byKey) => byKey[key]!)
    }))
  }
}

/** The policy as it will be once no stage is in shadow. */
const enforced = (spec: PolicySpec): PolicySpec => ({
  ...Record.map(spec, (written) => (Predicate.isRecord(written) ? Record.remove(written, "shadow") : written)),
  shadow: false
})

/** A file's `statuses` say what the dependency's answers mean, so they hold in every variant. */
const judge = (
  traffic: Traffic,
  policy: PolicySpec = {}
): { readonly judged: Traffic; readonly classify: Classify } => {
  const listed = listedVerdict(sectionOf(policy, "statuses"))
  const statuses = [...new Set(traffic.statuses)].filter((status) => status > 0)
  const verdicts = new Map(statuses.map((status) => [reasonFor(status), listed(status) ?? usualVerdict(status)]))
  const outcomes = traffic.outcomes.map((outcome, row) => {
    const verdict = verdicts.get(reasonFor(traffic.statuses[row]!))
    return verdict === undefined ? outcome : Number(verdict === "success")
  })
  return { judged: { ...traffic, outcomes }, classify: (exit) => verdicts.get(reasonOf(errorOf(exit))) }
}

export const replay = (what: Replay, options: Options): Effect.Effect<Report, TooLarge> =>
  Effect.suspend(() => {
    const { clients, costUnit, name, notes = [], policy, service, traffic } = what
    const { costs, durations, keyNames, keys, roundedToMillis, times } = traffic
    const slowest = durations.reduce((most, each) => Math.max(most, each))
    const patience = what.patienceMillis ?? Math.max(DEFAULT_PATIENCE_MILLIS, 1000 * Math.floor(slowest / 1000 + 1))
    const limit = typeof policy?.["overall_timeout"] === "number" ? policy["overall_timeout"] : Infinity
    const auto = { auto: true, overall_timeout: Math.min(limit, patience) }
    const { classify, judged } = judge(traffic, policy)
    const through = (spec: PolicySpec) => ({
      services: { [service]: Policy.make([clientPolicy(enforced(spec), service)], { classify }) }
    })
    const variants = { "as logged": {}, ...(policy && { policy: through(policy) }), auto: through(auto) }

    const dependency = new LoggedDependency(judged)
    const succeeded = Object.keys(variants).map(() => new Uint32Array(keyNames.length))
    const recordingOf = (variant: number): Recording => ({
      times,
      keyOf: (row) => keyNames[keys[row]!] || undefined,
      costOf: (row) => (costUnit === undefined ? { cost: costs[row]! } : { costs: { [costUnit]: costs[row]! } }),
      workOf: (row, attempt, now, rng) => dependency.workOf(row, attempt, now, rng),
      isPossible: (row) => dependency.isPossible(row, patience),
      onSuccess: (row) => succeeded[variant]![keys[row]!]!++
    })
    const description = [
      `${count(times.length)} requests to ${service} from ${count(clients)} client${clients === 1 ? "" : "s"}.`,
      ...notes,
      `Users wait ${showMillis(patience)}, and Auto has ${showMillis(auto.overall_timeout)}.`,
      ...(roundedToMillis > 0 ? [`Requests with the same time are spread over ${showMillis(roundedToMillis)}.`] : []),
      "A retry fares like the requests logged around it, and more or less load changes nothing."
    ].join(" ")
    const scenario = {
      name,
      description,
      duration: 1000 * Math.floor(times.at(-1)! / 1000 + 1),
      services: { [service]: {} },
      load: [{ service, rate: 0, patience, clients }],
      variants
    }
    return Effect.map(runScenario(scenario, options, recordingOf) as Effect.Effect<Report, TooLarge>, (report) =>
      keyNames.some((key) => key !== "") ? { ...report, keys: keysOf(traffic, succeeded) } : report
    )
  })
