/**
 * The parts that the messages of the errors share.
 */
import * as Duration from "effect/Duration"
import { originOf } from "./origin.js"

export const format = (duration: Duration.Duration): string => {
  const millis = Duration.toMillis(duration)
  return millis < 1000 ? `${Math.ceil(millis)}ms` : Duration.format(Duration.millis(Math.ceil(millis)))
}

export const advice = (wait: Duration.Duration | undefined): string =>
  wait === undefined || !Duration.isFinite(wait) ? "" : `; try again in ${format(wait)}`

/** It is empty where the error says it all: a refusal on arrival, or a timeout of one attempt that never waited. */
export const timeSpent = (error: { readonly _tag: string }): string => {
  const { attempts = 0, backoffMillis = 0, waitingMillis = 0, workMillis = 0 } = originOf(error)?.spent ?? {}
  if (backoffMillis + waitingMillis < 1 && attempts <= (error._tag === "TimedOut" ? 1 : 0)) return ""
  const show = (millis: number) => format(Duration.millis(Math.round(millis)))
  const work = attempts === 0 ? "no attempt" : `${show(workMillis)} in ${attempts} attempt${attempts === 1 ? "" : "s"}`
  return ` (${show(waitingMillis)} waiting, ${work}, ${show(backoffMillis)} in backoff)`
}
