/**
 * Says what went wrong by its code alone. A message from a client or a server can quote a URL or an `AUTH` command.
 */
import { StoreFailure } from "../store/operation.js"

const ERROR_REPLY =
  /^(ASK|BUSY|CLUSTERDOWN|CROSSSLOT|DENIED|ERR|LOADING|MASTERDOWN|MISCONF|MOVED|NOAUTH|NOPERM|NOPROTO|NOREPLICAS|NOSCRIPT|OOM|READONLY|TRYAGAIN|WRONGPASS|WRONGTYPE)\b/

/** The server was reached, and answered with an error. */
export class Rejection extends StoreFailure {}

export const replyCodeOf = (error: unknown): string | undefined =>
  ERROR_REPLY.exec(error instanceof Error ? error.message : String(error))?.[1]

export const failureOf = (error: unknown): StoreFailure => {
  const reply = replyCodeOf(error)
  if (reply !== undefined) return new Rejection(`Redis answered ${reply}`)
  const code = (error as { readonly code?: unknown } | undefined)?.code
  return new StoreFailure(typeof code === "string" ? `the connection failed with ${code}` : "the connection was lost")
}

/** An error inside a script. One without a code is Lua's own, raised on a value that it could not read. */
export const failureOfKey = (message: string): StoreFailure => {
  const reply = replyCodeOf(message)
  return reply === undefined || reply === "WRONGTYPE"
    ? new StoreFailure("it holds a value that this library did not write", false)
    : failureOf(message)
}
