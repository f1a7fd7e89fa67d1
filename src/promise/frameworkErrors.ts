/**
 * An SDK that is given `policy.fetch` wraps a refusal in an error of its own, which a framework would answer with 500.
 * This module shows such errors to the middleware before the framework's default error handler gets them.
 */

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

type HonoErrorHandler = (error: unknown, context: { readonly req: { readonly raw: object } }) => unknown

interface HonoApp {
  /** Private to Hono. `onError` sets it. */
  readonly errorHandler?: HonoErrorHandler
  onError?(handler: HonoErrorHandler): void
}

/** Goes before the app's one error handler, once. An app that is not Hono's is left alone. */
export const watchHonoErrors = (app: object & HonoApp, explain: Explain): void => {
  const { errorHandler } = app
  if (errorHandler === undefined || watchedApps.has(app)) return
  watchedApps.add(app)
  app.onError?.((error, context) => {
    explain(error, context.req.raw)
    return errorHandler(error, context)
  })
}
