/**
 * One request on its way through a server's policy: what the stages may ask about it, and what they tell it.
 */
import * as HttpRouter from "@effect/platform/HttpRouter"
import type { HttpServerRequest } from "@effect/platform/HttpServerRequest"
import * as HttpServerResponse from "@effect/platform/HttpServerResponse"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import type * as Exit from "effect/Exit"
import * as Option from "effect/Option"
import * as Predicate from "effect/Predicate"
import * as Scope from "effect/Scope"
import { contextOf } from "../../kernel/context.js"
import type { TransportHooks, Quota } from "../../kernel/call.js"
import { originOf } from "../../kernel/errors.js"
import type { CallView } from "../../kernel/callView.js"
import { afterwards } from "../../kernel/chain.js"
import type { Verdict } from "../../kernel/verdict.js"
import type { CallState } from "../../kernel/callState.js"
import type { AnyFiber } from "../../kernel/time.js"
import { verdictOfHandler } from "./verdict.js"

type AnyExit = Exit.Exit<unknown, unknown>

export const isStreamed = ({ body }: HttpServerResponse.HttpServerResponse): boolean =>
  body._tag === "Stream" ||
  body._tag === "FormData" ||
  (body._tag === "Raw" && Predicate.hasProperty(body.body, "pipe"))

const isInUninterruptibleRoute = (fiber: AnyFiber): boolean =>
  Option.exists(Context.getOption(fiber.currentContext, HttpRouter.RouteContext), ({ route }) => route.uninterruptible)

export class Exchange implements TransportHooks {
  readonly request: HttpServerRequest
  readonly enforceDeadline = true
  /** Set unless the handler is known to be interruptible. Outside a router, that shows only once a route has matched. */
  readonly isShielded: (() => boolean) | undefined
  /** One entry for each limit that was consulted, here or in a middleware inside this one. */
  readonly quotas: Array<Quota> = []
  /** Whether a `Retry` in the handler gave up. */
  gaveUp = false

  readonly #context: Context.Context<never>
  /** The exchanges of the same request in the middleware around this one, and in the one inside it. */
  readonly #outer: Exchange | undefined
  #inner: Exchange | undefined
  /** Both are set when the handler starts. */
  #handler: AnyFiber | undefined
  #run: CallState | undefined
  #wasRefusedInside = false

  constructor(request: HttpServerRequest, fiber: AnyFiber, isInterruptible: boolean) {
    this.request = request
    this.#context = fiber.currentContext
    const enclosing = (contextOf(fiber).call as CallView | undefined)?.facts.transport
    this.#outer = enclosing instanceof Exchange ? enclosing : undefined
    if (this.#outer !== undefined) this.#outer.#inner = this
    this.isShielded = isInterruptible && this.#outer?.isShielded === undefined ? undefined : () => this.#mustFinish()
  }

  /** The handler, as the work of the policy's call. */
  watch<A, E, R>(handler: Effect.Effect<A, E, R>): Effect.Effect<A, E, R> {
    return Effect.withFiberRuntime<A, E, R>((fiber) => {
      this.#handler = fiber
      this.#run = contextOf(fiber).call?.state
      // Read now, because a `Retry` in the server's own policy is about to give up without having tried.
      return afterwards(handler, () => (this.gaveUp = this.#run?.gaveUp === true))
    })
  }

  /** Whether an error came from a stage of the server's policy, and not out of the handler. */
  owns(error: unknown): boolean {
    return this.#run === undefined || originOf(error)?.owner === this.#run
  }

  /** Keeps the 503 that a refusal becomes from counting against the server in the middleware around this one. */
  noteRefusal(): void {
    for (let outer = this.#outer; outer !== undefined; outer = outer.#outer) outer.#wasRefusedInside = true
  }

  /** Lets the middleware around this one advertise these limits beside its own. */
  shareQuotas(): void {
    this.#outer?.quotas.push(...this.quotas)
  }

  classify(exit: AnyExit): Verdict | undefined {
    return this.#wasRefusedInside ? "ignore" : verdictOfHandler(exit)
  }

  readonly onQuota = (quota: Quota): void => {
    this.quotas.push(quota)
  }

  /**
   * The request's scope closes once a streamed body has ended, however it did. It cannot be trusted for any other
   * response: those wait for a callback that never comes if the client has just left.
   */
  keepsPermit(exit: AnyExit, release: () => void): boolean {
    if (exit._tag === "Failure" || this.request.method === "HEAD") return false
    if (!HttpServerResponse.isServerResponse(exit.value) || !isStreamed(exit.value)) return false
    const scope = Context.getOption(this.#context, Scope.Scope)
    if (scope._tag === "Some") Effect.runSync(Scope.addFinalizer(scope.value, Effect.sync(release)))
    return scope._tag === "Some"
  }

  #mustFinish(): boolean {
    if (this.#inner !== undefined && this.#inner.#mustFinish()) return true
    return this.#handler !== undefined && isInUninterruptibleRoute(this.#handler)
  }
}
