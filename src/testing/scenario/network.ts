/**
 * Joins the replicas of one variant with its real policies: a client end for each caller of a service, and a server
 * end for each replica.
 */
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Fiber from "effect/Fiber"
import * as Balancer from "../../Balancer.js"
import { type Ambient, withAmbient } from "../../internal/ambient.js"
import type { Call } from "../../internal/call.js"
import { afterwards } from "../../internal/link.js"
import { isInterruption } from "../../internal/outcome.js"
import { runRemote } from "../../internal/remoteCall.js"
import { makeServe } from "../../internal/remoteHandler.js"
import { type SetTimer, sleep } from "../../internal/time.js"
import * as Policy from "../../Policy.js"
import { type Chance, happens } from "./chance.js"
import { callFailed } from "./errors.js"
import type { Plan, VariantPlan } from "./plan.js"
import type { Recorder } from "./recorder.js"
import { Job, Replica } from "./replica.js"
import { type Headers, headersOf, NO_HEADERS, readReply, type Reply, replyTo, UNREACHABLE, reasonOf } from "./wire.js"

/** One user's request, which every call that is made for it shares. */
export interface Request {
  readonly key: string
  readonly cost: number
  /** Its own, so that a request meets the same luck in every variant, as far as they treat it alike. */
  readonly chance: Chance
  attempts: number
}

/** One attempt, as its server sees it. */
interface Visit {
  readonly request: Request
  readonly headers: Headers
  /** The visit that made the call. */
  readonly parent: Visit | undefined
  arrivedAt: number
  hasStarted: boolean
  hasCallerLeft: boolean
}

export type Client = (request: Request, parent?: Visit) => Effect.Effect<void, unknown>
type Server = (visit: Visit) => Effect.Effect<void, Reply>

export interface Surroundings {
  readonly plan: Plan
  readonly variant: VariantPlan
  readonly recorder: Recorder
  readonly setTimer: SetTimer
  /** What a process knows of a call before it has read the request. */
  readonly blank: Ambient
  /** Counts an attempt, and says whether the run is still within its limits. */
  readonly mayAttempt: (request: Request) => boolean
  readonly countInFlight: (change: number) => void
}

const isAbandoned = (visit: Visit | undefined): boolean =>
  visit !== undefined && (visit.hasCallerLeft || isAbandoned(visit.parent))

/** Pairs `enter` with `leave`, however the effect that it gives ends. */
const between = <A, E>(enter: () => Effect.Effect<A, E>, leave: (exit: Exit.Exit<A, E>) => void) =>
  Effect.uninterruptibleMask((restore) => afterwards(restore(enter()), leave))

const policyOf = (stage: Policy.Stage | undefined, name: string) => Policy.make(stage ? [stage] : [], { name })

export class Network {
  /** By service, and then by replica. */
  readonly replicas: ReadonlyArray<ReadonlyArray<Replica>>
  readonly #servers: ReadonlyArray<Array<Server>>

  constructor(private readonly around: Surroundings) {
    const { plan, recorder, setTimer } = around
    this.replicas = plan.services.map((service) =>
      Array.from({ length: service.replicas }, () => new Replica(service, () => recorder.now(), setTimer))
    )
    this.#servers = plan.services.map(() => [])
  }

  /** Builds every service's policies. */
  start(): Effect.Effect<void, unknown, unknown> {
    return Effect.forEach(this.replicas, (replicas, service) =>
      Effect.forEach(replicas, (replica) =>
        Effect.map(this.#makeServer(service, replica), (server) => this.#servers[service]!.push(server))
      )
    )
  }

  /** The end from which one process calls a service. */
  makeClient(caller: string, service: number, repeatable: boolean): Effect.Effect<Client, unknown, unknown> {
    return Effect.gen(this, function* () {
      const { plan, recorder, variant } = this.around
      const { name } = plan.services[service]!
      const label = `${caller} -> ${name}`
      const policy = yield* policyOf(variant.services.get(name), label)
      const choose = yield* this.#makeChooser(service, label)
      const { held } = recorder.services[service]!

      const client: Client = (request, parent) => {
        let attempts = 0
        const attempt = (call: Call) =>
          between(
            () => {
              if (attempts++ === 0) held.add(recorder.now(), -1)
              return choose((replica) => this.#send(service, replica, call, request, parent))
            },
            () => --attempts === 0 && held.add(recorder.now(), 1)
          )
        const facts = { key: request.key, cost: request.cost, repeatable: repeatable ? undefined : false }
        return between(
          () => {
            held.add(recorder.now(), 1)
            return runRemote(policy, facts, attempt)
          },
          () => held.add(recorder.now(), -1)
        )
      }
      return client
    })
  }

  #makeChooser(service: number, label: string): Effect.Effect<Balancer.Balancer<number>["use"]> {
    const { name, replicas } = this.around.plan.services[service]!
    const balancing = this.around.variant.balancers.get(name) ?? (replicas === 1 ? "round-robin" : {})
    if (balancing === "round-robin") {
      let turn = 0
      return Effect.succeed((f) => Effect.suspend(() => f(turn++ % replicas)))
    }
    const endpoints = Array.from({ length: replicas }, (_, index) => index)
    return Effect.map(Balancer.make({ ...balancing, endpoints, name: label }), ({ use }) => use)
  }

  #send(service: number, replica: number, call: Call, request: Request, parent: Visit | undefined) {
    const { mayAttempt, plan, recorder, variant } = this.around
    if (!mayAttempt(request)) return Effect.never
    const { name, networkMillis } = plan.services[service]!
    recorder.called(recorder.services[service]!)
    const headers = variant.signals ? headersOf(call) : NO_HEADERS
    const visit = { request, headers, parent, arrivedAt: 0, hasStarted: false, hasCallerLeft: false }
    let exchange = this.#servers[service]![replica]!(visit)
    if (networkMillis > 0) {
      const travel = sleep(networkMillis / 2)
      exchange = Effect.flatMap(Effect.zipRight(travel, Effect.exit(exchange)), (exit) => Effect.zipRight(travel, exit))
    }
    return Effect.catchAll(exchange, (reply) => readReply(call, name, reply, variant.signals))
  }

