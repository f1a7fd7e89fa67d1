/**
 * Some services take one request at a time: a serial port, a subprocess, a connection with no multiplexing. A buffer
 * lets many fibers share one, as tower's does. When its worker dies, no caller is left waiting for an answer.
 */
import * as Cause from "effect/Cause"
import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Fiber from "effect/Fiber"
import * as FiberId from "effect/FiberId"
import type * as Scope from "effect/Scope"
import { contextOf, type Deadline, millisLeft } from "../../kernel/context.js"
import { deferredFork, forkBackground } from "../../kernel/background.js"
import type { Call, Restore } from "../../kernel/call.js"
import { BufferClosed, localError, Overloaded } from "../../kernel/errors.js"
import { gauges } from "../../kernel/metrics.js"
import { makeStandalone, nameOption } from "../../kernel/standalone.js"
import { rankOf } from "../../kernel/waitingRoom.js"
import { Gate, Ticket } from "../../lib/gate.js"
import * as Stage from "../../Stage.js"

export interface Options<Request, A, E = never, R = never, Service = void, R2 = never> {
  // npm run docs comments these from bufferOptions
  /**
   * Serves one request, with its caller's services and deadline. An error goes to the caller; a defect ends the worker.
   */
  readonly handle: (request: Request, service: Service) => Effect.Effect<A, E, R>
  /** Opens the service, in a scope that lasts as long as the worker. A failure ends the worker. Default: none. */
  readonly acquire?: Effect.Effect<Service, unknown, R2> | undefined
  /** How many requests may be queued, besides the one being served. A whole number from 1. Default: 1,024. */
  readonly capacity?: number | undefined
  /** Serves requests by priority, and within one by key in turn, and not in order of arrival. Default: `false`. */
  readonly byPriority?: boolean | undefined
  /** The `policy` label of its metrics and logs. Default: `"unnamed"`. */
  readonly name?: string | undefined
}

/** A buffer at one instant. */
export interface Snapshot {
  readonly status: "idle" | "busy" | "closed"
  readonly queued: number
  /** Callers that wait for a place in the queue. */
  readonly blocked: number
}

export interface RequestBuffer<in Request, out A, out E = never, out R = never> {
  /**
   * Waits for a place in the queue, and then for the answer. It fails with `Overloaded` only when the queue is full
   * and `LoadShed` forbids waiting, or when the caller's deadline passes before its turn.
   */
  readonly call: (request: Request) => Effect.Effect<A, E | BufferClosed | Overloaded, R>
  /** Waits only for a place, and yields the wait for the answer. A producer that uses it goes at the worker's pace. */
  readonly submit: (
    request: Request
  ) => Effect.Effect<Effect.Effect<A, E | BufferClosed | Overloaded>, BufferClosed | Overloaded, R>
  /** Waits until the worker has stopped, and says why. */
  readonly closed: Effect.Effect<BufferClosed>
  /** Its state, for a health endpoint. */
  readonly snapshot: Effect.Effect<Snapshot>
}

/** A request. It holds a place from one gate while it waits for the worker at another. */
class Job<A, E> extends Ticket {
  readonly place: Ticket
  readonly arrivedAt: number
  readonly placed = Deferred.unsafeMake<void, BufferClosed>(FiberId.none)
  readonly answer = Deferred.unsafeMake<A, E | BufferClosed | Overloaded>(FiberId.none)
  fiber: Fiber.RuntimeFiber<A, E> | undefined

  constructor(
    readonly call: Call,
    readonly deadline: Deadline | undefined,
    readonly start: () => Fiber.RuntimeFiber<A, E>,
    byPriority: boolean
  ) {
    super(1, byPriority ? rankOf(call) : 0, Infinity, byPriority ? call.key : undefined)
    this.place = new Ticket(1, this.rank, Infinity, this.key)
    this.arrivedAt = call.now()
  }
}

/** A gate for so many at once. It reads no time, so it is always told that the time is 0. */
const permits = (limit: number): Gate => {
  const gate: Gate = new Gate([{ opensAt: () => (gate.inFlight < limit ? 0 : Infinity) }])
  return gate
}

