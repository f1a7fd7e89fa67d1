/**
 * Reads errors that other code made, and finds the errors that they wrap. Any field may be missing or be a getter that
 * throws, and a chain of causes may loop.
 */
import * as Cause from "effect/Cause"
import * as Predicate from "effect/Predicate"
import { causeOfRejection } from "../../compat/fiber.js"
import { isRefusal } from "../errors.js"

/** One error in a chain of causes. */
export type Link = Readonly<Record<string, unknown>>

/** The most errors that are read for one result. */
export const MAX_LINKS = 32

/** The value at a path of fields, or `undefined` if it cannot be read. */
export const at = (root: unknown, ...path: ReadonlyArray<PropertyKey>): unknown =>
  orElse(() => path.reduce((value, key) => (value as Record<PropertyKey, unknown> | null)?.[key], root), undefined)

/** A proxy, or a method of an error's headers, may throw. Such an error is an unknown one. */
export const orElse = <A>(read: () => A, fallback: A): A => {
  try {
    return read()
  } catch {
    return fallback
  }
}

/** Whether an error is one of this library's. Its `cause` is the error of an earlier attempt or of another call. */
export const isPolicyError = (link: Link): boolean => {
  const tag = at(link, "_tag")
  return tag === "TimedOut" || (tag !== undefined && isRefusal(link))
}

/** Where libraries keep the error that they wrap. */
const causePaths = [
  ["config", "signal", "reason"], // axios and gaxios, which report a signal's timeout as an abort
  ["cause"],
  ["reason"], // Effect 4
  ["detail"], // Stripe
  ["original"], // Sequelize, Slack
  ["originalError"], // mssql, node-redis
  ["driverError"], // TypeORM
  ["meta", "driverAdapterError"], // Prisma
  ["lastError"] // Vercel's AI SDK
]

const membersOfCause = (cause: Cause.Cause<unknown>): ReadonlyArray<unknown> => [
  ...Cause.failures(cause),
  ...Cause.defects(cause)
]

/** The errors that an error stands for together, as an `AggregateError` or a `Cause` does. */
const membersOf = (link: Link): ReadonlyArray<unknown> => {
  const cause = Cause.isCause(link) ? link : causeOfRejection(link)
  if (cause !== undefined) return membersOfCause(cause)
  const errors = at(link, "errors")
  // Beside a `lastError`, they are earlier attempts.
  return Array.isArray(errors) && at(link, "lastError") === undefined ? errors.slice(0, MAX_LINKS) : []
}

/** The errors that an error wraps directly. */
export const wrappedBy = (link: Link): ReadonlyArray<unknown> => {
  if (isPolicyError(link)) return []
  const cause = causePaths.map((path) => at(link, ...path)).find(Predicate.isRecord)
  return cause === undefined ? membersOf(link) : [cause, ...membersOf(link)]
}

/** An error and all that it wraps, outermost first. */
export const causeChain = (error: unknown): ReadonlyArray<Link> => {
  const chain = [error].filter(Predicate.isRecord)
  for (const link of chain) {
    const wrapped = wrappedBy(link).filter(Predicate.isRecord)
    chain.push(...wrapped.slice(0, MAX_LINKS - chain.length))
  }
  return chain
}
