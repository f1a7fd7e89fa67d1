/**
 * Says what went wrong in our own words. A message from a client or a server can quote a URL or an `AUTH` command.
 */
import { innerErrorOf } from "../compat/redisClient.js"
import { StoreFailure } from "../store/operation.js"

const ERROR_REPLY =
  /^(ASK|BUSY|CLUSTERDOWN|CROSSSLOT|DENIED|ERR|LOADING|MASTERDOWN|MISCONF|MOVED|NOAUTH|NOPERM|NOPROTO|NOREPLICAS|NOSCRIPT|OOM|READONLY|TRYAGAIN|WRONGPASS|WRONGTYPE)\b/

/** The server was reached, and answered with an error. */
export class Rejection extends StoreFailure {}

/** An ACL forbids it. Another kind of stage, with other keys and commands, may still be allowed. */
export class Forbidden extends Rejection {}

const FORBIDDEN = /^NOPERM|ACL failure in script|user executing the script can't/
const NAMED_COMMAND =
  /\b(?:to run|unknown command) (?:the )?['`](eval|evalsha|time|get|set|del|pexpire|h[a-z]{3,6})['`]/i

/** Errors that waiting will not mend, by their text. */
const MISCONFIGURATIONS: ReadonlyArray<readonly [pattern: RegExp, cause: string]> = [
  [/^WRONGPASS|^ERR invalid password/, "the user name or password is wrong"],
  [/^NOAUTH/, "it needs a password"],
  [/^ERR .*(without any password|no password is set)/, "a password was given, and it has none"],
  [/^ERR (DB index|SELECT is not allowed)/, "it has no such database"],
  [/^DENIED/, "it is in protected mode"],
  [/\bREADONLY\b/, "it is a read-only replica"],
  [/^MOVED/, "it is one node of a cluster, which needs a cluster client"],
  [/^NOPROTO|unknown command .hello/i, "it does not speak the client's version of RESP"],
  [/unknown command .eval/i, "scripting is turned off"],
  [/Unknown Redis command called from/, "a command that the scripts need is turned off"],
  [/(subscriber|PubSub|monitoring) mode|only \(P.*SUBSCRIBE/, "the client is in subscriber or monitor mode"]
]

const messageOf = (error: unknown): string => (error instanceof Error ? error.message : String(error))

export const replyCodeOf = (error: unknown): string | undefined => ERROR_REPLY.exec(messageOf(error))?.[1]

export const failureOf = (wrapped: unknown): StoreFailure => {
  const error = innerErrorOf(wrapped)
  const message = messageOf(error)
  if (FORBIDDEN.test(message)) {
    const what =
      NAMED_COMMAND.exec(message)?.[1]?.toUpperCase() ?? (/\bkeys?\b/.test(message) ? "our keys" : "a command")
    return new Forbidden("Redis answered NOPERM", "node", `the account may not use ${what}`)
  }
  const code = replyCodeOf(error)
  const cause = MISCONFIGURATIONS.find(([pattern]) => pattern.test(message))?.[1]
  if (code !== undefined) return new Rejection(`Redis answered ${code}`, "node", cause)
  if (cause !== undefined) return new Rejection("the command was not sent", "node", cause)
  const systemCode = (error as { readonly code?: unknown } | undefined)?.code
  return new StoreFailure(
    typeof systemCode === "string" ? `the connection failed with ${systemCode}` : "the connection was lost"
  )
}

/** An error inside a script. One without a code is Lua's own, raised on a value that it could not read. */
export const failureOfKey = (message: string): StoreFailure => {
  const failure = failureOf(message)
  return failure instanceof Rejection && replyCodeOf(message) !== "WRONGTYPE"
    ? failure
    : new StoreFailure("it holds a value that this library did not write", "key")
}
