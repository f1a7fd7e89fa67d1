/**
 * The keys of a scenario, described as a stage's options are. The checks of a scenario in code and in a file, and the
 * JSON Schema, come from these. A range that depends on another value is checked by the plan.
 */
import * as Predicate from "effect/Predicate"
import {
  boolean,
  choice,
  custom,
  duration,
  either,
  type Fields,
  group,
  integer,
  list,
  mapping,
  number,
  type Option,
  type OutputOf,
  text,
  type Typed,
  type ValuesOf
} from "../../kernel/optionKinds.js"
import { levels } from "../../kernel/priority.js"
import { limits } from "../limits.js"
import { measures } from "../report/measures.js"
import type { Fault, Latency } from "./definition.js"

export const DEFAULT_PATIENCE_MILLIS = 30_000

const SHARE = { min: 0, max: 1 }
const TIME = { min: 0, max: limits.durationMillis }
const PERIODS = { most: limits.periods, mayBeEmpty: true }

export const keysOfDistribution: Readonly<
  Record<Extract<Latency, { distribution: string }>["distribution"], ReadonlyArray<string>>
> = { exponential: ["mean"], "log-normal": ["median", "p99"], uniform: ["min", "max"] }

export const keysOfFault: Readonly<Record<Fault["kind"], ReadonlyArray<string>>> = {
  slow: ["latency", "factor"],
  failing: ["share", "latency", "sticky"],
  down: [],
  capacity: ["workers"],
  frozen: [],
  lost: ["share"],
  quota: ["rate", "burst"]
}

const keysIn = <Key extends string>(table: Readonly<Record<Key, unknown>>) => Object.keys(table) as Array<Key>

const distribution = group(
  {
    distribution: choice(keysIn(keysOfDistribution), { required: true }, "How the times are spread."),
    mean: duration(TIME, "For exponential."),
    median: duration({ above: 0, max: TIME.max }, "For log-normal."),
    p99: duration({ ...TIME, atLeast: "median" }, "For log-normal."),
    min: duration(TIME, "For uniform."),
    max: duration({ ...TIME, atLeast: "min" }, "For uniform.")
  },
  { title: "Distribution" }
)
const latency = [duration(TIME), distribution] as const

const service = text({ required: true }, "The name of a service.")
const repeatable = choice(
  [true, false, "unknown"],
  { defaultText: "as a GET, which is repeatable unless its policy says otherwise" },
  "What its calls say of themselves. With unknown they say nothing, as an unmarked call in code."
)

const call = either([
  text({}),
  group({
    service,
    times: integer({ min: 1, max: limits.fanOut, default: 1 }, "Calls for each one that is handled."),
    share: number({ above: 0, max: 1, default: 1 }, "The share of handled calls that need it."),
    repeatable
  })
])

const serviceOptions = {
  replicas: integer({ min: 1, max: limits.replicas, default: 1 }, "Copies, each with its own workers and policies."),
  workers: integer({ min: 1, infinite: true }, "The most calls that one replica handles at once."),
  queue: integer({ min: 0, infinite: true }, "The most calls that wait for a worker."),
  latency: either(latency, {}, "Its own work on a call."),
  tail: group(
    {
      share: number({ ...SHARE, required: true }, "The share of calls."),
      latency: either(latency, { required: true }, "Their latency."),
      sticky: boolean({ default: false }, "Whether a request takes it on every attempt.")
    },
    {},
    "Calls that take another latency instead."
  ),
  errors: number({ ...SHARE, default: 0 }, "The share of calls that fail after their work, even without a fault."),
  network: duration({ ...TIME, default: "0 millis" }, "The time on the network of a call to it, there and back."),
  calls: list(call, { most: limits.services, mayBeEmpty: true }, "What it calls after its own work."),
  parallel: boolean({ default: false }, "Whether those calls run at once rather than in turn."),
  cancels: boolean({ default: true }, "Whether it stops a call whose caller has left or whose deadline has passed.")
}

const spike = group({
  from: duration({ required: true }, "Its start."),
  until: duration({ required: true }, "Its end."),
  extra: number({ min: 0, required: true }, "More requests a second.")
})

const burst = group({
  at: duration({ required: true }, "Its instant."),
  requests: integer({ min: 1, max: limits.inFlight / 2, required: true }, "How many arrive together.")
})

