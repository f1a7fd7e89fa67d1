/**
 * What a service holds beside its stages: the verdicts on statuses, and the options of its HTTP client and server.
 */
import * as Predicate from "effect/Predicate"
import { isRange } from "../http/server/clientAddress.js"
import { DEFAULT_WAIT_MILLIS } from "../transport/requestOptions.js"
import { rateLimitForms } from "../transport/http/rateLimitHeaders.js"
import {
  boolean,
  choice,
  duration,
  either,
  type Fields,
  type Given,
  group,
  integer,
  list,
  number,
  type OptionsOf,
  text,
  toggle
} from "../kernel/optionKinds.js"
import { checkOf } from "../kernel/options.js"
import { type Classify, payloadOf, type Verdict } from "../kernel/verdict.js"
import { TIMEOUT_HEADER, timeoutHeaders } from "../lib/headers.js"

const { refuse } = checkOf("")

const status = either([integer({ min: 100, max: 599 }), choice(["4xx", "5xx"])])
const statuses = (meaning: string) => list(status, { most: 502 }, meaning)

const statusOptions = {
  retry: statuses("Statuses that are retried, and count against the dependency."),
  count: statuses("Statuses that count against the dependency, and are not retried."),
  accept: statuses("Statuses that are answers: not retried, and counted for the dependency."),
  ignore: statuses("Statuses that are not retried, and say nothing of the dependency.")
}

const verdicts = { retry: "transient", count: "failure", accept: "success", ignore: "ignore" } as const

const clientOptions = {
  key: choice(["host"], {}, "With host, stages that count keys apart do so for each host."),
  idempotencyKey: choice(
    ["given", "generate"],
    {},
    "Says that the server honours Idempotency-Key: a request that has one may be repeated, or also gets one."
  ),
  timeoutHeader: choice(
    [...timeoutHeaders, false],
    { default: TIMEOUT_HEADER },
    "The header that carries an attempt's time left, or false for none."
  ),
  reserve: number({ min: 0, below: 1, default: 0.1 }, "The share of the time left that the server is not told of."),
  attemptHeader: boolean({ default: true }, "Whether to send x-request-attempt."),
  priorityHeader: boolean({ default: true }, "Whether to send x-request-priority."),
  bufferBody: toggle(
    { maxBytes: integer({ min: 0, infinite: true, defaultText: "10 MiB" }, "A larger body fails the call.") },
    { default: false },
    "Reads the body inside the attempt, so that a cut in mid-body is retried."
  ),
  releaseAt: choice(["headers", "body"], { default: "headers" }, "With body, permits are held until the body ends."),
  idleTimeout: duration({ above: 0, infinite: true }, "The longest wait for more of a body."),
  firstChunk: boolean({ default: false }, "Waits inside the attempt for the first bytes of the body."),
  followRateLimits: toggle(
    { maxWait: duration({ infinite: true, default: "1 minute" }, "A call that would wait longer is refused.") },
    { default: false },
    "Pauses calls to a server that says that its rate limit is spent."
  )
}

const serverOptions = {
  key: either(
    [choice(["address", false]), group({ header: text({ required: true }, "The header's name.") })],
    {},
    "Whose request it is: the client's address, or the value of a header."
  ),
  skip: group(
    {
      paths: list(text({}), { most: 1000 }, "Exact paths, without a query. In gRPC and RPC, the names of procedures."),
      addresses: list(text({}), { most: 1000 }, "Clients' addresses or CIDR ranges. Behind a proxy, set trusted_hops.")
    },
    {},
    "Requests that bypass the policy, such as health checks."
  ),
  trustedHops: integer({ min: 0, default: 0 }, "How many proxies of your own append to X-Forwarded-For."),
  ipv6Prefix: integer({ min: 1, max: 128, default: 56 }, "How many leading bits of an IPv6 address name a client."),
  callerPriority: boolean({ default: false }, "Whether to believe x-request-priority, which anyone can send."),
  rateLimitHeaders: choice(
    [...rateLimitForms, false],
    { default: "draft-10" },
    "The form of the headers that say how much of a rate limit is left, or false for none."
  ),
  retryAfter: duration({ default: DEFAULT_WAIT_MILLIS }, "The Retry-After of a 503 whose stage knows of none."),
  keyOverloadStatus: choice([429, 503], { default: 503 }, "The status when one key's concurrency limit is full."),
  drain: group(
    {
      delay: duration(
        { defaultText: "5 seconds, or timeout if that is shorter" },
        "How long the server goes on taking requests after its readiness check has begun to fail."
      ),
      timeout: duration({ default: "20 seconds" }, "How long requests may go on after that."),
      linger: duration({ default: "1 second" }, "How long the server goes on refusing after its last request.")
    },
    {},
    "How the server shuts down."
  )
}

