/**
 * Runs one variant of a scenario inside a simulation: it builds the policies, sets the faults, and plays the users.
 */
import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import { interrupt } from "../../compat/fiber.js"
import { millisOf } from "../../compat/clock.js"
import { NO_CONTEXT, withContext } from "../../kernel/context.js"
import { errorOf } from "../../kernel/verdict.js"
import { type AnyFiber, type SetTimer, sleep, timeOf } from "../../kernel/time.js"
import { type Clairvoyant, makeClairvoyant } from "../ceiling/clairvoyant.js"
import { phasesOf } from "./faults.js"
import { arrivalsOf } from "./arrivals.js"
import { type Rng, rngOf, split } from "./random.js"
import { makeClient } from "./client.js"
import { TooLarge } from "../errors.js"
import { count, limits } from "../limits.js"
import type { LoadPlan, Plan, VariantPlan } from "../scenario/plan.js"
import { Recorder } from "../report/recorder.js"
import { Replica } from "./replica.js"
import type { VariantReport } from "../report/report.js"
import { makeServer } from "./server.js"
import type { CallPlan } from "../scenario/services.js"
import type { Client, Server, RunContext } from "./attempt.js"
import type { Recording, Request } from "./request.js"
import { withRunStore } from "./store.js"
import { reasonOf } from "./wire.js"

const ATTEMPTS_PER_PROGRESS = 256

class VariantRun {
  readonly #recorder: Recorder
  readonly #run: RunContext
  readonly #clairvoyant: Clairvoyant
  /** By service, and then by replica. */
  readonly #replicas: ReadonlyArray<ReadonlyArray<Replica>>
  #clock = (): number => 0
  #finish: (exit: Exit.Exit<void, TooLarge>) => void = () => {}
  /** What the run still waits for: each flow that sends, each open request, and the end of the duration. */
  #pending = 1
  #inFlight = 0
  #attempts = 0
  /** Completes when the run ends. If the run ends before anything waits, this holds its outcome. */
  #ended: Effect.Effect<void, TooLarge> = Effect.async((resume) => void (this.#finish = resume))

