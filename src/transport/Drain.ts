/**
 * A server that just stops cuts the requests that it is running, and those that are on their way to it. A drain fails
 * the readiness check, serves on until load balancers have noticed, and then turns new requests away and lets the others
 * finish. It covers every middleware that was made from the policy: HTTP, RPC, gRPC and the promise ones.
 *
 * A drain is final. From its start, HTTP/1 responses say `Connection: close`. Without a load balancer that checks
 * readiness, a POST whose caller was silent all through the drain can still meet the closing, and is not repeated.
 */
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import type * as Scope from "effect/Scope"
import { followBlock } from "../kernel/fileBlocks.js"
import { checkOf } from "../kernel/options.js"
import { type Policy, policyStateOf } from "../kernel/policy.js"
import { sleep, type Time, timeOf } from "../kernel/time.js"
import { showMillis } from "../lib/showMillis.js"
import { checkPolicy } from "./client.js"
import { type Requests, requestsOf } from "./requests.js"

export interface Options {
  /**
   * How long the server goes on taking requests after `isDraining` has turned true, since load balancers go on sending
   * them until they notice. A duration from 0. Default: 5 seconds, or `timeout` if that is shorter.
   */
  readonly delay?: Duration.DurationInput | undefined
  /** How long requests may go on after that. Those that are left are then cut. A duration from 0. Default: 20 seconds. */
  readonly timeout?: Duration.DurationInput | undefined
  /**
   * How long the server goes on refusing after its last request, so that busy callers learn of it before their
   * connections close. A duration from 0. Default: 1 second.
   */
  readonly linger?: Duration.DurationInput | undefined
}

export interface Result {
  /** The requests that were cut at the time limit. */
  readonly cut: number
}

/**
 * Callers are asked to stay away for this share of `linger`. So a busy one comes back while the server lingers, and is
 * then asked to stay away until it has closed. A request that met the closing could not safely be sent again.
 */
const WAIT_SHARE = 0.25
/** Kubernetes takes a few seconds to stop sending to a pod, and by default kills it after 30. */
const DELAY_MILLIS = 5000
/** The longest wait for requests that were cut to end. */
const CLEAN_UP_MILLIS = 1000

const untilIdle = (requests: Requests, limitMillis: number): Effect.Effect<void> =>
  Effect.suspend(() => {
    if (requests.open.size === 0) return Effect.void
    const idle = Effect.async<void>((resume) => {
      const wake = () => resume(Effect.void)
      if (requests.open.size === 0) wake()
      requests.onIdle.add(wake)
      return Effect.sync(() => requests.onIdle.delete(wake))
    })
    return Effect.raceFirst(Effect.interruptible(idle), Effect.interruptible(sleep(limitMillis)))
  })

const timesOf = (owner: string, { delay, linger, timeout }: Options) => {
  const check = checkOf(owner)
  const timeoutMillis = check.millis("timeout", timeout ?? "20 seconds")
  const delayMillis = check.millis("delay", delay ?? Math.min(DELAY_MILLIS, timeoutMillis))
  return { delayMillis, timeoutMillis, lingerMillis: check.millis("linger", linger ?? "1 second") }
}

/** Checks the options, and gives the effect that drains. A file's `server.drain`, as it is by then, goes before them. */
const prepare = (owner: string, policy: Policy<unknown>, options: Options): Effect.Effect<Result> => {
  checkPolicy(owner, policy)
  timesOf(owner, options)
  const currentTimes = followBlock(policy, "server", ({ drain }) =>
    timesOf(owner, { ...options, ...(drain as Options) })
  )
  const requests = requestsOf(policy)
  const { name } = policyStateOf(policy)

  return Effect.gen(function* () {
    const time = yield* Effect.withFiberRuntime<Time>((fiber) => Effect.succeed(timeOf(fiber)))
    const { delayMillis, lingerMillis, timeoutMillis } = currentTimes()
    requests.beginDrain()
    if (delayMillis > 0 && requests.waitMillis === undefined) {
      yield* Effect.logInfo(`${name}: draining; new requests are served for ${showMillis(delayMillis)} more`)
      yield* sleep(delayMillis)
    }

    let closesAt = -Infinity
    requests.refuse(() => Math.max(0, closesAt - time.now()) + lingerMillis * WAIT_SHARE)
    yield* untilIdle(requests, timeoutMillis)

    const cut = requests.abortAll()
    if (cut > 0) yield* Effect.logWarning(`${name}: requests cut at the drain's time limit: ${cut}`)
    closesAt = time.now() + lingerMillis
    yield* sleep(lingerMillis)
    // Handlers that were cut return their leases as they end, and the store must still be open for that.
    yield* untilIdle(requests, CLEAN_UP_MILLIS)
    return { cut }
  })
}

/** Starts a drain, and waits for its end. A drain is final. */
export const run = (policy: Policy<unknown>, options: Options = {}): Effect.Effect<Result> =>
  Effect.suspend(() => prepare("Drain.run", policy, options))

/**
 * Drains when the scope closes, as it does on SIGTERM under `runMain`. Yield it after starting the server, since
 * finalizers run last first.
 *
 * @example
 * yield* router.pipe(HttpServerPolicy.middleware(admission), HttpServer.serveEffect())
 * yield* Drain.onShutdown(admission)
 */
export const onShutdown = (policy: Policy<unknown>, options: Options = {}): Effect.Effect<void, never, Scope.Scope> =>
  Effect.suspend(() => {
    const drain = prepare("Drain.onShutdown", policy, options)
    return Effect.addFinalizer(() => drain)
  })

/**
 * A server's layer that drains before it stops. `policy` is the service's tag.
 *
 * @example
 * HttpServer.serve(app).pipe(Drain.beforeStop(Admission), Layer.provide(Admission.Default))
 */
export const beforeStop =
  <R2>(policy: Effect.Effect<Policy<unknown>, never, R2>, options: Options = {}) =>
  <A, E, R>(server: Layer.Layer<A, E, R>): Layer.Layer<A, E, R | Exclude<R2, A>> =>
    Layer.provideMerge(
      Layer.scopedDiscard(Effect.flatMap(policy, (built) => onShutdown(built, options))) as Layer.Layer<
        never,
        never,
        R2
      >,
      server
    )

/** Whether a drain has begun, for a readiness check. */
export const isDraining = (policy: Policy<unknown>): Effect.Effect<boolean> =>
  Effect.sync(() => requestsOf(policy).isDraining)
