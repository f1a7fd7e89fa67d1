/**
 * What an error says about the dependency. The outermost error that is known gives the verdict, so a wrapper such as
 * `Effect.tryPromise`'s changes nothing. Proof that nothing was done needs more: every known error in the chain, and
 * every member of an aggregate, must give it.
 */
import * as Predicate from "effect/Predicate"
import { readRetryWaitMillis } from "../../lib/retryAfter.js"
import { verdictOfResponse, wasDeclined } from "../../lib/status.js"
import { isLocalRefusal } from "../errors.js"
import { toMillis } from "../options.js"
import { at, causeChain, isPolicyError, type Link, MAX_LINKS, orElse, wrappedBy } from "./chain.js"
import { connectTimeouts, showsEarlierRequest } from "./proof.js"
import { responseOf } from "./response.js"
import { type Kind, kindIn, rowsAfterStatus, rowsBeforeStatus, SLACK_RATE_LIMIT } from "./table.js"

export interface Diagnosis {
  readonly verdict: "success" | "transient" | "failure" | "ignore"
  /** The dependency did not act on the last request. */
  readonly isProof?: boolean
  /** The user's own error says `transient: true`. */
  readonly isAsked?: boolean
  /** A database said so, on a connection that the attempt has sent on. */
  readonly isReply?: boolean
  /** That reply is to one command, on a connection that may carry many. */
  readonly isForCommand?: boolean
  /** The dependency preferred another transaction. */
  readonly isConflict?: boolean
  /** The call may be retried, but the dependency is well. */
  readonly isWell?: boolean
  /** A connection that had been open was lost. */
  readonly isLost?: boolean
}

const meanings: Readonly<Record<Kind, Diagnosis>> = {
  unsent: { verdict: "transient", isProof: true },
  declined: { verdict: "transient", isProof: true, isReply: true },
  refusedCommand: { verdict: "transient", isProof: true, isReply: true, isForCommand: true },
  conflict: { verdict: "transient", isProof: true, isReply: true, isConflict: true, isWell: true },
  unusable: { verdict: "transient", isWell: true },
  transient: { verdict: "transient" },
  lost: { verdict: "transient", isLost: true },
  answer: { verdict: "success" },
  unknownHost: { verdict: "failure", isProof: true },
  spent: { verdict: "failure" },
  failure: { verdict: "failure" },
  aborted: { verdict: "ignore" },
  retryable: { verdict: "transient" }
}

const kindOfResponse = (link: Link): Kind | undefined => {
  const response = responseOf(link)
  if (response === undefined) return undefined
  const { get, status } = response
  const verdict = verdictOfResponse(status, get)
  if (verdict === "transient") return wasDeclined(status, get) ? "unsent" : "transient"
  // GitHub and Google may say so in the message alone.
  if (status === 403 && /rate limit/i.test(String(at(link, "message")))) return "transient"
  return verdict === "success" ? "answer" : "failure"
}

const kindOf = (link: Link): Kind | undefined => {
  const [named, ofResponse] = [kindIn(rowsBeforeStatus, link), kindOfResponse(link)]
  // The headers of a throttled request may add proof.
  if (named === "transient" && ofResponse === "unsent") return ofResponse
  return named ?? ofResponse ?? kindIn(rowsAfterStatus, link)
}

/** Our transports' errors have a `transient` field too. It reports a peer's status, and allows no repeat. */
const isFromPeer = (link: Link): boolean => {
  const tag = String(at(link, "_tag"))
  return /^(TooManyRequests|ServiceUnavailable|GatewayTimeout)$/.test(tag)
    ? typeof at(link, "detail") === "string" && typeof at(link, "status") === "number"
    : /^(GrpcError|DependencyRefused|CallFailed)$/.test(tag)
}

/** A peer may refuse after its handler has acted, and a local refusal may end a call that made earlier attempts. */
const diagnosePolicyError = (link: Link): Diagnosis =>
  isLocalRefusal(link) ? meanings.aborted : connectTimeouts.has(link) ? meanings.unsent : meanings.transient

