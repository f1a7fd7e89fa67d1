/**
 * Checks what this package assumes of a private part of Effect, so that a release of Effect that changes the part stops
 * the program at its start, and does not lose a deadline or a permit later.
 */
import { getCurrentVersion } from "effect/ModuleVersion"

const confirmed = new Set<string>()

/** Throws unless `holds` returns `true`. A claim that has held is not checked again. */
export const assume = (claim: string, holds: () => boolean): void => {
  if (confirmed.has(claim)) return
  let cause: unknown
  try {
    if (holds()) return void confirmed.add(claim)
  } catch (error) {
    cause = error
  }
  throw new Error(
    `effect-resilience does not work with Effect ${getCurrentVersion()}, which has changed a private part. ` +
      `It expects that ${claim}. Upgrade effect-resilience, or go back to an earlier Effect.`,
    { cause }
  )
}