const loadOptions = {
  service,
  name: text({ defaultText: "users" }, "Its name in the results, and the stem of its keys."),
  rate: number({ min: 0, required: true }, "Requests a second."),
  ramp: number({ min: 0, defaultText: "rate" }, "The rate at until, reached in a straight line."),
  from: duration({ defaultText: "the start" }, "When it begins."),
  until: duration({ defaultText: "the end" }, "When it stops."),
  spikes: list(spike, PERIODS, "Spans with more requests."),
  bursts: list(burst, PERIODS, "Instants at which more requests arrive together."),
  arrivals: choice(["poisson", "even"], { default: "poisson" }, "Independent of one another, or evenly spaced."),
  keys: integer({ min: 1, default: 1 }, "How many keys the requests are spread over."),
  priority: choice(levels, { default: "normal" }, "The priority of its requests."),
  cost: number({ min: 0, default: 1 }, "What a request takes from a rate limit."),
  patience: duration(
    { above: 0, max: limits.patienceMillis, default: `${DEFAULT_PATIENCE_MILLIS} millis` },
    "A user leaves after this long."
  ),
  clients: integer({ min: 1, max: limits.policies, default: 1 }, "Processes that send, each with a policy of its own."),
  repeatable
}

const faultOptions = {
  kind: choice(keysIn(keysOfFault), { required: true }, "What goes wrong."),
  service,
  replicas: integer({ min: 1, max: limits.replicas, defaultText: "all" }, "How many of its replicas are struck."),
  from: duration({ required: true }, "When it begins."),
  until: duration({ defaultText: "the end" }, "When it is over."),
  latency: either(latency, {}, "For slow and failing: the latency in place of the service's own."),
  factor: number({ above: 0, max: 1_000_000 }, "For slow: how many times as long work takes."),
  share: number({ ...SHARE, defaultText: "1" }, "For failing and lost: the share of calls."),
  sticky: boolean({ defaultText: "false" }, "For failing: whether a request fails on every attempt."),
  workers: integer({ min: 0 }, "For capacity: the workers that a replica has left."),
  rate: number({ above: 0 }, "For quota: the calls a second that a replica takes."),
  burst: number({ min: 1, defaultText: "a second's worth" }, "For quota: the calls that it takes at once.")
}

const bound = [number({ min: 0 }), duration({})] as const

const expectationOptions = {
  metric: choice(keysIn(measures), { required: true }, "The result that is bounded."),
  variant: text({ defaultText: "every variant" }, "The variant that it holds for."),
  load: text({}, "Narrows success, goodput or a percentile to one load."),
  service: text({}, "Narrows multiplication, load, queue or wasted to one service."),
  min: either(bound, {}, "The least that passes."),
  max: either(bound, {}, "The most that passes.")
}

export const scenarioOptions = {
  name: text({}, "Its name in the results."),
  description: text({}, "Shown above the results."),
  duration: duration({ above: 0, max: limits.durationMillis, required: true }, "How long requests arrive for."),
  interval: duration({ above: 0, defaultText: "a round time that gives at most 120" }, "The step of the timelines."),
  services: mapping(
    group(serviceOptions, { mayBeEmpty: true }),
    { most: limits.services, required: true },
    "The services, by name."
  ),
  load: list(group(loadOptions), { most: limits.loads, required: true }, "Requests from outside."),
  faults: list(group(faultOptions), PERIODS, "What goes wrong, and when."),
  expect: list(group(expectationOptions), { most: limits.expectations, mayBeEmpty: true }, "Bounds on the results.")
}

export const byService = <Item extends Option>(
  item: Item,
  meaning: string | undefined
): Typed<unknown, Readonly<Record<string, OutputOf<Item>>>> =>
  mapping(item, { most: limits.services, mayBeEmpty: true }, meaning)

/** A policy or a balancer checks its own options as it is built. */
const checkedLater = custom(Predicate.isUnknown, { expected: "anything" })

export const variantOptions = {
  services: byService(checkedLater, "The policy of calls to each service."),
  servers: byService(checkedLater, "The policy through which each service admits calls."),
  balancers: byService(checkedLater, "How callers choose among each service's replicas."),
  signals: boolean({ default: true }, "Whether deadlines, priorities, Retry-After and do-not-retry cross hops.")
}

export const variantsOf = <F extends Fields>(fields: F): Typed<unknown, Readonly<Record<string, ValuesOf<F>>>> =>
  mapping(group(fields, { mayBeEmpty: true }), { most: limits.variants }, "Ways to protect the services, by name.")

/** A scenario as code gives it. */
export const scenarioOption = group({ ...scenarioOptions, variants: variantsOf(variantOptions) })

export type ScenarioValues = OutputOf<typeof scenarioOption>
export type ServiceValues = ValuesOf<typeof serviceOptions>
export type CallValues = OutputOf<typeof call>
export type LatencyValues = OutputOf<(typeof latency)[number]>
export type LoadValues = ValuesOf<typeof loadOptions>
export type FaultValues = ValuesOf<typeof faultOptions>
export type VariantValues = ValuesOf<typeof variantOptions>
export type ExpectationValues = ValuesOf<typeof expectationOptions>
