/**
 * A test that forks a call and guesses how far to move the clock says little when it fails. A timeline moves
 * `TestClock` from one timer to the next until the call ends, and returns what every policy on the way did.
 */
import * as Clock from "effect/Clock"
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import type * as Exit from "effect/Exit"
import * as Fiber from "effect/Fiber"
import { exitOf, runningFiber } from "../compat/fiber.js"
import { type SteppedClock, steppedClockOf } from "../compat/testClock.js"
import { contextOf, changeContext, type Observer } from "../kernel/context.js"
import { type Event, type Listener, listeners } from "../kernel/events.js"
import { afterwards } from "../kernel/chain.js"
import { checkOf } from "../kernel/options.js"
import type { Verdict } from "../kernel/verdict.js"
import { type AnyFiber, type Time, timeOf } from "../kernel/time.js"

export interface Options {
  /** On `TestClock`, a call that is not over by then is a defect. Above 0. Default: 1 hour. */
  readonly limit?: Duration.DurationInput | undefined
}

/** One run of a policy's work. */
interface Attempt {
  readonly policy: string
  /** 1 for the first. */
  readonly attempt: number
  readonly atMillis: number
  /** This and the verdict are `undefined` for work in a forked fiber that outlived the call. */
  readonly endedAtMillis: number | undefined
  readonly verdict: Verdict | undefined
}

/** A backoff before a retry, or a wait in a queue. */
interface Wait {
  readonly policy: string
  readonly stage: string
  readonly atMillis: number
  /** For a backoff, how long it was meant to be. */
  readonly millis: number
}

type TimedEvent = Event & { readonly atMillis: number }

/** Times count from the start of the call. The first 100,000 attempts and events are kept. */
export interface Timeline<A, E> {
  readonly exit: Exit.Exit<A, E>
  readonly elapsedMillis: number
  readonly attempts: ReadonlyArray<Attempt>
  readonly waits: ReadonlyArray<Wait>
  readonly refusals: ReadonlyArray<Extract<TimedEvent, { readonly _tag: "Refused" }>>
  /** Everything that the policies reported in this call, the changes of state that it caused included. */
  readonly events: ReadonlyArray<TimedEvent>
}

const MAX_ENTRIES = 100_000
/** With no timer set, a call may still wait on a promise. It gets this many looks, 10 ms of real time apart. */
const IDLE_LOOKS = 200

const waitOf = (event: TimedEvent): ReadonlyArray<Wait> => {
  const { atMillis, policy, stage } = event
  if (event._tag === "Retrying") return [{ policy, stage, atMillis, millis: event.delayMillis }]
  if (event._tag !== "Queued") return []
  return [{ policy, stage, atMillis: atMillis - event.waitMillis, millis: event.waitMillis }]
}

const record = <A, E, R>(effect: Effect.Effect<A, E, R>, time: Time): Effect.Effect<Timeline<A, E>, never, R> => {
  const startedAt = time.now()
  const elapsed = () => time.now() - startedAt
  const attempts: Array<Attempt> = []
  const events: Array<TimedEvent> = []
  const observer: Observer = {
    event: (event) => {
      if (events.length < MAX_ENTRIES) events.push({ ...event, atMillis: elapsed() })
    },
    attempt: (call, attempt) => {
      if (attempts.length >= MAX_ENTRIES) return attempt
      const started = { policy: call.policy, attempt: call.attempt, atMillis: elapsed() }
      const index = attempts.push({ ...started, endedAtMillis: undefined, verdict: undefined }) - 1
      return afterwards(attempt, (exit) => {
        attempts[index] = { ...started, endedAtMillis: elapsed(), verdict: call.verdict(exit) }
      })
    }
  }
  // A change of state names no call, so it is recorded if one of this call's fibers is running.
  const listener: Listener = (event) => {
    const fiber = runningFiber()
    if (fiber !== undefined && contextOf(fiber).observer === observer) observer.event(event)
  }
  return Effect.acquireUseRelease(
    Effect.sync(() => listeners.add(listener)),
    () => Effect.exit(changeContext(effect, (context) => ({ ...context, observer }))),
    () => Effect.sync(() => listeners.delete(listener))
  ).pipe(
    Effect.map((exit) => ({
      exit,
      elapsedMillis: elapsed(),
      attempts: [...attempts],
      waits: events.flatMap(waitOf).toSorted((a, b) => a.atMillis - b.atMillis),
      refusals: events.filter((event) => event._tag === "Refused"),
      events: [...events]
    }))
  )
}

const realPause = Effect.async<void>((resume) => void setTimeout(() => resume(Effect.void), 10))

/** Moves the clock until the fiber ends, and yields what is wrong if it does not. */
const drive = (clock: SteppedClock, fiber: AnyFiber, limitMillis: number): Effect.Effect<string | undefined> =>
  Effect.gen(function* () {
    const endsAt = (yield* Clock.currentTimeMillis) + limitMillis
    for (let looks = 0; looks < IDLE_LOOKS; looks++) {
      const next = yield* clock.nextTimerAt
      if (exitOf(fiber) !== undefined) return undefined
      if (next === Infinity) yield* realPause
      else if (next > endsAt)
        return `the call has not ended after ${Duration.format(limitMillis)}; raise limit if it should`
      else {
        yield* clock.moveTo(next)
        looks = 0
      }
    }
    return "the call is stuck: it is waiting, and no timer is set that could end it"
  })

/**
 * Runs a call to its end. It moves `TestClock` as far as the call needs, and no further; any other clock is left to
 * run by itself. On `TestClock`, a call that cannot end is a defect that says so.
 *
 * @example
 * const { attempts, exit, waits } = yield* Timeline.run(checkout)
 * expect(attempts.map(({ atMillis }) => atMillis)).toEqual([0, 100, 200])
 */
export const run = <A, E, R>(
  effect: Effect.Effect<A, E, R>,
  options: Options = {}
): Effect.Effect<Timeline<A, E>, never, R> =>
  Effect.withFiberRuntime<Timeline<A, E>, never, R>((host) => {
    const limitMillis = checkOf("Timeline.run").millis("limit", options.limit ?? "1 hour", { above: 0 })
    const time = timeOf(host)
    const clock = steppedClockOf(time.clock)
    const recorded = record(effect, time)
    if (clock === undefined) return recorded
    return Effect.gen(function* () {
      const fiber = yield* Effect.fork(recorded)
      const trouble = yield* drive(clock, fiber, limitMillis)
      if (trouble === undefined) return yield* Fiber.join(fiber)
      yield* Fiber.interruptFork(fiber)
      return yield* Effect.dieMessage(`Timeline.run: ${trouble}`)
    })
  })
