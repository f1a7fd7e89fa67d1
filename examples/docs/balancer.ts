import { Effect, type Scope, Stream } from "effect"
import { Auto, Balancer, Policy, Retry, Timeout } from "effect-resilience"
import { Dns } from "effect-resilience/node"
import { PromisePolicy } from "effect-resilience/promise"

interface Connection {
  readonly isOpen: boolean
  readonly query: (sql: string) => Effect.Effect<ReadonlyArray<string>, Error>
}
declare const fetchUser: (baseUrl: string, id: string) => Effect.Effect<string, Error>
declare const connect: (address: string) => Effect.Effect<Connection, Error, Scope.Scope>
declare const registry: Stream.Stream<{ readonly address: string; readonly isUp: boolean }, Error>

// #region basic
// Run it once, in your service's Layer: the balancer holds what it has learned.
export const makeUsers = Effect.gen(function* () {
  const policy = yield* Policy.make([Retry.make({ times: 2 }), Timeout.make("1 second")], { name: "users" })
  const balancer = yield* Balancer.make({ name: "users", endpoints: ["http://10.0.0.1", "http://10.0.0.2"] })
  return { get: (id: string) => policy(balancer.use((baseUrl) => fetchUser(baseUrl, id))) }
})
// #endregion

// #region promise
const fetchFromUsers = PromisePolicy.make(Auto.make({ timeout: "2 seconds" })).fetchWith({
  balancer: Balancer.make({ endpoints: ["http://10.0.0.1", "http://10.0.0.2"] })
})

export const getUser = (id: number) => fetchFromUsers(`/users/${id}`)
// #endregion

// #region changes
const changes = Stream.map(registry, ({ address, isUp }) =>
  isUp ? Balancer.insert(address) : Balancer.remove(address)
)

export const replicas = Balancer.make({
  endpoints: changes,
  acquire: (address) => Effect.timeout(connect(address), "5 seconds"),
  isReady: (connection) => connection.isOpen,
  concurrency: 20
})
// #endregion

// #region dns
export const pods = Balancer.make({
  endpoints: Dns.endpoints({ hostname: "users.internal", port: 8080, scheme: "http" })
})
// #endregion

// #region failover
export const regions = Balancer.make({
  endpoints: ["https://large.eu.example", "https://small.eu.example", "https://large.us.example"],
  weight: (url) => (url.includes("large") ? 3 : 1),
  tier: (url) => (url.includes(".eu.") ? 0 : 1),
  concurrency: 100
})
// #endregion
