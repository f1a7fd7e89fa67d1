/**
 * A scenario with its defaults filled in, its names resolved and its size known. Code and files are checked here alike,
 * so a scenario that has a plan can be run.
 */
import { levels } from "../../kernel/context.js"
import type * as Policy from "../../Policy.js"
import { type Flow, flowOf } from "../run/arrivals.js"
import type { Balancing } from "./definition.js"
import { type ExpectationPlan, readExpectation } from "../report/expectations.js"
import type { Field } from "./field.js"
import { count, limits } from "../limits.js"
import type { Period } from "../report/report.js"
import { type FaultPlan, needsOf, readFaults, readServices, type ServicePlan } from "./services.js"

export type LoadPlan = Readonly<ReturnType<typeof readLoad>> & {
  /** The calls that each service gets from one request when nothing goes wrong. */
  readonly needs: ReadonlyMap<number, number>
}

export type VariantPlan = Readonly<ReturnType<typeof readVariant>>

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

export const DEFAULT_PATIENCE_MILLIS = 30_000
const DEFAULT_INTERVALS = 120
const RATE = { min: 0 }

const roundMillis = [1, 10, 100, 250, 500].concat(
  [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200].map((seconds) => 1000 * seconds)
)

const readLoad = (field: Field, defaultName: string, services: ReadonlyArray<string>, durationMillis: number) => {
  const name = field.at("name").text(defaultName)
  const start = { min: 0, below: durationMillis }
  const spanOf = (span: Field, isOptional: boolean) => {
    const from = span.at("from").millis(start, isOptional ? 0 : undefined)
    const end = { above: from || 0, max: durationMillis }
    return [from, span.at("until").millis(end, isOptional ? durationMillis : undefined)] as const
  }
  const rate = field.at("rate").number(RATE)
  const steady = flowOf(...spanOf(field, true), rate, field.at("ramp").number(RATE, rate))
  const spikes = field
    .at("spikes")
    .items(0, limits.periods)
    .map((spike) => {
      const extra = spike.at("extra").number(RATE)
      return flowOf(...spanOf(spike, false), extra, extra)
    })
  const bursts = field
    .at("bursts")
    .items(0, limits.periods)
    .map((burst): Flow => {
      const at = burst.at("at").millis(start)
      const requests = burst.at("requests").integer({ min: 1, max: limits.inFlight / 2 })
      return { fromMillis: at, untilMillis: at, requests, head: 1 }
    })
  const period =
    (kind: Period["kind"]) =>
    ({ fromMillis, untilMillis }: Flow) => ({ kind, subject: name, fromMillis, untilMillis })
  return {
    name,
    service: field.at("service").nameIn(services, "service"),
    flows: [steady, ...spikes, ...bursts],
    periods: [...spikes.map(period("spike")), ...bursts.map(period("burst"))],
    arrivals: field.at("arrivals").oneOf(["poisson", "even"], "poisson")!,
    keys: field.at("keys").integer({ min: 1 }, 1),
    priority: field.at("priority").oneOf(levels, "normal")!,
    cost: field.at("cost").number({ min: 0 }, 1),
    patienceMillis: field.at("patience").millis({ above: 0, max: limits.patienceMillis }, DEFAULT_PATIENCE_MILLIS),
    clients: field.at("clients").integer({ min: 1, max: limits.policies }, 1),
    repeatable: field.at("repeatable").flag(true)
  }
}

const readVariant = (name: string, field: Field, services: ReadonlyArray<string>) => {
  const byService = <A>(key: string) =>
    new Map(
      field
        .at(key)
        .entries(0, limits.services)
        .filter(([service, entry]) => entry.nameIn(services, "service", service) >= 0)
        .map(([service, entry]) => [service, entry.value as A | undefined])
    )
  return {
    name,
    services: byService<Policy.Stage>("services"),
    servers: byService<Policy.Stage>("servers"),
    balancers: byService<Balancing>("balancers"),
    signals: field.at("signals").flag(true)
  }
}

const sum = <A>(items: Iterable<A>, f: (item: A) => number): number =>
  [...items].reduce((total, item) => total + f(item), 0)

/** A figure that rests on a wrong value is `NaN`, and passes. */
const checkSize = (root: Field, { intervals, loads, services, variants }: Plan): void => {
  const atMost = (key: string, value: number, limit: number, what: string, advice: string) => {
    if (value > limit) root.at(key).refuse(`needs ${count(value)} ${what}, and the limit is ${count(limit)}; ${advice}`)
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

/** The plan is fit to run only if `root` has noted no problem. */
export const readPlan = (root: Field): Plan => {
  const durationMillis = root.at("duration").millis({ above: 0, max: limits.durationMillis })
  const endMillis = durationMillis || limits.durationMillis
  const roundInterval = roundMillis.find((millis) => millis * DEFAULT_INTERVALS >= endMillis)
  const intervalMillis = root.at("interval").millis({ above: 0 }, roundInterval)
  const services = readServices(root.at("services"))
  const serviceNames = services.map(({ name }) => name)
  const needs = needsOf(services, root.at("services"))

  const loadNames = new Set<string>()
  const loads = root
    .at("load")
    .items(1, limits.loads)
    .map((field, index, all): LoadPlan => {
      const load = readLoad(field, all.length === 1 ? "users" : `users ${index + 1}`, serviceNames, endMillis)
      if (loadNames.has(load.name)) field.at("name").refuse("is the name of an earlier load")
      loadNames.add(load.name)
      return { ...load, needs: Number.isNaN(durationMillis) ? new Map() : (needs[load.service] ?? new Map()) }
    })
  const faults = readFaults(root.at("faults"), services, endMillis)
  const periods = faults
    .map(({ fromMillis, kind, service, untilMillis }): Period => {
      return { kind, subject: serviceNames[service]!, fromMillis, untilMillis: Math.min(untilMillis, endMillis) }
    })
    .concat(loads.flatMap((load) => load.periods))
    .toSorted((a, b) => a.fromMillis - b.fromMillis)

  const given = root.at("variants")
  const variants = (given.isGiven ? given.entries(1, limits.variants) : [["no policy", given] as const]).map(
    ([name, field]) => readVariant(name, field, serviceNames)
  )
  const subjects = {
    variants: variants.map(({ name }) => name),
    loads: [...loadNames],
    services: serviceNames,
    canRecover: periods.length > 0 && periods.every(({ untilMillis }) => untilMillis !== endMillis)
  }
  const plan: Plan = {
    name: root.at("name").text("scenario"),
    description: root.at("description").text("") || null,
    durationMillis,
    intervalMillis,
    intervals: Math.max(1, Math.ceil(durationMillis / intervalMillis - 1e-9)),
    services,
    loads,
    faults,
    periods,
    variants,
    expectations: root
      .at("expect")
      .items(0, limits.expectations)
      .map((field) => readExpectation(field, subjects))
  }
  checkSize(root, plan)
  return plan
}
