/**
 * Stepping a `Schedule` by hand, which shows a wait before it starts. Effect's own driver would sleep through it.
 */
import * as Clock from "effect/Clock"
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Schedule from "effect/Schedule"
import * as ScheduleDecision from "effect/ScheduleDecision"
import * as ScheduleInterval from "effect/ScheduleInterval"
import * as ScheduleIntervals from "effect/ScheduleIntervals"

const continueAfter = (now: number, delayMillis: number): ScheduleDecision.ScheduleDecision =>
  ScheduleDecision.continueWith(ScheduleInterval.after(now + delayMillis))

/** The wait that a decision asks for, or `undefined` if the schedule is done. */
const delayOf = (decision: ScheduleDecision.ScheduleDecision, now: number): number | undefined =>
  ScheduleDecision.isDone(decision) ? undefined : Math.max(0, ScheduleIntervals.start(decision.intervals) - now)

export interface Step {
  /** `undefined` if the schedule is done. */
  readonly delayMillis: number | undefined
  readonly state: unknown
}

/** `from` is the `state` of the step before, or `undefined` for the first. */
export const stepSchedule = <In, R>(
  schedule: Schedule.Schedule<unknown, In, R>,
  input: In,
  from: unknown
): Effect.Effect<Step, never, R> =>
  Effect.flatMap(Clock.currentTimeMillis, (now) => {
    const [before] = (from ?? [schedule.initial]) as readonly [unknown]
    return Effect.map(schedule.step(now, input, before), ([state, , decision]) => ({
      delayMillis: delayOf(decision, now),
      state: [state]
    }))
  })

/** A schedule without end, whose output is its wait. */
export const unfoldDelays = <S extends { readonly waitMillis: number }>(
  initial: S,
  next: (state: S) => Effect.Effect<S>
): Schedule.Schedule<Duration.Duration> =>
  Schedule.makeWithState(initial, (now, _: unknown, state) =>
    Effect.map(
      next(state),
      (after) => [after, Duration.millis(after.waitMillis), continueAfter(now, after.waitMillis)] as const
    )
  )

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
