/**
 * Stepping a `Schedule` by hand, which shows a wait before it starts. Effect's own driver would sleep through it.
 */
import * as Effect from "effect/Effect"
import * as Schedule from "effect/Schedule"
import * as ScheduleDecision from "effect/ScheduleDecision"
import * as ScheduleInterval from "effect/ScheduleInterval"
import * as ScheduleIntervals from "effect/ScheduleIntervals"
import type { BackoffSettings } from "../lib/backoff.js"

/** The settings behind the schedules that `Backoff` makes, so that a policy can be explained. */
export const backoffSettings: WeakMap<object, BackoffSettings> = new WeakMap()

/** The default ceiling on a `retryAfter` that is still worth waiting for. */
export const MAX_RETRY_AFTER_MILLIS = 60_000

export const continueAfter = (now: number, delayMillis: number): ScheduleDecision.ScheduleDecision =>
  ScheduleDecision.continueWith(ScheduleInterval.after(now + delayMillis))

/** The wait that a decision asks for, or `undefined` if the schedule is done. */
export const delayOf = (decision: ScheduleDecision.ScheduleDecision, now: number): number | undefined =>
  ScheduleDecision.isDone(decision) ? undefined : Math.max(0, ScheduleIntervals.start(decision.intervals) - now)

/** Lets `revise` change each wait of a schedule, or end the schedule by yielding `undefined`. */
export const reviseDelays = <Out, In, R, R2>(
  schedule: Schedule.Schedule<Out, In, R>,
  revise: (delayMillis: number, input: In, wallMillis: number) => Effect.Effect<number | undefined, never, R2>
): Schedule.Schedule<Out, In, R | R2> =>
  Schedule.makeWithState(schedule.initial as unknown, (now, input: In, state) =>
    Effect.gen(function* () {
      const [next, out, decision] = yield* schedule.step(now, input, state)
      const delayMillis = delayOf(decision, now)
      const revised = delayMillis === undefined ? undefined : yield* revise(delayMillis, input, now)
      if (revised === delayMillis) return [next, out, decision] as const
      return [next, out, revised === undefined ? ScheduleDecision.done : continueAfter(now, revised)] as const
    })
  )