  constructor(
    private readonly plan: Plan,
    private readonly variant: VariantPlan,
    private readonly fiber: AnyFiber,
    private readonly onProgress: (share: number) => void,
    private readonly recording: Recording | undefined
  ) {
    const time = timeOf(fiber)
    const recorder = (this.#recorder = new Recorder(plan, () => this.#clock()))
    const setTimer: SetTimer = (delayMillis, task) => time.setTimer(fiber, delayMillis, task)
    this.#clairvoyant = makeClairvoyant(plan)
    this.#replicas = plan.services.map((_, service) =>
      phasesOf(plan, service).map(
        (phases) => new Replica(plan.services[service]!, phases, () => recorder.now(), setTimer)
      )
    )
    this.#run = {
      plan,
      variant,
      recorder,
      setTimer,
      emptyContext: {
        ...NO_CONTEXT,
        observer: { event: (event) => recorder.event(event), attempt: (_, attempt) => attempt }
      },
      mayAttempt: (request) => this.#mayAttempt(request),
      countInFlight: (change) => this.#countInFlight(change)
    }
  }

  run(seed: number): Effect.Effect<VariantReport, unknown, unknown> {
    return Effect.gen(this, function* () {
      const { durationMillis, loads } = this.plan
      const clients = yield* this.#connect()

      // A user's stage may have taken time to build.
      const { clock } = timeOf(this.fiber)
      const beganAt = millisOf(clock)
      this.#clock = () => millisOf(clock) - beganAt
      for (const replica of this.#replicas.flat()) replica.scheduleFaults()
      this.#run.setTimer(durationMillis, () => this.#settle())

      const rng = rngOf(seed)
      for (const [index, { arrivals, flows, priority }] of loads.entries()) {
        const ofLoad = split(rng)
        const send = this.#sender(index, clients[index]!)
        for (const flow of flows) {
          const ofRequests = split(ofLoad)
          const times = this.recording?.times ?? arrivalsOf(flow, arrivals, split(ofLoad))
          const play = this.#play(times[Symbol.iterator](), (at) => send(at, split(ofRequests)))
          this.#pending++
          yield* Effect.forkScoped(withContext(play, { ...this.#run.emptyContext, priority }))
        }
      }
      yield* this.#ended
      return this.#recorder.report(this.variant.name)
    })
  }

  /** Builds every policy, and yields the clients of each load. */
  #connect(): Effect.Effect<ReadonlyArray<ReadonlyArray<Client>>, unknown, unknown> {
    return Effect.gen(this, function* () {
      const { loads, services } = this.plan
      const servers = services.map((): Array<Server> => [])
      const clientOf = (caller: string, isUser: boolean, { repeatable, service }: CallPlan | LoadPlan) =>
        makeClient(this.#run, { caller, isUser, repeatable, service }, servers[service]!)
      for (const [service, { calls, name }] of services.entries()) {
        for (const replica of this.#replicas[service]!) {
          const clients = yield* Effect.forEach(calls, (call) => clientOf(name, false, call))
          servers[service]!.push(yield* makeServer(this.#run, service, replica, clients))
        }
      }
      return yield* Effect.forEach(loads, (load) =>
        Effect.replicateEffect(clientOf(load.name, true, load), load.clients)
      )
    })
  }

  #play(arrivals: Iterator<number, void>, send: (at: number) => Effect.Effect<void>): Effect.Effect<void> {
    const next: Effect.Effect<void> = Effect.suspend(() => {
      const { done, value: at } = arrivals.next()
      if (done === true) return Effect.sync(() => this.#settle())
      return Effect.flatMap(sleep(at - this.#clock()), () => Effect.zipRight(send(at), next))
    })
    return next
  }

  #sender(load: number, clients: ReadonlyArray<Client>): (at: number, rng: Rng) => Effect.Effect<void> {
    const { cost, keys, name, patienceMillis, priority } = this.plan.loads[load]!
    const { recording } = this
    let sent = 0
    return (at, rng) => {
      const firstState = rng.getState()
      const row = sent++
      const key = recording ? recording.keyOf(row) : keys === 1 ? name : `${name}-${Math.floor(rng.number() * keys)}`
      const sentAt = this.#recorder.now()
      // The clock may read a rounding error short of a burst's instant, so the plan's own time decides.
      const isScored = this.#recorder.isScored(load, at)
      const recordedWork = recording && (() => recording.workOf(row, request.attempts, this.#clock(), rng))
      const request: Request = {
        load,
        sentAt,
        isScored,
        key,
        cost,
        ...recording?.costOf(row),
        priority,
        rng,
        firstState,
        recordedWork,
        attempts: 0
      }
      this.#recorder.sent(request, recording?.isPossible(row) ?? this.#clairvoyant(load, at, request))
      const call = clients[row % clients.length]!(request)
      this.#pending++
      this.#countInFlight(1)
      return Effect.map(Effect.forkDaemon(Effect.exit(call)), (user) => {
        const cancel = this.#run.setTimer(patienceMillis, () => interrupt(user, this.fiber))
        user.addObserver((outer) => {
          cancel()
          const exit = Exit.flatten(outer)
          if (exit._tag === "Failure" && Cause.isDie(exit.cause)) this.#end(Exit.die(Cause.squash(exit.cause)))
          const error = errorOf(exit)
          const failure = exit._tag === "Success" ? undefined : error === undefined ? "Left" : reasonOf(error)
          this.#recorder.ended(request, failure)
          if (failure === undefined) recording?.onSuccess(row)
          this.#countInFlight(-1)
          this.#settle()
        })
      })
    }
  }

  #settle(): void {
    if (--this.#pending === 0) this.#end(Exit.void)
  }

  #end(exit: Exit.Exit<void, TooLarge>): void {
    if (Exit.isExit(this.#ended)) return
    this.#ended = exit
    this.#finish(exit)
  }

  #refuse(what: string, advice: string): void {
    const { name } = this.variant
    const at = `${(this.#clock() / 1000).toFixed(1)} s`
    const message = `the variant ${JSON.stringify(name)} is too large to simulate: by ${at}, ${what}; ${advice}`
    this.#end(Exit.fail(new TooLarge({ variant: name, message })))
  }

  #countInFlight(change: number): void {
    this.#inFlight += change
    if (change > 0 && this.#inFlight === limits.inFlight + 1) {
      const advice = "lower the load or the patience, or bound the services' queues"
      this.#refuse(`more than ${count(limits.inFlight)} requests and calls were in flight`, advice)
    }
  }

  #mayAttempt(request: Request): boolean {
    if (++request.attempts === limits.attemptsOfOneRequest + 1) {
      const advice = "allow fewer retries, or give them a backoff or a budget"
      this.#refuse(`one request had made more than ${count(limits.attemptsOfOneRequest)} attempts`, advice)
    }
    if (++this.#attempts === limits.attempts + 1) {
      this.#refuse(`it had made more than ${count(limits.attempts)} attempts`, "lower the load or the duration")
    }
    if (this.#attempts % ATTEMPTS_PER_PROGRESS === 0) this.onProgress(this.#clock() / this.plan.durationMillis)
    return !Exit.isExit(this.#ended)
  }
}

/** It must run inside `Simulation.run`, which stops whatever is still at work when it ends. */
export const runVariant = (
  plan: Plan,
  variant: VariantPlan,
  seed: number,
  onProgress: (share: number) => void,
  recording?: Recording
): Effect.Effect<VariantReport, unknown, unknown> =>
  Effect.scoped(
    withRunStore(
      Effect.withFiberRuntime<VariantReport, unknown, unknown>((fiber) =>
        new VariantRun(plan, variant, fiber, onProgress, recording).run(seed)
      )
    )
  )
