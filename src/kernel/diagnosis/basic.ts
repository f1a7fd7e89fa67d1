/**
 * The verdict on an error where no `ErrorReader` is in reach. It knows the errors of this library, of Effect and of the
 * runtime, and a `transient` field. No stage acts on it: it only shows in telemetry, health and a timeout's `cause`.
 */
import { verdictOfStatus } from "../../lib/status.js"
import { at, causeChain, isPolicyError, type Link, orElse } from "./chain.js"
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

export const basicVerdictOf = (error: unknown): BasicVerdict =>
  orElse(() => causeChain(error).map(verdictOfLink).find(Boolean), undefined) ?? "failure"
