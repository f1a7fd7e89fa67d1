/**
 * The end at which one simulated replica takes calls: its real policy, and the handler behind it.
 */
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Fiber from "effect/Fiber"
import { withContext } from "../../kernel/context.js"
import { isInterruption } from "../../kernel/verdict.js"
import { makeServe } from "../../transport/server.js"
import type { Cancel } from "../../kernel/time.js"
import { happens } from "./random.js"
import { callFailed } from "../errors.js"
import { Job, type Replica } from "./replica.js"
import { between, type Client, policyOf, type Server, type Surroundings, type Visit } from "./attempt.js"
import { CUT, failedWith, replyTo, UNREACHABLE } from "./wire.js"

/** With `limitMillis`, it gives up after that long, and fails with `CUT`. */
type Handler = (visit: Visit, limitMillis?: number) => Effect.Effect<void, unknown>

const isAbandoned = (visit: Visit | undefined): boolean =>
  visit !== undefined && (visit.hasCallerLeft || isAbandoned(visit.parent))

const makeHandler = (
  around: Surroundings,
  service: number,
  replica: Replica,
  clients: ReadonlyArray<Client>
): Handler => {
  const { plan, recorder, setTimer } = around
  const { calls, name, parallel } = plan.services[service]!
  const tally = recorder.services[service]!

  const callOthers = (visit: Visit): Effect.Effect<void, unknown> => {
    const { request } = visit
    const due = calls.flatMap(({ share, times }, at) =>
      happens(request.chance, share) ? Array.from({ length: times }, () => clients[at]!) : []
    )
    if (due.length === 1) return due[0]!(request, visit)
    return Effect.forEach(due, (client) => client(request, visit), {
      concurrency: parallel ? "unbounded" : 1,
      discard: true
    })
  }

  return (visit, limitMillis) => {
    let job: Job | undefined
    let cancelLimit: Cancel | undefined
    let wasCut = false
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
      if (limitMillis === undefined) return
      cancelLimit = setTimer(limitMillis, () => {
        wasCut = true
        resume(Exit.fail(CUT))
      })
    })
    const rest = () =>
      Effect.flatMap(callOthers(visit), () => (job!.isLost ? Exit.fail(callFailed(name, "Down")) : Exit.void))
    return between(
      () => (calls.length === 0 ? work : Effect.flatMap(work, rest)),
      (exit) => {
        if (job === undefined) return
        cancelLimit?.()
        replica.release(job)
        recorder.worked(tally, job, wasCut || isInterruption(exit) || isAbandoned(visit))
      }
    )
  }
}

const makeAnswer = (
  around: Surroundings,
  service: number,
  handle: Handler
): Effect.Effect<Server, unknown, unknown> => {
  const { blank, plan, variant } = around
  const { calls, cancels, name } = plan.services[service]!
  const stage = variant.servers.get(name)
  if (stage === undefined && calls.length === 0) {
    // With no stage here and none beneath, all that the middleware would do is stop the work at the deadline.
    return Effect.succeed((visit) =>
      Effect.mapError(handle(visit, cancels ? visit.headers.timeoutMillis : undefined), failedWith)
    )
  }
  if (stage === undefined && !cancels) {
    return Effect.succeed((visit) => withContext(Effect.mapError(handle(visit), failedWith), blank))
  }
  return Effect.map(policyOf(stage, name), (policy): Server => {
    const serve = makeServe<Visit, unknown>(
      "Scenario.run",
      policy,
      { key: ({ request }) => request.key, cost: ({ request }) => request.cost, priority: (v) => v.headers.priority },
      ({ headers }) => headers.timeoutMillis
    )
    return (visit) => withContext(serve(visit, handle(visit), replyTo), blank)
  })
}

/** `clients` are the replica's own, one for each of its service's calls. */
export const makeServer = (
  around: Surroundings,
  service: number,
  replica: Replica,
  clients: ReadonlyArray<Client>
): Effect.Effect<Server, unknown, unknown> =>
  Effect.map(makeAnswer(around, service, makeHandler(around, service, replica, clients)), (answer): Server => {
    const { countInFlight, plan, recorder } = around
    const { queue } = recorder.services[service]!
    const receive: Server = (visit) =>
      between(
        () => {
          countInFlight(1)
          queue.add((visit.arrivedAt = recorder.now()), 1)
          return replica.isDown ? Effect.fail(UNREACHABLE) : answer(visit)
        },
        () => {
          countInFlight(-1)
          if (!visit.hasStarted) queue.add(recorder.now(), -1)
        }
      )
    // In its caller's fiber, a handler stops when the caller does. In one of its own, it goes on.
    if (plan.services[service]!.cancels) return receive
    return (visit) =>
      between(
        // `Fiber.join` would take on the fiber's refs, which belong to another process.
        () => Effect.flatMap(Effect.flatMap(Effect.forkDaemon(Effect.exit(receive(visit))), Fiber.await), Exit.flatten),
        (exit) => (visit.hasCallerLeft = isInterruption(exit))
      )
  })
