/**
 * What the servers of remote procedure calls share: Effect RPC, gRPC and the simulator's.
 */
import type * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import { interrupt } from "../compat/fiber.js"
import type { Session } from "../compat/httpConnection.js"
import { uninterruptibleMask } from "../compat/regions.js"
import { afterwards } from "../kernel/chain.js"
import { changeContext } from "../kernel/context.js"
import { isRefusal, originOf, type TimedOut } from "../kernel/errors.js"
import type { Policy } from "../kernel/policy.js"
import { errorOf, unwrap } from "../kernel/verdict.js"
import { forClient, isProblem, type Problem } from "./problem.js"
import { withFound } from "./lookUp.js"
import { type AnyOptions, checkOptions, type Protocol } from "./requestOptions.js"
import { Server } from "./server.js"
import { errorsOf, ServerCall } from "./serverCall.js"

export interface ProcedureProtocol<Request> extends Omit<Protocol<Request>, "isHttp"> {
  /** Whether the handler lasts as long as its client reads. */
  readonly isStream?: (request: Request) => boolean
  /** The HTTP/2 session that the request came on, which a drain sends GOAWAY. */
  readonly sessionOf?: (request: Request) => Session | undefined
  /** Whether an error of the handler's turns down a bad request. */
  readonly isBadRequest?: (error: unknown) => boolean
}

export interface Failed<E> {
  readonly cause: Cause.Cause<E>
  readonly error: unknown
  /**
   * - `refused`: the server's own policy turned the call away, and the handler did not start.
   * - `cut`: the time that the caller sent ran out.
   * - `failed`: anything else, a refusal that the handler met downstream included.
   */
  readonly kind: "refused" | "cut" | "failed"
  readonly gaveUp: boolean
  /** What the option `respond` gave for an error of this library. */
  readonly response?: unknown
}

/** Gives the effect, to be run once, that handles a request. `onFailure` makes the transport's answer out of a failure. */
export type Serve<Request, X> = <A, E, R, E2>(
  request: Request,
  handler: Effect.Effect<A, E, R>,
  onFailure: (failed: Failed<E | X | TimedOut>) => Effect.Effect<never, E2>
) => Effect.Effect<A, E2, R>

const failedOf = <E>(cause: Cause.Cause<E>, call?: ServerCall): Failed<E> => {
  const error = unwrap(errorOf(Exit.failCause(cause)))
  const isCut = call?.caller !== undefined && originOf(error)?.deadlineOwner === call.caller
  const isRefused = call?.hasStarted === false && isRefusal(error) && call.owns(error)
  return { cause, error, kind: isCut ? "cut" : isRefused ? "refused" : "failed", gaveUp: call?.gaveUp === true }
}

export const makeServe = <Request, X>(
  procedures: ProcedureProtocol<Request>,
  policy: Policy<X>,
  options: AnyOptions<Request> & { readonly respond?: ((problem: Problem, request: Request) => unknown) | undefined }
): Serve<Request, X> => {
  const { isBadRequest = () => false, isStream, sessionOf } = procedures
  const protocol = { ...procedures, isHttp: false }
  checkOptions(protocol, options)
  const server = new Server(protocol, policy, options)
  const { respond } = options

  const withResponse = <E>(failed: Failed<E>, request: Request): Effect.Effect<Failed<E>> => {
    const { error } = failed
    if (respond === undefined || !isProblem(error)) return Effect.succeed(failed)
    // An error that Effect can yield is an Effect too, and is not to be run.
    const made = Effect.sync(() => ({ ...failed, response: respond(forClient(error), request) }))
    return Effect.catchAllCause(made, (cause) => Effect.as(Effect.logError("respond failed", cause), failed))
  }

  return <A, E, R, E2>(
    request: Request,
    handler: Effect.Effect<A, E, R>,
    onFailure: (failed: Failed<E | X | TimedOut>) => Effect.Effect<never, E2>
  ) => {
    let call: ServerCall | undefined
    const guarded = uninterruptibleMask((restore) =>
      Effect.withFiberRuntime<A, E | X | TimedOut, R>((fiber) => {
        const own = (call = new ServerCall({
          session: sessionOf?.(request),
          verdictOf: (exit) => (errorsOf(exit).some(isBadRequest) ? "ignore" : undefined),
          isPacedByCaller: () => isStream?.(request) === true,
          abort: () => interrupt(fiber)
        }))
        return afterwards(restore(Effect.suspend(() => server.admit(request, own, handler))), (exit) => own.end(exit))
      })
    )
    const chosen = Effect.suspend(() => withFound(server.skips(request), (skips) => (skips ? handler : guarded)))
    // An in-memory transport runs the handler with its caller's fiber refs, but the two are still separate calls.
    const separate = changeContext(chosen, (context) => ({ ...context, call: undefined }))
    return Effect.catchAllCause(separate, (cause) =>
      Effect.flatMap(withResponse(failedOf(cause, call), request), onFailure)
    )
  }
}
