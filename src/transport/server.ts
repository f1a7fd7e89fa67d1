/**
 * The path by which every server admits a request: HTTP, Effect RPC, gRPC and the promise middlewares. A handler runs
 * once, through a policy and under its caller's deadline.
 */
import * as Cause from "effect/Cause"
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import type { Costs } from "../kernel/call.js"
import { type Level, levels, withRemoteCaller } from "../kernel/context.js"
import { localError, Overloaded, RateLimited, type TimedOut } from "../kernel/errors.js"
import { followBlock } from "../kernel/fileBlocks.js"
import { keyOverloads } from "../kernel/keyLimit.js"
import { checkOf } from "../kernel/options.js"
import { type Policy, policyStateOf } from "../kernel/policy.js"
import { RequestFacts } from "../kernel/records.js"
import { readTimeoutMillis } from "../lib/headers.js"
import { checkPolicy } from "./client.js"
import { drainRefusals, isLate, refusalWaitMillis } from "./problem.js"
import { type AnyOptions, type Protocol, type Settings, settingsOf, withFound } from "./requestOptions.js"
import { requestsOf } from "./requests.js"
import type { ServerCall } from "./serverCall.js"

type AnyEffect = Effect.Effect<unknown, unknown, unknown>

/**
 * Runs a request's handler through the policy. It throws what the functions in the options throw. Its type leaves out
 * the errors and needs of look-ups, and the refusals that the options and a drain add. `call.end` must follow.
 */
export type Admit<Request, X> = <A, E, R>(
  request: Request,
  call: ServerCall,
  handler: Effect.Effect<A, E, R>
) => Effect.Effect<A, E | X | TimedOut, R>

/** `options` have passed `checkOptions`. It throws if the policy's `server` block cannot apply to the protocol. */
export const makeAdmit = <Request, X>(
  protocol: Protocol<Request>,
  policy: Policy<X>,
  options: AnyOptions<Request>
): Admit<Request, X> => {
  const { headerOf, owner, timeoutMillisOf = (request) => readTimeoutMillis(headerOf(request)) } = protocol
  checkPolicy(owner, policy)
  const check = checkOf(owner)
  const requests = requestsOf(policy)
  const currentSettings = followSettings(protocol, policy, options)

  const run = (request: Request, call: ServerCall, handler: AnyEffect, settings: Settings<Request>): AnyEffect =>
    withFound(settings.key?.(request), (key: string | undefined) =>
      withFound(settings.costs?.(request), (costs: Costs | undefined) =>
        withFound(settings.cost?.(request), (cost: number | undefined) =>
          withFound(settings.permits?.(request), (permits: number | undefined): AnyEffect => {
            call.isLookingUp = false
            const ran = policy.run(call.watch(handler), new RequestFacts(call, key, cost, permits, costs))
            return settings.keyOverloadStatus === 429 ? Effect.mapError(ran, (error) => blameKey(error, call)) : ran
          })
        )
      )
    )

  const admit = (request: Request, call: ServerCall, handler: AnyEffect): AnyEffect => {
    const settings = (call.settings = currentSettings())
    call.requests = requests
    const { session } = call.incoming
    if (session !== undefined) requests.addSession(session)
    if (requests.waitMillis !== undefined) {
      call.isLookingUp = false
      return refuseInDrain(policy, requests.waitMillis())
    }
    requests.open.add(call.incoming)
    return withFound(settings.priority?.(request), (level: Level | undefined) => {
      call.caller = {
        timeoutMillis: timeoutMillisOf(request),
        priority: level === undefined ? undefined : check.oneOf("the result of priority", level, levels)
      }
      return withRemoteCaller(run(request, call, handler, settings), call.caller)
    })
  }
  return admit as Admit<Request, X>
}

/** A reload that brings a block which cannot apply is logged, and the server goes on with the settings that it had. */
const followSettings = <Request>(
  protocol: Protocol<Request>,
  policy: Policy<unknown>,
  options: AnyOptions<Request>
) => {
  let last: Settings<Request> | undefined
  return followBlock(policy, "server", (block) => {
    try {
      return (last = settingsOf(protocol, options, block))
    } catch (error) {
      if (last === undefined) throw error
      const { calls, name } = policyStateOf(policy)
      calls.log("error", `kept the last good server block of ${name}: ${(error as Error).message}`)
      return last
    }
  })
}

const refuseInDrain = (policy: Policy<unknown>, waitMillis: number): Effect.Effect<never, Overloaded> => {
  const { name } = policyStateOf(policy)
  const error = localError(Overloaded, { policy: name, reason: "full", retryAfter: Duration.millis(waitMillis) })
  drainRefusals.add(error)
  return Effect.fail(error)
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
