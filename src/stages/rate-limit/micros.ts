/**
 * A rate limiter counts in microseconds, while timers and callers count in milliseconds.
 */

/** Sums of fractions of a microsecond are this inexact. A turn that is this close has come. */
export const ROUNDING_MICROS = 0.001

/**
 * Timers are late and a millisecond coarse, so a caller is charged as of its turn, or the rate would fall short. After
 * a longer pause than this, the line resumes at its pace instead of letting the backlog out at once.
 */
export const CATCH_UP_MICROS = 25_000

export const toMicros = (millis: number): number => Math.round(millis * 1000)

/** Rounded up, since a sleep for a fraction of a millisecond wakes early. */
export const millisUntil = (instant: number, now: number): number => Math.max(0, Math.ceil((instant - now) / 1000))

/** How long a waiter sleeps for a turn. */
export const sleepMillisUntil = (turn: number, now: number): number =>
  Math.max(1, millisUntil(turn - ROUNDING_MICROS, now))
