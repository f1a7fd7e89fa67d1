import { Config, Layer } from "effect"
import { Policy, RateLimit, Store } from "effect-resilience"
import { RedisStore } from "effect-resilience/redis"
import type { Redis } from "ioredis"

// #region basic
export class Search extends Policy.Service<Search>()("Search", [
  RateLimit.shared({ name: "search", algorithm: "sliding-window", limit: 100, per: "1 minute" })
]) {}

export const InFleet = Layer.provide(Search.Default, RedisStore.layer({ url: "redis://localhost:6379" }))
export const InTests = Layer.provide(Search.Default, Store.layerMemory)
// #endregion

// #region connecting
export const FromConfig = RedisStore.layerConfig({
  url: Config.redacted("REDIS_URL") // Effect 4: url: Config.Redacted("REDIS_URL")
})
export const fromClient = (client: Redis) => RedisStore.layer({ client, prefix: "shop" })
// #endregion
