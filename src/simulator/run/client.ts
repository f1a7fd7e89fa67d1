/**
 * The client side of one simulated process: its real policy, its real balancer, and the network.
 */
import * as Effect from "effect/Effect"
import * as Balancer from "../../stages/balancer/Balancer.js"
import type { Call } from "../../kernel/call.js"
import { runRemote } from "../../transport/client.js"
import { sleep } from "../../kernel/time.js"
import { callFailed } from "../errors.js"
import type { Dependency } from "../scenario/definition.js"
import { bracket, type Client, policyOf, type Server, type RunContext, type Attempt } from "./attempt.js"
import type { Request } from "./request.js"
import { headersOf, NO_HEADERS, readReply } from "./wire.js"

export interface Route {
  readonly caller: string
  /** Whether the caller is a load, which inherits no deadline. */
  readonly isUser: boolean
  readonly service: number
  readonly repeatable: Dependency["repeatable"]
}

/** Runs an attempt on one of a service's replicas. */
type Chooser = (request: Request, f: (replica: number) => Effect.Effect<void, unknown>) => Effect.Effect<void, unknown>

const makeChooser = ({ plan, variant }: RunContext, service: number, label: string): Effect.Effect<Chooser> => {
  const { name, replicas } = plan.services[service]!
  const balancing = variant.balancers.get(name) ?? (replicas === 1 ? "round-robin" : {})
  if (balancing === "round-robin") {
    let turn = 0
    return Effect.succeed((_, f) => f(turn++ % replicas))
  }
  const endpoints = Array.from({ length: replicas }, (_, index) => index)
  return Effect.map(
    Balancer.make({ ...balancing, endpoints, name: label }),
    ({ use }) =>
      ({ key }, f) =>
        use(f, { key })
  )
}

/** `servers` are the service's replicas, and need not be there until the first call. */
export const makeClient = (
  run: RunContext,
  { caller, isUser, repeatable, service }: Route,
  servers: ReadonlyArray<Server>
): Effect.Effect<Client, unknown, unknown> =>
  Effect.gen(function* () {
    const { mayAttempt, plan, recorder, variant } = run
    const { name, networkMillis } = plan.services[service]!
    const tally = recorder.services[service]!
    const label = `${caller} -> ${name}`
    const choose = yield* makeChooser(run, service, label)
    const travel = sleep(networkMillis / 2)

    const send = (request: Request, parent: Attempt | undefined, call: Call | undefined) =>
      choose(request, (replica): Effect.Effect<void, unknown> => {
        if (!mayAttempt(request)) return Effect.never
        recorder.called(tally, request)
        const headers = variant.signals
          ? headersOf(call?.remainingMillis() ?? Infinity, call?.priority ?? request.priority)
          : NO_HEADERS
        const answer = servers[replica]!({ request, headers, parent })
        const exchange =
          networkMillis === 0
            ? answer
            : Effect.flatMap(Effect.zipRight(travel, Effect.exit(answer)), (exit) => Effect.zipRight(travel, exit))
        return Effect.catchAll(exchange, (reply) =>
          call === undefined
            ? Effect.fail(callFailed(name, reply.reason))
            : readReply(call, name, reply, variant.signals)
        )
      })

    const stage = variant.services.get(name)
    if (stage === undefined && isUser)
      return (request: Request) => Effect.suspend(() => send(request, undefined, undefined))

    // Even a policy without stages passes on its caller's deadline, and a do-not-retry that it is answered with.
    const policy = yield* policyOf(stage, label)
    return (request: Request, parent?: Attempt) => {
      let attempts = 0
      const hold = (change: number) => tally.held.add(recorder.now(), change)
      const attempt = (call: Call) =>
        bracket(
          () => {
            if (attempts++ === 0) hold(-1)
            return send(request, parent, call)
          },
          () => --attempts === 0 && hold(1)
        )
      const facts = {
        key: request.key,
        cost: request.cost,
        costs: request.costs,
        repeatable: repeatable === "unknown" ? undefined : repeatable
      }
      return bracket(
        () => {
          hold(1)
          return runRemote(policy, facts, attempt, { isIdempotent: repeatable === undefined })
        },
        () => hold(-1)
      )
    }
  })
