/**
 * The shape of a scenario file. Ranges and names are the plan's to check, as they are for code. Files are kept for
 * years, so a key is never removed or given a new meaning.
 */
import * as Schema from "effect/Schema"
import { PolicySchema } from "../../config/policySchema.js"
import { duration, number, whole } from "../../config/values.js"
import { levels } from "../../kernel/context.js"
import { metrics } from "../report/expectations.js"

const { Boolean: Flag, Literal, String: Text, Struct, Union } = Schema
const Amount = Schema.Number.annotations({ description: "a number" })
const Time = duration()
const list = Schema.Array
const optional = <A, I>(schema: Schema.Schema<A, I>) => Schema.optionalWith(schema, { exact: true })

/** A name with nothing after it takes every default. */
const named = <A, I>(value: Schema.Schema<A, I>) =>
  Schema.Record({ key: Text, value: Schema.NullOr(value).annotations({ description: "a mapping" }) })

const Latency = Union(
  Time,
  Struct({ distribution: Literal("exponential"), mean: Time }),
  Struct({ distribution: Literal("log-normal"), median: Time, p99: Time }),
  Struct({ distribution: Literal("uniform"), min: Time, max: Time })
)

const Dependency = Struct({
  service: Text,
  times: optional(Amount),
  share: optional(Amount),
  repeatable: optional(Flag)
})

const Service = Struct({
  replicas: optional(Amount),
  workers: optional(Amount),
  queue: optional(Amount),
  latency: optional(Latency),
  tail: optional(Struct({ share: Amount, latency: Latency })),
  errors: optional(Amount),
  network: optional(Time),
  calls: optional(list(Union(Text, Dependency))),
  parallel: optional(Flag),
  cancels: optional(Flag)
})

const Load = Struct({
  service: Text,
  name: optional(Text),
  rate: Amount,
  ramp: optional(Amount),
  from: optional(Time),
  until: optional(Time),
  spikes: optional(list(Struct({ from: Time, until: Time, extra: Amount }))),
  bursts: optional(list(Struct({ at: Time, requests: Amount }))),
  arrivals: optional(Literal("poisson", "even")),
  keys: optional(Amount),
  priority: optional(Literal(...levels)),
  cost: optional(Amount),
  patience: optional(Time),
  clients: optional(Amount),
  repeatable: optional(Flag)
})

const Fault = Struct({
  kind: Literal("slow", "failing", "down", "capacity"),
  service: Text,
  replicas: optional(Amount),
  from: Time,
  until: optional(Time),
  latency: optional(Latency),
  factor: optional(Amount),
  share: optional(Amount),
  workers: optional(Amount)
})

const Span = duration({ positive: true })

export const Ejection = Struct({
  consecutive_failures: optional(whole({ min: 1 })),
  base: optional(Span),
  max: optional(Span),
  max_share: optional(number({ min: 0, max: 1 }))
})

export const Balancing = Union(
  Literal("round-robin"),
  Struct({
    load: optional(Literal("peak-ewma", "pending")),
    decay: optional(Span),
    concurrency: optional(whole({ min: 1 })),
    ejection: optional(Union(Ejection, Literal(false)))
  })
)

export const Variant = Struct({
  config: optional(Text),
  defaults: optional(Schema.NullOr(PolicySchema)),
  services: optional(named(PolicySchema)),
  servers: optional(named(PolicySchema)),
  balancers: optional(named(Balancing)),
  signals: optional(Flag)
})

const Bound = Union(Amount, Time)

const Expectation = Struct({
  metric: Literal(...metrics),
  variant: optional(Text),
  load: optional(Text),
  service: optional(Text),
  min: optional(Bound),
  max: optional(Bound)
})

export const ScenarioFile = Struct(
  {
    version: optional(Literal(1)),
    name: optional(Text),
    description: optional(Text),
    duration: Time,
    interval: optional(Time),
    services: named(Service),
    load: list(Load),
    faults: optional(list(Fault)),
    variants: optional(named(Variant)),
    expect: optional(list(Expectation))
  },
  // A home for anchors, as in a configuration file.
  Schema.Record({ key: Schema.TemplateLiteral("x-", Text), value: Schema.Unknown })
)