  #makeServer(index: number, replica: Replica): Effect.Effect<Server, unknown, unknown> {
    return Effect.gen(this, function* () {
      const { blank, countInFlight, plan, recorder, variant } = this.around
      const { cancels, name } = plan.services[index]!
      const { queue } = recorder.services[index]!
      const handle = yield* this.#makeHandler(index, replica)
      const stage = variant.servers.get(name)
      const serve = makeServe<Visit, unknown>(
        "Scenario.run",
        yield* policyOf(stage, name),
        { key: ({ request }) => request.key, cost: ({ request }) => request.cost, priority: (v) => v.headers.priority },
        ({ headers }) => headers.timeoutMillis
      )
      const answer: Server =
        cancels || stage !== undefined
          ? (visit) => serve(visit, handle(visit), replyTo)
          : (visit) =>
              Effect.mapError(handle(visit), (error): Reply => {
                return { reason: reasonOf(error), kind: "failed", retryAfterMillis: undefined }
              })

      const receive: Server = (visit) =>
        between(
          () => {
            countInFlight(1)
            queue.add((visit.arrivedAt = recorder.now()), 1)
            return replica.isDown ? Effect.fail(UNREACHABLE) : withAmbient(answer(visit), blank)
          },
          () => {
            countInFlight(-1)
            if (!visit.hasStarted) queue.add(recorder.now(), -1)
          }
        )
      // In its caller's fiber, a handler stops when the caller does. In one of its own, it goes on.
      if (cancels) return receive
      return (visit: Visit) =>
        between(
          () => Effect.flatten(Effect.flatMap(Effect.forkDaemon(Effect.exit(receive(visit))), joined)),
          (exit) => (visit.hasCallerLeft = isInterruption(exit))
        )
    })
  }

  #makeHandler(index: number, replica: Replica) {
    return Effect.gen(this, function* () {
      const { plan, recorder } = this.around
      const { calls, name, parallel } = plan.services[index]!
      const tally = recorder.services[index]!
      const clients = yield* Effect.forEach(calls, (each) => this.makeClient(name, each.service, each.repeatable))

      const callOthers = (visit: Visit): Effect.Effect<void, unknown> => {
        const { request } = visit
        const due = calls.flatMap(({ share, times }, at) =>
          happens(request.chance, share) ? Array.from({ length: times }, () => clients[at]!) : []
        )
        const concurrency = parallel && due.length > 1 ? "unbounded" : undefined
        return Effect.forEach(due, (client) => client(request, visit), { concurrency, discard: true })
      }

      return (visit: Visit): Effect.Effect<void, unknown> => {
        let job: Job | undefined
        const onStart = () => {
          const now = recorder.now()
          visit.hasStarted = true
          tally.queue.add(now, -1)
          tally.started++
          tally.waitMillis += now - visit.arrivedAt
        }
        const work = Effect.async<void, unknown>((resume) => {
          job = new Job(visit.request.chance, onStart, (failure) => {
            if (failure === "QueueFull") recorder.refused(failure)
            resume(failure === undefined ? Exit.void : Exit.fail(callFailed(name, failure)))
          })
          replica.submit(job)
        })
        const survive = () => (job!.isLost ? Exit.fail(callFailed(name, "Down")) : Exit.void)
        return between(
          () =>
            calls.length === 0
              ? work
              : work.pipe(
                  Effect.flatMap(() => callOthers(visit)),
                  Effect.flatMap(survive)
                ),
          (exit) => {
            if (job === undefined) return
            recorder.now()
            replica.release(job)
            tally.workMillis += job.workMillis
            if (isInterruption(exit) || isAbandoned(visit)) tally.wastedSeconds.add(job.workMillis / 1000)
          }
        )
      }
    })
  }
}

/** Unlike `Fiber.join`, it takes none of the fiber's refs, which belong to another process. */
const joined = <A>(fiber: Fiber.Fiber<A>): Effect.Effect<A> => Effect.flatten(Fiber.await(fiber))
