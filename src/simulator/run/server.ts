/**
 * The server side of one simulated replica: its real policy, and the handler behind it.
 */
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Fiber from "effect/Fiber"
import { idle } from "../../kernel/background.js"
import { withContext } from "../../kernel/context.js"
import { isInterruption } from "../../kernel/verdict.js"
import { makeServe } from "../../transport/procedures.js"
import { type Cancel, sleep } from "../../kernel/time.js"
import { isLost } from "./faults.js"
import { happens } from "./random.js"
import { callFailed } from "../errors.js"
import { Job, type Replica } from "./replica.js"
import { bracket, type Client, policyOf, type Server, type RunContext, type Attempt } from "./attempt.js"
import { CUT, failedWith, overQuota, replyTo, UNREACHABLE } from "./wire.js"

/** With `limitMillis`, it gives up after that long, and fails with `CUT`. */
type Handler = (attempt: Attempt, limitMillis?: number) => Effect.Effect<void, unknown>

const isAbandoned = (attempt: Attempt | undefined): boolean =>
  attempt !== undefined && (attempt.hasCallerLeft === true || isAbandoned(attempt.parent))

const makeHandler = (run: RunContext, service: number, replica: Replica, clients: ReadonlyArray<Client>): Handler => {
  const { plan, recorder, setTimer } = run
  const { calls, name, parallel } = plan.services[service]!
  const tally = recorder.services[service]!

  const callOthers = (attempt: Attempt): Effect.Effect<void, unknown> => {
    const { request } = attempt
    const due = calls.flatMap(({ share, times }, at) =>
      happens(request.rng, share) ? Array.from({ length: times }, () => clients[at]!) : []
    )
    if (due.length === 1) return due[0]!(request, attempt)
    return Effect.forEach(due, (client) => client(request, attempt), {
      concurrency: parallel ? "unbounded" : 1,
      discard: true
    })
  }

  return (attempt, limitMillis) => {
    let job: Job | undefined
    let cancelLimit: Cancel | undefined
    let wasCut = false
    const onStart = () => {
      const now = recorder.now()
      attempt.hasStarted = true
      tally.queue.add(now, -1)
      tally.started++
      tally.waitMillis += now - attempt.arrivedAt!
    }
    const work = Effect.async<void, unknown>((resume) => {
      job = new Job(attempt.request, onStart, (failure) => {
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
      Effect.flatMap(callOthers(attempt), () => (job!.hasCrashed ? Exit.fail(callFailed(name, "Down")) : Exit.void))
    return bracket(
      () => (calls.length === 0 ? work : Effect.flatMap(work, rest)),
      (exit) => {
        if (job === undefined) return
        cancelLimit?.()
        replica.release(job)
        recorder.worked(tally, job, wasCut || isInterruption(exit) || isAbandoned(attempt))
      }
    )
  }
}

const makeAnswer = (run: RunContext, service: number, handle: Handler): Effect.Effect<Server, unknown, unknown> => {
  const { emptyContext, plan, variant } = run
  const { calls, cancels, name } = plan.services[service]!
  const stage = variant.servers.get(name)
  if (stage === undefined && calls.length === 0) {
    // A shortcut: with no stages here or downstream, the middleware would only stop the work at the deadline.
    return Effect.succeed((attempt) =>
      Effect.mapError(handle(attempt, cancels ? attempt.headers.timeoutMillis : undefined), failedWith)
    )
  }
  if (stage === undefined && !cancels) {
    return Effect.succeed((attempt) => withContext(Effect.mapError(handle(attempt), failedWith), emptyContext))
  }
  return Effect.map(policyOf(stage, name), (policy): Server => {
    const serve = makeServe<Attempt, unknown>(
      {
        owner: "Scenario.run",
        headerOf: () => () => undefined,
        ignoresFile: true,
        pathOf: () => "",
        timeoutMillisOf: ({ headers }) => headers.timeoutMillis
      },
      policy,
      { key: ({ request }) => request.key, cost: ({ request }) => request.cost, priority: (v) => v.headers.priority }
    )
    return (attempt) => withContext(serve(attempt, handle(attempt), replyTo), emptyContext)
  })
}

/** A frozen process reads no call, and its policy and its timers send no answer. */
const pauseWhileFrozen = ({ recorder }: RunContext, { freezes }: Replica, answer: Server): Server => {
  if (freezes.length === 0) return answer
  const thaw: Effect.Effect<void> = Effect.suspend(() => {
    const now = recorder.now()
    const freeze = freezes.find(({ fromMillis, untilMillis }) => fromMillis <= now && now < untilMillis)
    return freeze === undefined ? Effect.void : Effect.zipRight(sleep(freeze.untilMillis - now), thaw)
  })
  return (attempt) =>
    Effect.flatMap(Effect.exit(Effect.flatMap(thaw, () => answer(attempt))), (exit) => Effect.zipRight(thaw, exit))
}

/** `clients` are the replica's own, one for each of its service's calls. */
export const makeServer = (
  run: RunContext,
  service: number,
  replica: Replica,
  clients: ReadonlyArray<Client>
): Effect.Effect<Server, unknown, unknown> =>
  Effect.map(makeAnswer(run, service, makeHandler(run, service, replica, clients)), (answer): Server => {
    const { countInFlight, plan, recorder } = run
    const { queue } = recorder.services[service]!
    const admit = pauseWhileFrozen(run, replica, (attempt) => {
      const waitMillis = replica.takeQuota()
      if (waitMillis === 0) return answer(attempt)
      recorder.refused("OverQuota")
      return Effect.fail(overQuota(waitMillis))
    })
    const receive: Server = (attempt) =>
      bracket(
        () => {
          countInFlight(1)
          queue.add((attempt.arrivedAt = recorder.now()), 1)
          return replica.phase.isDown ? Effect.fail(UNREACHABLE) : admit(attempt)
        },
        () => {
          countInFlight(-1)
          if (attempt.hasStarted !== true) queue.add(recorder.now(), -1)
        }
      )
    const receiveInOwnFiber: Server = (attempt) =>
      bracket(
        // `Fiber.join` would take on the fiber's refs, which belong to another process.
        () =>
          Effect.flatMap(Effect.flatMap(Effect.forkDaemon(Effect.exit(receive(attempt))), Fiber.await), Exit.flatten),
        (exit) => (attempt.hasCallerLeft = isInterruption(exit))
      )
    // A handler that cancels runs in its caller's fiber, and stops with it. Any other gets its own fiber.
    const deliver = plan.services[service]!.cancels ? receive : receiveInOwnFiber
    if (!plan.faults.some(({ kind }) => kind === "lost")) return deliver
    return (attempt) => Effect.suspend(() => (isLost(replica.phase, attempt.request) ? idle : deliver(attempt)))
  })