/**
 * Starts a worker that serves requests one at a time, until the scope closes.
 *
 * @example
 * const printer = yield* RequestBuffer.make({ acquire: openPort, handle: (page: Page, port) => port.print(page) })
 * yield* Effect.forEach(pages, printer.call, { concurrency: "unbounded" })
 */
export const make = <Request, A, E = never, R = never, Service = void, R2 = never>(
  options: Options<Request, A, E, R, Service, R2>
): Effect.Effect<RequestBuffer<Request, A, E, R>, never, R2 | Scope.Scope> =>
  descriptor.make(options as never) as Effect.Effect<RequestBuffer<Request, A, E, R>>

/** @internal */
export const bufferOptions = {
  handle: Stage.custom(
    (value): value is unknown => typeof value === "function",
    { expected: "a function", required: true },
    "Serves one request, with its caller's services and deadline. An error goes to the caller; a defect ends the worker."
  ),
  acquire: Stage.custom(
    Effect.isEffect,
    { expected: "an Effect" },
    "Opens the service, in a scope that lasts as long as the worker. A failure ends the worker."
  ),
  capacity: Stage.integer({ min: 1, default: 1024 }, "How many requests may be queued, besides the one being served."),
  byPriority: Stage.boolean(
    { default: false },
    "Serves requests by priority, and within one by key in turn, and not in order of arrival."
  ),
  name: nameOption
}

const descriptor = Stage.define({
  name: "request-buffer",
  constructorName: "RequestBuffer.make",
  options: bufferOptions,
  refusals: [Overloaded],
  create: ({ reporter, settings }) => start(settings as never, reporter)
})

