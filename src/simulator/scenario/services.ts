/**
 * Checks a scenario's services and faults, and works out how many calls one request leads to. In a plan, a service is
 * its index in the list of services, and every time is in milliseconds.
 */
import type { Checker } from "../../config/checker.js"
import type { Place } from "../../config/document.js"
import { quote } from "../../config/problems.js"
import { duration, integer } from "../../kernel/optionKinds.js"
import { count, limits } from "../limits.js"
import { exponential, normal, type Rng } from "../run/random.js"
import {
  type CallValues,
  type FaultValues,
  keysOfDistribution,
  keysOfFault,
  type LatencyValues,
  type ServiceValues
} from "./options.js"

export type CallPlan = Readonly<ReturnType<typeof callPlanOf>>
export type ServicePlan = Readonly<ReturnType<typeof servicePlanOf>>
/** Every kind has every field, at a value that changes nothing. */
export type FaultPlan = Readonly<ReturnType<typeof faultPlanOf>>

/** Deviations from the median to the 99th percentile of a normal distribution. */
const Z_99 = 2.326_347_874

/** The places of the keys that are given, but belong only to other kinds than this one. */
const straysAt = (place: Place, keysOf: Readonly<Record<string, ReadonlyArray<string>>>, kind: string) =>
  Object.values(keysOf)
    .flat()
    .filter((key) => keysOf[kind]?.includes(key) === false && (place.at(key).value ?? undefined) !== undefined)
    .map((key) => place.at(key))

const latencyOf = (values: LatencyValues, place: Place, checker: Checker): ((rng: Rng) => number) => {
  if (typeof values === "number") return () => values
  const {
    distribution,
    maxMillis = NaN,
    meanMillis = NaN,
    medianMillis = NaN,
    minMillis = NaN,
    p99Millis = NaN
  } = values
  for (const stray of straysAt(place, keysOfDistribution, distribution)) {
    checker.refuse(stray, `is an unknown key of the ${distribution} distribution`)
  }
  checker.require(place, keysOfDistribution[distribution] ?? [])
  if (distribution === "exponential") return (rng) => meanMillis * exponential(rng)
  if (distribution === "uniform") return (rng) => minMillis + (maxMillis - minMillis) * rng.number()
  const sigma = Math.log(p99Millis / medianMillis) / Z_99
  return (rng) => medianMillis * Math.exp(sigma * normal(rng))
}

const callPlanOf = (values: CallValues, place: Place, checker: Checker, names: ReadonlyArray<string>) =>
  typeof values === "string"
    ? { service: checker.indexAmong(names, "service", place), times: 1, share: 1, repeatable: undefined }
    : { ...values, service: checker.indexAmong(names, "service", place.at("service")) }

const servicePlanOf = (
  values: ServiceValues,
  place: Place,
  checker: Checker,
  name: string,
  names: ReadonlyArray<string>
) => {
  const { calls = [], latency, queue, tail, workers } = values
  if (queue !== undefined && workers === undefined) {
    checker.refuse(place.at("queue"), "needs workers, since without a limit on them no call waits")
  }
  return {
    ...values,
    name,
    workers: workers ?? Infinity,
    queue: queue ?? Infinity,
    latency: latencyOf(latency ?? 0, place.at("latency"), checker),
    tail: tail && {
      share: tail.share,
      latency: latencyOf(tail.latency, place.at("tail", "latency"), checker),
      stickyId: tail.sticky ? names.indexOf(name) : undefined
    },
    calls: calls
      .map((call, index) => callPlanOf(call, place.at("calls", index), checker, names))
      .filter((call) => call.service >= 0)
  }
}

export const servicePlansOf = (
  services: Readonly<Record<string, ServiceValues>>,
  place: Place,
  checker: Checker
): ReadonlyArray<ServicePlan> => {
  const names = Object.keys(services)
  return names.map((name) => servicePlanOf(services[name]!, place.at(name), checker, name, names))
}

/** For each service, the calls that every service gets on average from one call to it, that one included. */
export const needsOf = (
  services: ReadonlyArray<ServicePlan>,
  place: Place,
  checker: Checker
): Array<ReadonlyMap<number, number>> => {
  const known = new Map<number, { readonly mean: ReadonlyMap<number, number>; readonly most: number }>()
  const visit = (index: number, path: ReadonlyArray<number>) => {
    if (known.has(index)) return known.get(index)!
    const { calls, name } = services[index]!
    const written = place.at(name, "calls")
    const trail = [...path, index]
    const mean = new Map([[index, 1]])
    let most = 1
    for (const { service, share, times } of calls) {
      if (trail.includes(service)) {
        const cycle = [...trail.slice(trail.indexOf(service)), service].map((each) => quote(services[each]!.name))
        checker.refuse(written, `form a cycle: ${cycle.join(" -> ")}`)
        continue
      }
      const below = visit(service, trail)
      most += times * below.most
      for (const [each, made] of below.mean) mean.set(each, (mean.get(each) ?? 0) + share * times * made)
    }
    const isTooWide = most > limits.fanOut + 1
    if (isTooWide)
      checker.refuse(written, `fan out to ${count(most - 1)} calls, and the limit is ${count(limits.fanOut)}`)
    // The callers of a service that fans out too far do not report it again.
    known.set(index, isTooWide ? { mean: new Map(), most: 1 } : { mean, most })
    return known.get(index)!
  }
  return services.map((_, index) => visit(index, []).mean)
}

const faultPlanOf = (
  values: FaultValues,
  place: Place,
  checker: Checker,
  id: number,
  services: ReadonlyArray<ServicePlan>,
  durationMillis: number
) => {
  const { fromMillis, kind, latency, rate = Infinity } = values
  for (const stray of straysAt(place, keysOfFault, kind)) {
    checker.refuse(stray, `does not belong in a fault of kind ${kind}`)
  }
  if (kind === "slow" && (latency === undefined) === (values.factor === undefined)) {
    checker.refuse(place, "needs a latency or a factor, and not both")
  }
  checker.require(place, kind === "quota" ? ["rate"] : kind === "capacity" ? ["workers"] : [])
  checker.narrow(duration({ min: 0, below: durationMillis }), place.at("from"))
  const names = services.map(({ name }) => name)
  const service = checker.indexAmong(names, "service", place.at("service"))
  const replicas = services[service]?.replicas || limits.replicas
  return {
    kind,
    service,
    replicas: checker.narrow(integer({ min: 1, max: replicas }), place.at("replicas")) ?? replicas,
    fromMillis,
    untilMillis: checker.narrow(duration({ above: fromMillis || 0 }), place.at("until")) ?? Infinity,
    latency: latency === undefined ? undefined : latencyOf(latency, place.at("latency"), checker),
    factor: values.factor ?? 1,
    share: values.share ?? 1,
    stickyId: values.sticky === true ? limits.services + id : undefined,
    workers: values.workers ?? Infinity,
    rate,
    burst: values.burst ?? Math.max(1, rate)
  }
}

export const faultPlansOf = (
  faults: ReadonlyArray<FaultValues>,
  place: Place,
  checker: Checker,
  services: ReadonlyArray<ServicePlan>,
  durationMillis: number
): ReadonlyArray<FaultPlan> =>
  faults.map((fault, index) => faultPlanOf(fault, place.at(index), checker, index, services, durationMillis))
