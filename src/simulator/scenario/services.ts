/**
 * Checks a scenario's services and faults, and works out how many calls one request leads to.
 */
import * as Predicate from "effect/Predicate"
import { quote } from "../../config/problems.js"
import { type Chance, exponential, normal } from "../run/random.js"
import type { Fault } from "./definition.js"
import type { Field } from "./field.js"
import { count, limits } from "../limits.js"

/** Draws milliseconds. */
export type Draw = (chance: Chance) => number

export interface CallPlan {
  /** Here and below, a service is its place in the plan's list. */
  readonly service: number
  readonly times: number
  readonly share: number
  readonly repeatable: boolean
}

export interface ServicePlan {
  readonly name: string
  readonly replicas: number
  readonly workers: number
  readonly queue: number
  readonly latency: Draw
  readonly tail: { readonly share: number; readonly latency: Draw } | undefined
  readonly errors: number
  readonly networkMillis: number
  readonly calls: ReadonlyArray<CallPlan>
  readonly parallel: boolean
  readonly cancels: boolean
}

/** Every kind has every field, at a value that changes nothing. */
export interface FaultPlan {
  readonly kind: Fault["kind"]
  readonly service: number
  readonly replicas: number
  readonly fromMillis: number
  readonly untilMillis: number
  readonly latency: Draw | undefined
  readonly factor: number
  readonly share: number
  readonly workers: number
}

const SHARE = { min: 0, max: 1 }
const TIME = { min: 0, max: limits.durationMillis }
/** Deviations from the median to the 99th percentile of a normal distribution. */
const Z_99 = 2.326_347_874

const readLatency = (field: Field): Draw => {
  if (!Predicate.hasProperty(field.value, "distribution")) {
    const millis = field.millis(TIME, 0)
    return () => millis
  }
  switch (field.at("distribution").oneOf(["exponential", "log-normal", "uniform"])) {
    case "exponential": {
      const mean = field.at("mean").millis(TIME)
      return (chance) => mean * exponential(chance)
    }
    case "log-normal": {
      const median = field.at("median").millis({ above: 0, max: TIME.max })
      const sigma = Math.log(field.at("p99").millis({ ...TIME, min: median || 0 }) / median) / Z_99
      return (chance) => median * Math.exp(sigma * normal(chance))
    }
    case "uniform": {
      const min = field.at("min").millis(TIME)
      const max = field.at("max").millis({ ...TIME, min: min || 0 })
      return (chance) => min + (max - min) * chance.number()
    }
    default:
      return () => 0
  }
}

const readCall = (field: Field, names: ReadonlyArray<string>): CallPlan => ({
  service: (typeof field.value === "string" ? field : field.at("service")).nameIn(names, "service"),
  times: field.at("times").integer({ min: 1, max: limits.fanOut }, 1),
  share: field.at("share").number({ above: 0, max: 1 }, 1),
  repeatable: field.at("repeatable").flag(true)
})

export const readServices = (field: Field): ReadonlyArray<ServicePlan> => {
  const entries = field.entries(1, limits.services)
  const names = entries.map(([name]) => name)
  return entries.map(([name, service]) => {
    const tail = service.at("tail")
    if (service.at("queue").isGiven && !service.at("workers").isGiven) {
      service.at("queue").refuse("needs workers, since without a limit on them no call waits")
    }
    return {
      name,
      replicas: service.at("replicas").integer({ min: 1, max: limits.replicas }, 1),
      workers: service.at("workers").integer({ min: 1, infinite: true }, Infinity),
      queue: service.at("queue").integer({ min: 0, infinite: true }, Infinity),
      latency: readLatency(service.at("latency")),
      tail: tail.isGiven
        ? { share: tail.at("share").number(SHARE), latency: readLatency(tail.at("latency")) }
        : undefined,
      errors: service.at("errors").number(SHARE, 0),
      networkMillis: service.at("network").millis(TIME, 0),
      calls: service
        .at("calls")
        .items(0, limits.services)
        .map((call) => readCall(call, names))
        .filter((call) => call.service >= 0),
      parallel: service.at("parallel").flag(false),
      cancels: service.at("cancels").flag(true)
    }
  })
}

/** For each service, the calls that every service gets on average from one call to it, that one included. */
export const needsOf = (services: ReadonlyArray<ServicePlan>, field: Field): Array<ReadonlyMap<number, number>> => {
  const known = new Map<number, { readonly mean: ReadonlyMap<number, number>; readonly most: number }>()
  const visit = (index: number, path: ReadonlyArray<number>) => {
    if (known.has(index)) return known.get(index)!
    const { calls, name } = services[index]!
    const trail = [...path, index]
    const mean = new Map([[index, 1]])
    let most = 1
    for (const { service, share, times } of calls) {
      if (trail.includes(service)) {
        const cycle = [...trail.slice(trail.indexOf(service)), service].map((each) => quote(services[each]!.name))
        field.at(name, "calls").refuse(`form a cycle: ${cycle.join(" -> ")}`)
        continue
      }
      const below = visit(service, trail)
      most += times * below.most
      for (const [each, made] of below.mean) mean.set(each, (mean.get(each) ?? 0) + share * times * made)
    }
    if (most > limits.fanOut + 1) {
      field.at(name, "calls").refuse(`fan out to ${count(most - 1)} calls, and the limit is ${count(limits.fanOut)}`)
    }
    // Once is enough: what calls this service is not blamed as well.
    known.set(index, most > limits.fanOut + 1 ? { mean: new Map(), most: 1 } : { mean, most })
    return known.get(index)!
  }
  return services.map((_, index) => visit(index, []).mean)
}

const keysOfKind = {
  slow: ["latency", "factor"],
  failing: ["share", "latency"],
  down: [],
  capacity: ["workers"]
} as const

export const readFault = (field: Field, services: ReadonlyArray<ServicePlan>, durationMillis: number): FaultPlan => {
  const kind = field.at("kind").oneOf(["slow", "failing", "down", "capacity"])
  for (const key of kind === undefined ? [] : ["latency", "factor", "share", "workers"]) {
    const isStray = field.at(key).isGiven && !keysOfKind[kind!].some((own) => own === key)
    if (isStray) field.at(key).refuse(`does not belong in a fault of kind ${kind}`)
  }
  const latency = field.at("latency")
  if (kind === "slow" && latency.isGiven === field.at("factor").isGiven)
    field.refuse("needs a latency or a factor, and not both")
  const names = services.map(({ name }) => name)
  const service = field.at("service").nameIn(names, "service")
  const replicas = services[service]?.replicas || limits.replicas
  const fromMillis = field.at("from").millis({ min: 0, below: durationMillis })
  return {
    kind: kind ?? "down",
    service,
    replicas: field.at("replicas").integer({ min: 1, max: replicas }, replicas),
    fromMillis,
    untilMillis: field.at("until").millis({ above: fromMillis || 0 }, Infinity),
    latency: latency.isGiven ? readLatency(latency) : undefined,
    factor: field.at("factor").number({ above: 0, max: 1_000_000 }, 1),
    share: field.at("share").number(SHARE, 1),
    workers: kind === "capacity" ? field.at("workers").integer({ min: 0 }) : Infinity
  }
}
