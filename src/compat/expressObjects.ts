/**
 * Express changes the prototype of each request and response. Before Node 24, V8 then makes a new hidden class for
 * every property that is added to one, and no inline cache hits. The middleware adds six, which cost more than its
 * policy. An object that has lost a property is kept as a hash table instead, and those share one class.
 */

const IS_AFFECTED = Number.parseInt(globalThis.process?.versions?.node ?? "") < 24

const SPARE: unique symbol = Symbol("effect-resilience/Spare")

const toHashTable = (object: object & { [SPARE]?: true }): void => {
  object[SPARE] = true
  delete object[SPARE]
}

/** Makes it cheap to add properties to Express's request and response. No program can see a change. */
export const prepareExpressObjects = (request: object, response: object): void => {
  if (!IS_AFFECTED || !("app" in request)) return
  toHashTable(request)
  toHashTable(response)
}