/** Each section's options as code would give them, without their defaults. */
export interface Sections {
  readonly statuses: OptionsOf<typeof statusOptions>
  readonly client: OptionsOf<typeof clientOptions>
  readonly server: OptionsOf<typeof serverOptions>
}

export interface Section {
  readonly fields: Fields
  readonly meaning: string
  /** Throws `BadOption` on what the fields' own ranges let pass. */
  readonly check?: (given: Given) => void
}

const verdictsByStatus = (lists: Sections["statuses"]): ReadonlyMap<number | string, Verdict> => {
  const listOf = new Map<number | string, keyof typeof verdicts>()
  for (const name of ["retry", "count", "accept", "ignore"] as const) {
    for (const [index, each] of (lists[name] ?? []).entries()) {
      const other = listOf.get(each) ?? name
      if (other !== name) refuse([name, index], each, `a status that ${other} does not list`)
      listOf.set(each, name)
    }
  }
  return new Map([...listOf].map(([each, name]) => [each, verdicts[name]]))
}

/** The verdict that the lists give a status, if any. */
export const listedVerdict = (lists: Sections["statuses"]): ((status: number) => Verdict | undefined) => {
  const byStatus = verdictsByStatus(lists)
  return (each) => byStatus.get(each) ?? byStatus.get(`${Math.floor(each / 100)}xx`)
}

/** It knows a response, or an error that is or has one, by its `status` and `headers`. */
export const classifyOf = (lists: Sections["statuses"]): Classify | undefined => {
  if (Object.keys(lists).length === 0) return undefined
  const verdictOn = listedVerdict(lists)
  return (exit) => {
    const payload = payloadOf(exit)
    const isRejected = Predicate.isRecord(payload) && payload.reason === "StatusCode"
    const response = isRejected ? payload.response : payload
    if (!Predicate.isRecord(response) || typeof response.status !== "number" || !("headers" in response)) return
    return verdictOn(response.status)
  }
}

const IS_HEADER_NAME = /^[\w!#$%&'*+.^`|~-]+$/

export const sections: { readonly [Name in keyof Sections]: Section } = {
  statuses: {
    fields: statusOptions,
    meaning: "Verdicts on HTTP statuses. A number goes before 4xx or 5xx, and the rest keep their usual verdict.",
    check: verdictsByStatus
  },
  client: { fields: clientOptions, meaning: "The options of the service's ServiceClient." },
  server: {
    fields: serverOptions,
    meaning: "The options of every server middleware and drain that uses the service's policy.",
    check: ({ key, skip }: Sections["server"]) => {
      if (typeof key === "object" && !IS_HEADER_NAME.test(key.header)) {
        refuse(["key", "header"], key.header, "the name of a header")
      }
      for (const [index, path] of (skip?.paths ?? []).entries()) {
        if (/[?*]/.test(path)) refuse(["skip", "paths", index], path, "an exact path, without a query or a wildcard")
      }
      for (const [index, range] of (skip?.addresses ?? []).entries()) {
        if (!isRange(range)) refuse(["skip", "addresses", index], range, "an IP address, or a range such as 10.0.0.0/8")
      }
    }
  }
}
