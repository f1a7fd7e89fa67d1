/**
 * The stages of the standard policy and of a configuration file, outermost first.
 */
import type { Entry } from "../../kernel/entry.js"
import * as Stage from "../../Stage.js"
import * as Breaker from "../breaker/Breaker.js"
import * as ConcurrencyLimit from "../concurrency/ConcurrencyLimit.js"
import * as Hedge from "../hedge/Hedge.js"
import * as RateLimit from "../rate-limit/RateLimit.js"
import * as Retry from "../retry/Retry.js"
import * as Throttle from "../throttle/Throttle.js"
import { adaptiveTimeout, fixedTimeout } from "../timeout/descriptors.js"

/** In a file, 0 would most likely mean "off", and would fail every call. */
const timeLimit = Stage.duration({ above: 0, infinite: true })

export const standardOrder: ReadonlyArray<Entry> = [
  {
    key: "timeout",
    longKey: "overallTimeout",
    meaning: "The limit on the whole call, with its queueing and backoff.",
    stages: [fixedTimeout],
    fileOption: timeLimit
  },
  { key: "retry", stages: [Retry.descriptor] },
  { key: "hedge", stages: [Hedge.descriptor] },
  { key: "breaker", stages: [Breaker.descriptor] },
  { key: "throttle", stages: [Throttle.descriptor] },
  { key: "rateLimit", stages: [RateLimit.descriptor] },
  {
    key: "concurrency",
    otherNames: /^bulkhead$/,
    stages: [ConcurrencyLimit.fixedDescriptor, ConcurrencyLimit.adaptiveDescriptor]
  },
  {
    key: "attemptTimeout",
    meaning: "The limit on each attempt: a duration, or one that follows recent calls.",
    stages: [fixedTimeout, adaptiveTimeout],
    fileOption: Stage.either([timeLimit, adaptiveTimeout.options])
  }
]
