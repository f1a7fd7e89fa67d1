/**
 * Decides when an attempt is sent again. As in TCP's RACK, lateness alone proves little, since the attempt may be in
 * the dependency's queue. It is taken as lost once a much later one has been answered.
 *
 * A quiet caller sends nothing later that could show this. It may be one of many whose attempts all wait in the same
 * queue, so it resends only when the call is about to be lost anyway, and not again until it has had a few answers.
 */
import type { Traffic } from "../send-queue/traffic.js"

/**
 * An attempt is overdue at this many times the longest recent latency, at so many deviations above the mean, and no
 * sooner than this share of the scale. Resending one that is merely slow would add load to a dependency that is busy.
 */
const OVERDUE = { times: 1.5, deviations: 4, soonest: 1 / 8 }
/** A quiet caller resends after this share of its call's time, and with so many answers since it last did. */
const QUIET = { after: 7 / 8, answers: 4 }

/** The age at which an attempt is overdue. */
export const overdueMillis = ({ latency, scaleMillis }: Traffic): number =>
  Math.max(OVERDUE.soonest * scaleMillis, OVERDUE.times * latency.longestMillis, latency.tailMillis(OVERDUE.deviations))

/** Whether a call whose newest attempt, now overdue, was sent at `sentAt` gets another now. If so, it is paid for. */
export const takeResend = (
  traffic: Traffic,
  sentAt: number,
  allowedMillis: number,
  remainingMillis: number,
  now: number
): boolean => {
  const { count, likelyMillis, meanMillis } = traffic.latency
  const isOvertaken = traffic.answeredUpTo > sentAt + overdueMillis(traffic) / 2 && remainingMillis > meanMillis
  const isQuiet = traffic.lastSentAt <= sentAt && count >= traffic.answersAtBlindResend + QUIET.answers
  const isLastChance = now - sentAt >= QUIET.after * allowedMillis && remainingMillis > 2 * likelyMillis
  if (!(isOvertaken || (isQuiet && isLastChance)) || !traffic.budget.withdrawResend(now)) return false
  if (!isOvertaken) traffic.answersAtBlindResend = count
  return true
}
