/**
 * Checks a scenario's services and faults, and works out how many calls one request leads to. In a plan, a service is
 * its index in the list of services, and every time is in milliseconds.
 */
import * as Predicate from "effect/Predicate"
import { quote } from "../../config/problems.js"
import { count, limits } from "../limits.js"
import { exponential, normal, type Rng } from "../run/random.js"
import type { Fault } from "./definition.js"
import type { Field } from "./field.js"

export type CallPlan = Readonly<ReturnType<typeof readCall>>
export type ServicePlan = Readonly<ReturnType<typeof readService>>
/** Every kind has every field, at a value that changes nothing. */
export type FaultPlan = Readonly<ReturnType<typeof readFault>>

const SHARE = { min: 0, max: 1 }
const TIME = { min: 0, max: limits.durationMillis }
/** Deviations from the median to the 99th percentile of a normal distribution. */
const Z_99 = 2.326_347_874

const readLatency = (field: Field, otherwise?: number): ((rng: Rng) => number) => {
  if (!Predicate.hasProperty(field.value, "distribution")) {
    const millis = field.millis(TIME, otherwise)
    return () => millis
  }
  switch (field.at("distribution").oneOf(["exponential", "log-normal", "uniform"])) {
    case "exponential": {
      const mean = field.at("mean").millis(TIME)
      return (rng) => mean * exponential(rng)
    }
    case "log-normal": {
      const median = field.at("median").millis({ above: 0, max: TIME.max })
      const sigma = Math.log(field.at("p99").millis({ ...TIME, min: median || 0 }) / median) / Z_99
      return (rng) => median * Math.exp(sigma * normal(rng))
    }
    case "uniform": {
      const min = field.at("min").millis(TIME)
      const max = field.at("max").millis({ ...TIME, min: min || 0 })
      return (rng) => min + (max - min) * rng.number()
    }
    default:
      // Which other keys belong here is unknown, so none is refused.
      field.entries(0, Infinity)
      return () => 0
  }
}

const readCall = (field: Field, names: ReadonlyArray<string>) =>
  typeof field.value === "string"
    ? { service: field.nameIn(names, "service"), times: 1, share: 1, repeatable: true }
    : {
        service: field.at("service").nameIn(names, "service"),
        times: field.at("times").integer({ min: 1, max: limits.fanOut }, 1),
        share: field.at("share").number({ above: 0, max: 1 }, 1),
        repeatable: field.at("repeatable").flag(true)
      }

const readService = (field: Field, name: string, names: ReadonlyArray<string>) => {
  if (field.at("queue").isGiven && !field.at("workers").isGiven) {
    field.at("queue").refuse("needs workers, since without a limit on them no call waits")
  }
  return {
    name,
    replicas: field.at("replicas").integer({ min: 1, max: limits.replicas }, 1),
    workers: field.at("workers").integer({ min: 1, infinite: true }, Infinity),
    queue: field.at("queue").integer({ min: 0, infinite: true }, Infinity),
    latency: readLatency(field.at("latency"), 0),
    tail: field.at("tail").optional((tail) => ({
      share: tail.at("share").number(SHARE),
      latency: readLatency(tail.at("latency")),
      stickyId: tail.at("sticky").flag(false) ? names.indexOf(name) : undefined
    })),
    errors: field.at("errors").number(SHARE, 0),
    networkMillis: field.at("network").millis(TIME, 0),
    calls: field
      .at("calls")
      .items(0, limits.services)
      .map((call) => readCall(call, names))
      .filter((call) => call.service >= 0),
    parallel: field.at("parallel").flag(false),
    cancels: field.at("cancels").flag(true)
  }
}

export const readServices = (field: Field): ReadonlyArray<ServicePlan> => {
  const entries = field.entries(1, limits.services)
  const names = entries.map(([name]) => name)
  return entries.map(([name, service]) => readService(service, name, names))
}

/** For each service, the calls that every service gets on average from one call to it, that one included. */
export const needsOf = (services: ReadonlyArray<ServicePlan>, field: Field): Array<ReadonlyMap<number, number>> => {
  const known = new Map<number, { readonly mean: ReadonlyMap<number, number>; readonly most: number }>()
  const visit = (index: number, path: ReadonlyArray<number>) => {
    if (known.has(index)) return known.get(index)!
    const { calls, name } = services[index]!
    const written = field.at(name).at("calls")
    const trail = [...path, index]
    const mean = new Map([[index, 1]])
    let most = 1
    for (const { service, share, times } of calls) {
      if (trail.includes(service)) {
        const cycle = [...trail.slice(trail.indexOf(service)), service].map((each) => quote(services[each]!.name))
        written.refuse(`form a cycle: ${cycle.join(" -> ")}`)
        continue
      }
      const below = visit(service, trail)
      most += times * below.most
      for (const [each, made] of below.mean) mean.set(each, (mean.get(each) ?? 0) + share * times * made)
    }
    const isTooWide = most > limits.fanOut + 1
    if (isTooWide) written.refuse(`fan out to ${count(most - 1)} calls, and the limit is ${count(limits.fanOut)}`)
    // Once is enough: what calls this service is not blamed as well.
    known.set(index, isTooWide ? { mean: new Map(), most: 1 } : { mean, most })
    return known.get(index)!
  }
  return services.map((_, index) => visit(index, []).mean)
}

const keysOfKind: Readonly<Record<Fault["kind"], ReadonlyArray<string>>> = {
  slow: ["latency", "factor"],
  failing: ["share", "latency", "sticky"],
  down: [],
  capacity: ["workers"],
  frozen: [],
  lost: ["share"],
  quota: ["rate", "burst"]
}

const readFault = (field: Field, index: number, services: ReadonlyArray<ServicePlan>, durationMillis: number) => {
  const kind = field.at("kind").oneOf(Object.keys(keysOfKind) as Array<Fault["kind"]>)
  for (const key of Object.values(keysOfKind).flat()) {
    const isStray = field.at(key).isGiven && kind !== undefined && !keysOfKind[kind].includes(key)
    if (isStray) field.at(key).refuse(`does not belong in a fault of kind ${kind}`)
  }
  if (kind === "slow" && field.at("latency").isGiven === field.at("factor").isGiven) {
    field.refuse("needs a latency or a factor, and not both")
  }
  const names = services.map(({ name }) => name)
  const service = field.at("service").nameIn(names, "service")
  const replicas = services[service]?.replicas || limits.replicas
  const fromMillis = field.at("from").millis({ min: 0, below: durationMillis })
  const rate = kind === "quota" ? field.at("rate").number({ above: 0 }) : Infinity
  return {
    kind: kind ?? "down",
    service,
    replicas: field.at("replicas").integer({ min: 1, max: replicas }, replicas),
    fromMillis,
    untilMillis: field.at("until").millis({ above: fromMillis || 0 }, Infinity),
    latency: field.at("latency").optional(readLatency),
    factor: field.at("factor").number({ above: 0, max: 1_000_000 }, 1),
    share: field.at("share").number(SHARE, 1),
    stickyId: field.at("sticky").flag(false) ? limits.services + index : undefined,
    workers: kind === "capacity" ? field.at("workers").integer({ min: 0 }) : Infinity,
    rate,
    burst: field.at("burst").number({ min: 1 }, Math.max(1, rate))
  }
}

export const readFaults = (
  field: Field,
  services: ReadonlyArray<ServicePlan>,
  durationMillis: number
): ReadonlyArray<FaultPlan> =>
  field.items(0, limits.periods).map((fault, index) => readFault(fault, index, services, durationMillis))
