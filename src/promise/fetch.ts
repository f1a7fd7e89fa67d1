/**
 * Sends the attempts of an exchange with `fetch`, so that the rules of `HttpClientPolicy.wrap` hold for it too.
 */
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import type * as Scope from "effect/Scope"
import { RedirectWatch } from "../compat/redirectWatch.js"
import { ambient } from "../kernel/ambient.js"
import type { Call } from "../kernel/call.js"
import type { TimedOut } from "../kernel/errors.js"
import type { Policy } from "../kernel/policy.js"
import { afterRunningFor, idleTimedOut } from "../kernel/scoped.js"
import { timedOut } from "../kernel/timedOut.js"
import { errorOf } from "../kernel/verdict.js"
import { wasDeclined } from "../lib/status.js"
import type { Balancer } from "../stages/balancer/Balancer.js"
import { ABANDONED } from "../transport/http-client/bodyBuffer.js"
import { exchange, type Sender, type Sending } from "../transport/http-client/exchange.js"
import { getterOf, isTruncation, wasUndelivered } from "../transport/http-client/rules.js"
import { type ClientOptions, followSettings, type Settings } from "../transport/http-client/settings.js"
import { type AttemptContext, PromiseWork } from "./ambient.js"
import type { Bridge } from "./bridge.js"
import { followPhases, type Phases } from "./fetchPhases.js"
import { FetchArguments } from "./fetchRequest.js"
import { type FetchResponse, forCaller, receive } from "./fetchResponse.js"

export type Fetch = (input: string | URL | Request, init?: RequestInit) => Promise<Response>

/** What the functions among the options are told of a request. */
export interface FetchRequest {
  /** In upper case. */
  readonly method: string
  readonly url: string
  readonly headers: Headers
}

/** Those of `HttpClientPolicy.wrap`, and these. */
export interface FetchOptions extends Omit<ClientOptions<FetchRequest, Response>, "balancer"> {
  /** A balancer, or what `Balancer.make` returns, which is built on first use and lasts until `dispose`. Default: none. */
  readonly balancer?: Balancer<string | URL> | Effect.Effect<Balancer<string | URL>, unknown, Scope.Scope> | undefined
  /** What sends each attempt. It must not retry by itself. Default: the global `fetch`. */
  readonly fetch?: Fetch | undefined
}

const bridgesByAttempt = new WeakMap<Call, Bridge>()

export const makeFetch = (bridge: Bridge, options: FetchOptions): Fetch => {
  const { balancer, ...others } = options
  const followWith = (built: Balancer<string | URL> | undefined) =>
    followSettings("PromisePolicy.fetchWith", { ...others, balancer: built }, ["fetch"])
  let unbuilt = Effect.isEffect(balancer) ? balancer : undefined
  let building: Promise<void> | undefined
  let follow = followWith(Effect.isEffect(balancer) ? undefined : balancer)
  const build = async () => {
    follow = followWith(await bridge.acquire(unbuilt!))
    unbuilt = undefined
  }
  let settings: (() => Settings<FetchRequest, Response>) | undefined
  let phases: (() => Phases | undefined) | undefined

  // The global `fetch` is looked up for each attempt, since a test may replace it. A program may also replace it with
  // this function, or with a wrapper of it. An attempt that comes back to its own policy then goes
  // to the `fetch` that was replaced.
  const replaced = globalThis.fetch
  const base: Base = (call, input, init) => {
    bridgesByAttempt.set(call, bridge)
    return (options.fetch ?? globalThis.fetch)(input, init)
  }
  const hasComeBack = () => {
    if (globalThis.fetch === replaced) return false
    let { call } = ambient()
    while (call !== undefined && bridgesByAttempt.get(call) !== bridge) call = call.state.outside.call
    return call !== undefined
  }

  return async (input, init) => {
    if (hasComeBack()) return replaced(input, init)
    const given = new FetchArguments(input, init)
    // No server is behind these. The openai package fetches one to learn the class of a response.
    if (/^(data|blob):/i.test(given.url)) return (options.fetch ?? replaced)(input, init)
    if (unbuilt !== undefined) await (building ??= build())
    const work = new PromiseWork<Response>(given.signal)
    const received = new WeakMap<object, FetchResponse>()
    const use = (policy: Policy<unknown>) => {
      const sender = senderOf({ base, given, phases: (phases ??= followPhases(policy))() }, work, received)
      return exchange(policy, (settings ??= follow(policy))(), sender)
    }
    const source = await bridge.run(use, given.signal, (exit) => work.end(exit))
    const response = received.get(source)
    return response === undefined ? source : forCaller(source, response, given.signal)
  }
}

type Base = (call: Call, ...args: Parameters<Fetch>) => Promise<Response>

/** What all attempts of one request share. */
interface Plan {
  readonly base: Base
  readonly given: FetchArguments
  readonly phases: Phases | undefined
}

const senderOf = (
  plan: Plan,
  work: PromiseWork<Response>,
  received: WeakMap<object, FetchResponse>
): Sender<FetchRequest, Response> => {
  const { headers, isBodyReplayable, method, url } = plan.given
  const responseOf = (exit: Exit.Exit<unknown, unknown>) =>
    Exit.isSuccess(exit) ? received.get(exit.value as object) : undefined
  const send = (sending: Sending) => {
    const sent = work.attempt((context) => fetchOnce(plan, sending, context))
    return Effect.uninterruptibleMask((restore) =>
      Effect.flatMap(restore(sent), (source) => {
        const response = receive(source)
        received.set(source, response)
        if (!source.redirected && wasDeclined(response.status, getterOf(response))) {
          sending.advise(response, { didNotAct: true })
        }
        sending.take(source, response)
        return Effect.as(restore(sending.read(response)), source)
      })
    )
  }
  return {
    request: { method, url, headers },
    header: (name) => headers.get(name) ?? undefined,
    isBodyReplayable,
    enforceDeadline: true,
    letsBodyFlow: true,
    idleMillis: plan.phases?.readMillis,
    send,
    failAsLate: (call) => timedOut(call),
    answerOf: responseOf,
    responseOf,
    verdictOfError: (error) => (isTruncation(error) ? "transient" : undefined)
  }
}

const fetchOnce = async ({ base, given, phases }: Plan, sending: Sending, context: AttemptContext) => {
  const { signal } = context
  const { advise, call, canReplay, headers, needsProof, url } = sending
  const kept = canReplay ? given.keepBody() : undefined
  const body = kept && (await kept)
  const redirects = needsProof && given.followsRedirects ? new RedirectWatch(url) : undefined
  redirects?.start()
  const limitMillis = phases?.headersMillis(given.mostBytes(body)) ?? Infinity
  let timedOut: TimedOut | undefined
  const expire = () => context.abort((timedOut = errorOf(idleTimedOut(call, limitMillis, Exit.void))))
  const cancel = limitMillis === Infinity ? undefined : afterRunningFor(call, call.fiber!, limitMillis, expire)
  try {
    const response = await base(call, ...given.forAttempt(url, headers, signal, body))
    // The attempt is over, and a `fetch` that ignored its signal has left a body that nobody will read.
    if (signal.aborted) receive(response).body.fail(ABANDONED)
    return response
  } catch (error) {
    if (wasUndelivered(error, url) && redirects?.mayPrecede(error) !== true) {
      advise(error as object, { didNotAct: true })
    } else if (given.areRefusedWith(error, url)) advise(error as object, { verdict: "ignore" })
    throw timedOut ?? error
  } finally {
    cancel?.()
    redirects?.stop()
  }
}