const start = <Request, A, E, R, Service, R2>(
  options: Options<Request, A, E, R, Service, R2> & { readonly capacity: number },
  reporter: Stage.Reporter
): Effect.Effect<RequestBuffer<Request, A, E, R>, never, R2 | Scope.Scope> =>
  Effect.gen(function* () {
    const { acquire = Effect.void as Effect.Effect<Service>, byPriority = false, capacity, handle, name } = options
    const arrival = yield* Effect.makeLatch()
    const places = permits(capacity)
    const worker = permits(1)
    /** The jobs that the worker has not taken, in order of arrival. */
    const waiting = new Set<Job<A, E>>()
    const { callOf } = makeStandalone(reporter, name)
    const publishDepth = reporter.gauge(gauges.queueDepth)
    const publishInFlight = reporter.gauge(gauges.inFlight)
    const closed = yield* Deferred.make<BufferClosed>()
    let ending: { readonly cause: unknown } | undefined
    let service: Service
    let current: Job<A, E> | undefined

    /** The job that the worker's gate admitted last. */
    let next: Job<A, E> | undefined

    const publish = () => {
      publishDepth(waiting.size)
      publishInFlight(current === undefined ? 0 : 1)
    }

    /** The job that is being served keeps the worker until it has ended. */
    const dequeue = (job: Job<A, E>) => {
      if (!waiting.delete(job)) return
      if (job !== current) worker.leave(job, 0)
      places.leave(job.place, 0)
    }

    const join = (job: Job<A, E>) => {
      job.place.wake = () => {
        if (job.place.state !== "admitted") return
        worker.offer(job, 0)
        Deferred.unsafeDone(job.placed, Exit.void)
      }
      job.wake = () => {
        if (job.state !== "admitted") return
        next = job
        arrival.unsafeOpen()
      }
      waiting.add(job)
      places.offer(job.place, 0)
      publish()
    }

    const close = (cause: Cause.Cause<unknown>) =>
      Effect.suspend(() => {
        if (ending !== undefined) return Effect.void
        const isShutdown = Cause.isInterruptedOnly(cause)
        ending = { cause: isShutdown ? new Cause.InterruptedException("its scope was closed") : Cause.squash(cause) }
        if (!isShutdown) reporter.log("warning", `the buffer's worker has stopped: ${String(ending.cause)}`)
        const serving = current?.fiber
        const jobs = [...(current === undefined ? [] : [current]), ...waiting]
        // Those without a place go first, so that none is given the place of another.
        jobs.filter(({ place }) => place.state === "waiting").forEach(dequeue)
        jobs.toReversed().forEach(dequeue)
        current = undefined
        publish()
        for (const job of jobs) {
          const refusal = reporter.refuse(job.call, BufferClosed, ending)
          Deferred.unsafeDone(job.placed, refusal)
          Deferred.unsafeDone(job.answer, refusal)
        }
        Deferred.unsafeDone(closed, Exit.succeed(localError(BufferClosed, { policy: reporter.policy, ...ending })))
        return serving === undefined ? Effect.void : Fiber.interrupt(serving)
      })

    const serveNext = Effect.suspend(() => {
      const job = (current = next?.state === "admitted" ? next : undefined)
      next = undefined
      arrival.unsafeClose()
      if (job !== undefined) dequeue(job)
      publish()
      if (job === undefined) return arrival.await
      const settle = (exit: Exit.Exit<A, E | Overloaded>) => {
        current = undefined
        worker.leave(job, 0)
        return Deferred.done(job.answer, exit)
      }
      const now = job.call.now()
      if (millisLeft(job.deadline, now) === 0) {
        return settle(reporter.refuse(job.call, Overloaded, { reason: "deadline" }))
      }
      if (now > job.arrivedAt) reporter.emit(job.call, { _tag: "Queued", waitMillis: now - job.arrivedAt })
      return Effect.flatMap(Fiber.await((job.fiber = job.start())), (exit) =>
        // After a defect the service is in an unknown state, and could give the next caller this one's answer.
        Exit.isFailure(exit) && Cause.isDie(exit.cause)
          ? Effect.failCause(Cause.stripFailures(exit.cause))
          : settle(exit)
      )
    })

    // Callers hear of the end, and the request under way stops, before the service is released.
    yield* acquire.pipe(
      Effect.flatMap((acquired) => {
        service = acquired
        return Effect.forever(serveNext)
      }),
      Effect.onError(close),
      Effect.scoped,
      Effect.catchAllCause(() => Effect.void),
      forkBackground
    )
    // This covers a worker that is interrupted before it has started.
    yield* Effect.addFinalizer(() => close(Cause.interrupt(FiberId.none)))

    const withdraw = (job: Job<A, E>) =>
      Effect.suspend(() => {
        dequeue(job)
        publish()
        Deferred.unsafeDone(job.answer, Exit.interrupt(FiberId.none))
        return job.fiber === undefined ? Effect.void : Fiber.interrupt(job.fiber)
      })

    const awaitOrWithdraw = <B, X>(job: Job<A, E>, deferred: Deferred.Deferred<B, X>, restore: Restore) =>
      Effect.onInterrupt(restore(Deferred.await(deferred)), () => withdraw(job))

    const enqueue = (request: Request, restore: Restore) =>
      Effect.flatMap(deferredFork(Effect.suspend(() => handle(request, service))), (start) =>
        Effect.withFiberRuntime<Job<A, E>, BufferClosed | Overloaded>((fiber) => {
          const call = callOf(fiber)
          const { deadline, mayWait } = contextOf(fiber)
          if (ending !== undefined) return reporter.refuse(call, BufferClosed, ending)
          if (places.inFlight >= capacity && !mayWait) return reporter.refuse(call, Overloaded, { reason: "full" })
          const job = new Job(call, deadline, start, byPriority)
          join(job)
          return Effect.as(awaitOrWithdraw(job, job.placed, restore), job)
        })
      )

    return {
      call: (request) =>
        Effect.uninterruptibleMask((restore) =>
          Effect.flatMap(enqueue(request, restore), (job) => awaitOrWithdraw(job, job.answer, restore))
        ),
      submit: (request) =>
        Effect.uninterruptibleMask((restore) =>
          Effect.map(enqueue(request, restore), (job) =>
            Effect.uninterruptibleMask((later) => awaitOrWithdraw(job, job.answer, later))
          )
        ),
      closed: Deferred.await(closed),
      snapshot: Effect.sync(() => ({
        status: ending !== undefined ? "closed" : current === undefined ? "idle" : "busy",
        queued: places.inFlight,
        blocked: places.queued
      }))
    }
  })
