/**
 * A web `Request` does not say who sent it. Each host says so in the argument that it passes after the request.
 * `test/promise/runtimes` checks Bun and Deno.
 */
import type { IncomingMessage, ServerResponse } from "node:http"

/** What a host passes after the request. */
export interface Bindings {
  /** On Hono's server for Node. */
  readonly incoming?: IncomingMessage
  readonly outgoing?: ServerResponse
  /** On Bun. */
  readonly requestIP?: (request: Request) => { readonly address: string } | null
  /** On Deno. */
  readonly remoteAddr?: { readonly hostname?: string }
}

const BINDINGS: unique symbol = Symbol("effect-resilience/Bindings")

type Bound = Request & { [BINDINGS]?: Bindings | undefined }

/** Keeps the host's argument with its request, and gives it. An inner middleware may be passed another, or none. */
export const bind = (request: Bound, given: unknown): Bindings | undefined =>
  (request[BINDINGS] ??= given as Bindings | undefined)

export const peerOf = (request: Bound): string | undefined => {
  const host = request[BINDINGS]
  return host?.incoming?.socket?.remoteAddress ?? host?.requestIP?.(request)?.address ?? host?.remoteAddr?.hostname
}
