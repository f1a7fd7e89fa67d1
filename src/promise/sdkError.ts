/**
 * What an SDK's error says of the HTTP response behind it. SDKs throw for a bad status, and agree on few field names.
 */
import type * as Exit from "effect/Exit"
import * as Predicate from "effect/Predicate"
import { errorOf, type Verdict } from "../kernel/verdict.js"
import { readRetryWaitMillis } from "../lib/retryAfter.js"
import { verdictOfStatus } from "../lib/status.js"

type AnyExit = Exit.Exit<unknown, unknown>

const isBadStatus = (status: unknown): status is number => typeof status === "number" && status >= 400 && status < 600

/** An error's own `transient` is heeded first. */
const answerOf = (exit: AnyExit): { readonly status: number; readonly headers: unknown } | undefined => {
  const error = errorOf(exit)
  if (!Predicate.isRecord(error) || typeof error.transient === "boolean") return undefined
  const response = Predicate.isRecord(error.response) ? error.response : {}
  const status = [error.status, error.statusCode, response.status, response.statusCode].find(isBadStatus)
  return status === undefined ? undefined : { status, headers: error.headers ?? response.headers }
}

export const verdictOfSdkError = (exit: AnyExit): Verdict | undefined => {
  const answer = answerOf(exit)
  return answer && verdictOfStatus(answer.status)
}

export const retryAfterOfSdkError = (exit: AnyExit): number | undefined => {
  const headers = answerOf(exit)?.headers
  if (!Predicate.isRecord(headers)) return undefined
  return readRetryWaitMillis((name) => {
    const value: unknown = typeof headers.get === "function" ? headers.get(name) : headers[name]
    return typeof value === "string" ? value : undefined
  }, Date.now())
}
