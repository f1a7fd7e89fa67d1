/**
 * A scenario with its defaults filled in, its names resolved and its size known. Code and files are checked here alike,
 * so a scenario that has a plan can be run.
 */
import type { Checker } from "../../config/checker.js"
import type { Place } from "../../config/document.js"
import { duration } from "../../kernel/optionKinds.js"
import type * as Policy from "../../Policy.js"
import { type Flow, flowOf } from "../run/arrivals.js"
import type { Balancing } from "./definition.js"
import { type ExpectationPlan, expectationPlanOf } from "../report/expectations.js"
import { count, limits } from "../limits.js"
import type { Period } from "../report/report.js"
import type { LoadValues, ScenarioValues, VariantValues } from "./options.js"
import { type FaultPlan, faultPlansOf, needsOf, type ServicePlan, servicePlansOf } from "./services.js"

export type LoadPlan = Readonly<ReturnType<typeof loadPlanOf>> & {
  /** The calls that each service gets from one request when nothing goes wrong. */
  readonly needs: ReadonlyMap<number, number>
}

export type VariantPlan = Readonly<ReturnType<typeof variantPlanOf>>

export interface Plan {
  readonly name: string
  readonly description: string | null
  readonly durationMillis: number
  readonly intervalMillis: number
  readonly intervals: number
  readonly services: ReadonlyArray<ServicePlan>
  readonly loads: ReadonlyArray<LoadPlan>
  readonly faults: ReadonlyArray<FaultPlan>
  /** The earliest first. */
  readonly periods: ReadonlyArray<Period>
  readonly variants: ReadonlyArray<VariantPlan>
  readonly expectations: ReadonlyArray<ExpectationPlan>
}

const DEFAULT_INTERVALS = 120

const roundMillis = [1, 10, 100, 250, 500].concat(
  [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200].map((seconds) => 1000 * seconds)
)

const loadPlanOf = (
  values: LoadValues,
  place: Place,
  checker: Checker,
  name: string,
  services: ReadonlyArray<string>,
  durationMillis: number
) => {
  const startAt = (at: Place) => checker.narrow(duration({ min: 0, below: durationMillis }), at) ?? 0
  const spanAt = (span: Place) => {
    const from = startAt(span.at("from"))
    const until = checker.narrow(duration({ above: from || 0, max: durationMillis }), span.at("until"))
    return [from, until ?? durationMillis] as const
  }
  const steady = flowOf(...spanAt(place), values.rate, values.ramp ?? values.rate)
  const spikes = (values.spikes ?? []).map(({ extra }, index) =>
    flowOf(...spanAt(place.at("spikes", index)), extra, extra)
  )
  const bursts = (values.bursts ?? []).map(({ requests }, index): Flow => {
    const at = startAt(place.at("bursts", index, "at"))
    return { fromMillis: at, untilMillis: at, requests, head: 1 }
  })
  const period =
    (kind: Period["kind"]) =>
    ({ fromMillis, untilMillis }: Flow) => ({ kind, subject: name, fromMillis, untilMillis })
  return {
    ...values,
    name,
    service: checker.indexAmong(services, "service", place.at("service")),
    flows: [steady, ...spikes, ...bursts],
    periods: [...spikes.map(period("spike")), ...bursts.map(period("burst"))]
  }
}

const variantPlanOf = (
  values: Partial<VariantValues>,
  place: Place,
  checker: Checker,
  name: string,
  services: ReadonlyArray<string>
) => {
  const byService = <A>(key: "services" | "servers" | "balancers") => {
    const entries = Object.entries(values[key] ?? {}) as Array<[string, A | undefined]>
    for (const [service] of entries) checker.indexAmong(services, "service", place.at(key, service), service)
    return new Map(entries)
  }
  return {
    name,
    services: byService<Policy.Stage>("services"),
    servers: byService<Policy.Stage>("servers"),
    balancers: byService<Balancing>("balancers"),
    signals: values.signals ?? true
  }
}

const sum = <A>(items: Iterable<A>, f: (item: A) => number): number =>
  [...items].reduce((total, item) => total + f(item), 0)

