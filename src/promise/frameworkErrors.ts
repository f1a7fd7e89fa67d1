/**
 * An SDK that is given `policy.fetch` wraps a refusal in an error of its own, which a framework would answer with 500.
 * This module shows such errors to the middleware before the framework's default error handler gets them.
 */
import { ambient } from "../kernel/ambient.js"
import { type ServerCall, serverCallOf } from "../transport/serverCall.js"

type Explain = (error: unknown, request: object) => void
type ErrorHandler = (error: unknown, request: object, response: object, next: (error: unknown) => void) => void

const watchedApps = new WeakSet<object>()

/** Adds an error handler behind the app's own ones, once. It passes every error on. */
export const watchExpressErrors = (request: object, explain: Explain): void => {
  const { app } = request as { readonly app?: { use?(handler: ErrorHandler): void } }
  if (typeof app?.use !== "function" || watchedApps.has(app)) return
  watchedApps.add(app)
  app.use((error, failed, _response, next) => {
    explain(error, failed)
    next(error)
  })
}

export interface Reply {
  getHeaders(): object
  send(payload: unknown): unknown
}

/** Fastify hands a handler's error to its error handlers through `reply.send`. */
export const watchFastifyErrors = (reply: Reply, explain: (error: unknown) => void): void => {
  const send = reply.send.bind(reply)
  const watched = (payload: unknown) => {
    if (payload instanceof Error) explain(payload)
    return send(payload)
  }
  reply.send = watched
}

/** Taken once, so that a test's fake timers do not leave the console watched. */
const { setTimeout } = globalThis

/** The last error that each request has logged in this turn of the event loop, if the console is being watched. */
let logged: WeakMap<ServerCall, Error> | undefined

/** Hono shows a handler's error to nobody outside the app, but logs it. This listens until the event loop's next turn. */
export const watchHonoErrors = (): void => {
  if (logged !== undefined) return
  const errors = (logged = new WeakMap())
  const log = console.error
  const watched = (...args: Array<unknown>) => {
    const call = serverCallOf(ambient())
    if (call !== undefined && args.length === 1 && args[0] instanceof Error) errors.set(call, args[0])
    log.apply(console, args)
  }
  console.error = watched
  setTimeout(() => {
    logged = undefined
    if (console.error === watched) console.error = log
  })
}

/** The error that Hono's default handler has just logged for a request, if it has. It logs none with a `getResponse`. */
export const loggedByHono = (call: ServerCall): Error | undefined => {
  const error = logged?.get(call)
  return error === undefined || "getResponse" in error ? undefined : error
}

export const isHonoErrorPage = (status: number, body: string | Uint8Array | undefined): boolean =>
  status === 500 && (typeof body === "string" ? body : new TextDecoder().decode(body)) === "Internal Server Error"
