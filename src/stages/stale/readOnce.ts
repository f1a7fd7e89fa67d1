/**
 * Tells the results that their first reader uses up: responses, streams and iterators. SDKs wrap them, as in
 * `{ Body: stream }`, so the first levels of a result are searched too.
 */
import * as Iterable from "effect/Iterable"
import * as Predicate from "effect/Predicate"

const MOST_LEVELS = 3
/** A long list of alike items shows what it holds in its first few. */
const MOST_ITEMS = 32

const hasMethod = (value: object, name: string): boolean =>
  name in value && typeof Reflect.get(value, name) === "function"

const isUsedUp = (value: object): boolean =>
  // Node's streams, web streams and async generators.
  Symbol.asyncIterator in value ||
  hasMethod(value, "getReader") ||
  (Symbol.iterator in value && hasMethod(value, "next")) ||
  // The responses of `fetch` and of Effect's HTTP client.
  ("arrayBuffer" in value && "headers" in value)

const isCollection = (value: object): value is Map<unknown, unknown> | Set<unknown> | Array<unknown> =>
  Array.isArray(value) || value instanceof Map || value instanceof Set

/** A tag marks Effect's own data, such as an `Option`. */
const isPlain = (value: object): boolean =>
  isCollection(value) ||
  "_tag" in value ||
  [Object.prototype, null].includes(Object.getPrototypeOf(value) as object | null)

/** Descriptors are read in place of values, so that no getter runs. */
const partsOf = (value: object): ReadonlyArray<unknown> => {
  if (ArrayBuffer.isView(value)) return []
  if (isCollection(value)) return [...Iterable.take(value.values(), MOST_ITEMS)]
  return Object.keys(value).map((key) => Object.getOwnPropertyDescriptor(value, key)!.value as unknown)
}

/** Below the top, only plain data is searched: a class's instance may merely refer to a client, and so to its sockets. */
export const isReadOnce = (value: unknown, level = 0): boolean => {
  if (!Predicate.isObject(value)) return false
  if (isUsedUp(value)) return true
  const isSearched = level === 0 || (level < MOST_LEVELS && isPlain(value))
  return isSearched && partsOf(value).some((part) => isReadOnce(part, level + 1))
}
