/**
 * The path by which every server admits a request: HTTP, Effect RPC, gRPC and the promise middlewares. A handler runs
 * once, through a policy and under its caller's deadline.
 */
import * as Cause from "effect/Cause"
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import type { CallOptions, Costs } from "../kernel/call.js"
import { type Level, levels } from "../kernel/context.js"
import { localError, Overloaded, RateLimited, type TimedOut } from "../kernel/errors.js"
import { WithCaller } from "../kernel/fiberless.js"
import { followBlock } from "../kernel/fileBlocks.js"
import { keyOverloads } from "../kernel/keyLimit.js"
import type { EventKind } from "../kernel/metrics.js"
import { checkOf } from "../kernel/options.js"
import { type Policy, policyStateOf } from "../kernel/policy.js"
import { isPending } from "../kernel/predicates.js"
import { readTimeoutMillis } from "../lib/headers.js"
import { checkPolicy } from "./client.js"
import { isLate, refusalWaitMillis } from "./problem.js"
import { awaited, type FoundKey, toKey, withFound } from "./lookUp.js"
import { type AnyOptions, type Protocol, type Settings, settingsOf } from "./requestOptions.js"
import { type Requests, requestsOf } from "./requests.js"
import type { ServerCall } from "./serverCall.js"

type AnyEffect = Effect.Effect<unknown, unknown, unknown>

const skipped: EventKind = {
  counter: { name: "skipped_total", description: "Requests that a server's skip let past its policy" }
}

/** The options that give a call's facts, in the order in which they are asked. */
const FACTS = ["key", "costs", "cost", "permits"] as const

/** The facts of a request that a server handles. */
class RequestFacts implements CallOptions {
  readonly repeatable = false
  key: string | undefined
  costs: Costs | undefined
  cost: number | undefined
  permits: number | undefined

  constructor(readonly transport: ServerCall) {}

  set(name: (typeof FACTS)[number], found: unknown): this {
    if (name === "key") this.key = toKey(found as FoundKey)
    else this[name] = found as never
    return this
  }
}

/** With the facts that they look up. */
type ServerSettings<Request> = Settings<Request> & { readonly facts: ReadonlyArray<(typeof FACTS)[number]> }

/** One middleware's way into its policy. Its options have passed `checkOptions`. */
export class Server<Request, X> {
  readonly #requests: Requests
  readonly #currentSettings: () => ServerSettings<Request>

  /** It throws if the policy's `server` block cannot apply to the protocol. */
  constructor(
    private readonly protocol: Protocol<Request>,
    private readonly policy: Policy<X>,
    options: AnyOptions<Request>
  ) {
    checkPolicy(protocol.owner, policy)
    this.#requests = requestsOf(policy)
    this.#currentSettings = followSettings(protocol, policy, options)
  }

  /** Whether a request goes straight to its handler. It throws what the option `skip` throws. */
  skips(request: Request): boolean | Effect.Effect<boolean> {
    const found = this.#currentSettings().skip?.(request)
    return isPending(found) ? Effect.map(awaited(found), (skips) => this.#counted(skips)) : this.#counted(found)
  }

  #counted(skips: unknown): boolean {
    if (skips) this.#requests.count(skipped)
    return Boolean(skips)
  }

  /**
   * Runs a request's handler through the policy. It throws what the functions in the options throw. Its type leaves out
   * the errors and needs of look-ups, and the refusals that the options and a drain add. `call.end` must follow.
   */
  admit<A, E, R>(
    request: Request,
    call: ServerCall,
    handler: Effect.Effect<A, E, R>
  ): Effect.Effect<A, E | X | TimedOut, R> {
    const settings = this.#currentSettings()
    const requests = this.#requests
    call.begin(settings, requests)
    if (requests.waitMillis !== undefined) {
      call.isLookingUp = false
      return requests.refusal(requests.waitMillis()) as AnyEffect as Effect.Effect<never>
    }
    return withFound(settings.priority?.(request), (level: Level | undefined) => {
      const { headerOf, owner, timeoutMillisOf } = this.protocol
      const priority = level === undefined ? undefined : checkOf(owner).oneOf("the result of priority", level, levels)
      const timeoutMillis = timeoutMillisOf ? timeoutMillisOf(request) : readTimeoutMillis(headerOf(request))
      const ran = this.#run(request, handler, settings, new RequestFacts(call), 0)
      if (timeoutMillis === undefined && priority === undefined) return ran
      return new WithCaller(ran, (call.caller = { timeoutMillis, priority }))
    }) as Effect.Effect<A, E, R>
  }

  /** Looks up the facts from the one at `index` on, and then runs the handler through the policy. */
  #run(
    request: Request,
    handler: AnyEffect,
    settings: ServerSettings<Request>,
    facts: RequestFacts,
    index: number
  ): AnyEffect {
    if (index < settings.facts.length) {
      const name = settings.facts[index]!
      const next = (found: unknown) => this.#run(request, handler, settings, facts.set(name, found), index + 1)
      return withFound(settings[name]!(request), next)
    }
    const call = facts.transport
    call.isLookingUp = false
    const ran = this.policy.run(call.watch(handler), facts)
    return settings.keyOverloadStatus === 429 ? Effect.mapError(ran, (error) => blameKey(error, call)) : ran
  }
}

/** A reload that brings a block which cannot apply is logged, and the server goes on with the settings that it had. */
const followSettings = <Request>(
  protocol: Protocol<Request>,
  policy: Policy<unknown>,
  options: AnyOptions<Request>
) => {
  let last: ServerSettings<Request> | undefined
  return followBlock(policy, "server", (block) => {
    try {
      const settings = settingsOf(protocol, options, protocol.ignoresFile === true ? {} : block)
      return (last = { ...settings, facts: FACTS.filter((name) => settings[name] !== undefined) })
    } catch (error) {
      if (last === undefined) throw error
      const { name } = policyStateOf(policy)
      Effect.runFork(Effect.logError(`kept the last good server block of ${name}: ${(error as Error).message}`))
      return last
    }
  })
}

/** Turns the refusal of a key's own concurrency limit into a `RateLimited`. */
const blameKey = (error: unknown, call: ServerCall): unknown => {
  if (call.hasStarted || !(error instanceof Overloaded)) return error
  if (!keyOverloads.has(Cause.originalError(error)) || isLate(error)) return error
  const retryAfter = Duration.millis(refusalWaitMillis(error, call.settings.retryAfterMillis))
  const limited = localError(RateLimited, { policy: error.policy, retryAfter })
  keyOverloads.add(limited)
  return limited
}
