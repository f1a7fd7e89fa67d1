/**
 * The verdict on an error in a call without `FailureRules`. It knows the errors of this library, of Effect and of the
 * runtime, and a `transient` field. No stage acts on it: it only shows in telemetry, health and a timeout's `cause`.
 */
import * as Predicate from "effect/Predicate"
import { verdictOfStatus } from "../../lib/status.js"
import { at, isPolicyError, type Link, MAX_LINKS, orElse } from "./chain.js"
import { fetchMessages, isAmong, lostCodes, timeoutTags, unsentCodes } from "./network.js"

type BasicVerdict = ReturnType<typeof verdictOfStatus>

const verdictOfLink = (link: Link): BasicVerdict | undefined => {
  const [said, status, code] = [at(link, "transient"), at(link, "response", "status"), at(link, "code")]
  if (typeof said === "boolean") return said ? "transient" : "success"
  if (typeof status === "number" && status >= 300) return verdictOfStatus(status)
  const isPassing =
    isPolicyError(link) ||
    isAmong(at(link, "_tag"), timeoutTags) ||
    (code === undefined ? isAmong(at(link, "message"), fetchMessages) : isAmong(code, [...unsentCodes, ...lostCodes]))
  return isPassing ? "transient" : undefined
}

const firstVerdictIn = (error: unknown): BasicVerdict | undefined => {
  const chain = [error]
  for (const link of chain) {
    if (!Predicate.isRecord(link)) continue
    const verdict = verdictOfLink(link)
    if (verdict !== undefined) return verdict
    const members: ReadonlyArray<unknown> = Array.isArray(link.errors) ? link.errors : []
    chain.push(...[link.cause ?? link.reason, ...members].slice(0, MAX_LINKS - chain.length))
  }
  return undefined
}

export const basicVerdictOf = (error: unknown): BasicVerdict =>
  orElse(() => firstVerdictIn(error), undefined) ?? "failure"