/** A figure computed from an invalid value is `NaN`, and so adds no second problem. */
const checkSize = ({ intervals, loads, services, variants }: Plan, root: Place, checker: Checker): void => {
  const atMost = (key: string, value: number, limit: number, what: string, advice: string) => {
    if (!(value > limit)) return
    checker.problems.push(
      root.at(key).problem(`needs ${count(value)} ${what}, and the limit is ${count(limit)}; ${advice}`)
    )
  }
  const calls = sum(loads, ({ flows, needs }) => sum(flows, (flow) => flow.requests) * sum(needs.values(), Number))
  const callers = [
    ...loads.map(({ clients, service }) => ({ copies: clients, service })),
    ...services.flatMap(({ calls, replicas }) => calls.map(({ service }) => ({ copies: replicas, service })))
  ]
  const policies = sum(callers, ({ copies }) => copies) + sum(services, ({ replicas }) => replicas)
  const endpoints = sum(callers, ({ copies, service }) => copies * (services[service]?.replicas ?? 0))
  const fewer = "use fewer replicas or clients"
  atMost("interval", intervals, limits.intervals, "intervals", "make it longer")
  atMost("load", calls * variants.length, limits.calls, "calls over all variants", "lower the rate or the duration")
  atMost("services", policies, limits.policies, "copies of policies", fewer)
  atMost("services", endpoints, limits.endpoints, "endpoints over all balancers", fewer)
}

/** Checks the values against each other. The plan is fit to run only if `checker` has found no problem. */
export const planOf = (values: ScenarioValues, root: Place, checker: Checker): Plan => {
  const { durationMillis } = values
  const endMillis = durationMillis || limits.durationMillis
  const intervalMillis = values.intervalMillis ?? roundMillis.find((millis) => millis * DEFAULT_INTERVALS >= endMillis)!
  for (const key of ["services", "variants"] as const) {
    for (const name of Object.keys(values[key] ?? {})) {
      if (name.trim() === "") checker.refuse(root.at(key, name), "needs a name")
    }
  }
  const serviceNames = Object.keys(values.services)
  const services = servicePlansOf(values.services, root.at("services"), checker)
  const needs = needsOf(services, root.at("services"), checker)

  const loadNames = new Set<string>()
  const loads = values.load.map((own, index, all): LoadPlan => {
    const place = root.at("load", index)
    const name = own.name ?? (all.length === 1 ? "users" : `users ${index + 1}`)
    if (loadNames.has(name)) checker.refuse(place.at("name"), "is the name of an earlier load")
    loadNames.add(name)
    const load = loadPlanOf(own, place, checker, name, serviceNames, endMillis)
    return { ...load, needs: Number.isNaN(durationMillis) ? new Map() : (needs[load.service] ?? new Map()) }
  })
  const faults = faultPlansOf(values.faults ?? [], root.at("faults"), checker, services, endMillis)
  const periods = faults
    .map(({ fromMillis, kind, service, untilMillis }): Period => {
      return { kind, subject: serviceNames[service]!, fromMillis, untilMillis: Math.min(untilMillis, endMillis) }
    })
    .concat(loads.flatMap((load) => load.periods))
    .toSorted((a, b) => a.fromMillis - b.fromMillis)

  const variants = Object.entries<Partial<VariantValues>>(values.variants ?? { "no policy": {} }).map(([name, own]) =>
    variantPlanOf(own, root.at("variants", name), checker, name, serviceNames)
  )
  const subjects = {
    variants: variants.map(({ name }) => name),
    loads: [...loadNames],
    services: serviceNames,
    canRecover: periods.length > 0 && periods.every(({ untilMillis }) => untilMillis !== endMillis)
  }
  const plan: Plan = {
    name: values.name ?? "scenario",
    description: values.description ?? null,
    durationMillis,
    intervalMillis,
    intervals: Math.max(1, Math.ceil(durationMillis / intervalMillis - 1e-9)),
    services,
    loads,
    faults,
    periods,
    variants,
    expectations: (values.expect ?? []).map((each, index) =>
      expectationPlanOf(each, root.at("expect", index), checker, subjects)
    )
  }
  checkSize(plan, root, checker)
  return plan
}
