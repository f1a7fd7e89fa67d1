/**
 * The store that a file names for its shared stages. A URL can hold a password, so no message here quotes one.
 */
import * as Config from "effect/Config"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Option from "effect/Option"
import * as Predicate from "effect/Predicate"
import * as Redacted from "effect/Redacted"
import type * as Scope from "effect/Scope"
import { choice, either, group, type Option as Described, text } from "../kernel/optionKinds.js"
import type * as Redis from "../redis/RedisStore.js"
import { layerMemory, type Service, Store } from "../store/Store.js"
import type { Place } from "./document.js"
import type { Problem } from "./problems.js"

export type StoreSpec =
  "memory" | "provided" | { readonly url?: string; readonly url_variable?: string; readonly prefix?: string }

export const storeOption: Described = either([
  choice(["memory", "provided"]),
  group({
    url: text({}, "redis://[[user]:password@]host[:port][/database], or rediss:// for TLS."),
    url_variable: text({}, "In place of url: the environment variable that holds it."),
    prefix: text({ default: "resilience" }, "The start of every key, which keeps apps on one Redis apart.")
  })
])

const A_URL = "a URL of the scheme redis or rediss, with its password escaped and a number as its only path"

const isRedisUrl = (url: string): boolean =>
  URL.canParse(url) && /^rediss?:$/.test(new URL(url).protocol) && /^(\/\d*)?$/.test(new URL(url).pathname)

/** What the schema cannot say. */
export const storeProblems = (store: Place): ReadonlyArray<Problem> => {
  if (!Predicate.isRecord(store.value)) return []
  const { prefix, url, url_variable: variable } = store.value
  const faults: ReadonlyArray<readonly [holds: boolean, key: string, message: string]> = [
    [url === undefined && variable === undefined, "url", "is missing; give it or url_variable"],
    [url !== undefined && variable !== undefined, "url_variable", "cannot go with url"],
    [typeof url === "string" && !isRedisUrl(url), "url", `must be ${A_URL}`],
    [typeof variable === "string" && !/^\w+$/.test(variable), "url_variable", "must be a variable's name, with no $"],
    [prefix === "", "prefix", "must not be empty"]
  ]
  return faults.flatMap(([holds, key, message]) => (holds ? store.at(key).problem(message) : []))
}

/** The store as `check` shows it. */
export const showStore = (spec: StoreSpec): string => {
  if (typeof spec === "string") return spec
  const url = spec.url === undefined ? undefined : new URL(spec.url)
  const where = url === undefined ? `$${spec.url_variable}` : `${url.protocol}//${url.host}${url.pathname}`
  return spec.prefix === undefined ? where : `${where}, prefix ${spec.prefix}`
}

const urlIn = (variable: string): Effect.Effect<string, string> =>
  Effect.filterOrFail(
    Effect.mapError(Config.string(variable), () => `the variable ${variable} is not set`),
    isRedisUrl,
    () => `the variable ${variable} must hold ${A_URL}`
  )

/** A bundler that followed this import would demand the `redis` package of every app with a file. */
const REDIS_STORE = "../redis/RedisStore.js"

const layerOf = (spec: Exclude<StoreSpec, "provided">): Effect.Effect<Layer.Layer<Store>, string> =>
  Effect.gen(function* () {
    if (spec === "memory") return layerMemory
    const url = Redacted.make(spec.url ?? (yield* urlIn(spec.url_variable!)))
    const RedisStore = yield* Effect.tryPromise({
      try: () => import(/* @vite-ignore */ /* webpackIgnore: true */ REDIS_STORE) as Promise<typeof Redis>,
      catch: () => "cannot load RedisStore, as in a bundle; write provided, and give the Layer a Store in code"
    })
    return RedisStore.layer({ url, prefix: spec.prefix })
  })

/** It fails with the reason in words. */
export const openStore = (spec: StoreSpec): Effect.Effect<Service, string, Scope.Scope> =>
  Effect.gen(function* () {
    if (spec !== "provided") return Context.get(yield* Layer.build(Layer.fresh(yield* layerOf(spec))), Store)
    const provided = yield* Effect.serviceOption(Store)
    return Option.isSome(provided)
      ? provided.value
      : yield* Effect.fail("is provided, but the code provides no Store to the Policies layer")
  })