/** An aggregate is transient if any member is, and anything else only if all are. */
const combine = (members: ReadonlyArray<Diagnosis | undefined>): Diagnosis | undefined => {
  if (members.length <= 1) return members[0]
  const known = members.filter((each) => each !== undefined)
  const [first] = known
  if (first === undefined) return undefined
  const all = (holds: (each: Diagnosis) => boolean | undefined) => known.length === members.length && known.every(holds)
  const isTransient = known.some(({ verdict }) => verdict === "transient")
  return {
    verdict: isTransient ? "transient" : all(({ verdict }) => verdict === first.verdict) ? first.verdict : "failure",
    isProof: all(({ isProof }) => isProof),
    isAsked: all(({ isAsked }) => isAsked),
    isReply: all(({ isReply }) => isReply),
    isForCommand: known.some(({ isForCommand }) => isForCommand),
    isConflict: all(({ isConflict }) => isConflict),
    isWell: all(({ isWell }) => isWell)
  }
}

const diagnoseLink = (link: unknown, budget: { links: number }): Diagnosis | undefined => {
  if (!Predicate.isRecord(link) || budget.links-- <= 0) return undefined
  if (isPolicyError(link)) return diagnosePolicyError(link)
  const said = at(link, "transient")
  if (said === false) return meanings.answer

  const wrapped = wrappedBy(link)
  const inner = combine(wrapped.map((each) => diagnoseLink(each, budget)))
  if (said === true) return { verdict: "transient", isProof: inner?.isProof === true, isAsked: !isFromPeer(link) }

  const kind = kindOf(link)
  if (kind === undefined) return inner
  if (inner === undefined) return wrapped.length > 1 ? { ...meanings[kind], isProof: false } : meanings[kind]
  // Node's `AggregateError`, axios and got copy the code of the error that they wrap. gaxios wraps a response's body.
  const code = responseOf(link) === undefined ? at(link, "code") : undefined
  const isCopy = typeof code === "string" && code === at(wrapped[0], "code")
  if (isCopy || kind === "aborted" || kind === "retryable") return inner
  return inner.isProof === true ? meanings[kind] : { ...meanings[kind], isProof: false }
}

/** What an error means, or `undefined` if nothing in it is known. */
export const diagnose = (error: unknown): Diagnosis | undefined =>
  orElse(() => diagnoseLink(error, { links: MAX_LINKS }), undefined)

/**
 * Whether an error shows that the dependency did not act on the request, as a refused connection or a rolled-back
 * transaction does. A timeout, a lost connection and a 5xx do not. For a `Cause`, every error in it must show this.
 *
 * @example
 * Retry.make({ times: 3, while: Errors.provesNotDone })
 */
export const provesNotDone = (error: unknown): boolean =>
  diagnose(error)?.isProof === true && orElse(() => !showsEarlierRequest(causeChain(error)), false)

const waitAskedBy = (link: Link, wallMillis: number): number => {
  if (kindIn(rowsBeforeStatus, link) === "spent") return Infinity
  const response = responseOf(link)
  const inHeaders = response && readRetryWaitMillis(response.get, wallMillis)
  const retryAfter = at(link, "retryAfter")
  if (inHeaders !== undefined || retryAfter === undefined) return inHeaders ?? 0
  const isSeconds = at(link, "code") === SLACK_RATE_LIMIT
  const millis = toMillis(retryAfter) * (isSeconds ? 1000 : 1)
  return millis > 0 ? millis : 0
}

/**
 * The least wait that an error or one that it wraps asks for, in its `retryAfter` or in the headers of its response, or
 * 0. It is `Infinity` if one of them forbids a retry.
 */
export const retryAfterOfError = (error: unknown, wallMillis: number): number =>
  orElse(() => Math.max(0, ...causeChain(error).map((link) => waitAskedBy(link, wallMillis))), 0)
