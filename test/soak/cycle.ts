/**
 * One round of faults and recovery. A flat line proves nothing if no fault happened or the service stayed down, so
 * each step checks its own effect.
 */
import { Effect } from "effect"
import type { Gateway } from "../../examples/gateway/gateway.js"
import type { Upstream } from "../../examples/gateway/upstream.js"
import type { RedisServer } from "../support/redis.js"
import type { Clients, Tally } from "./clients.js"
import { type Sample, sampleOver } from "./gauges.js"

export interface Rig {
  readonly gateway: Gateway
  readonly upstreams: ReadonlyArray<Upstream>
  readonly redis: RedisServer
  readonly clients: Clients
  readonly collect: () => void
  /** Records a promise that was not kept. */
  readonly check: (promise: string, isKept: boolean) => void
}

export const CYCLE_SECONDS = 15

/** On a busy machine an attempt can time out with no fault at all. */
const HEALTHY_SHARE = 0.95

const isServing = (tally: Tally) =>
  tally.count("ordinary", 200) > 0 && tally.count("ordinary", 200) >= HEALTHY_SHARE * tally.count("ordinary", "any")

/** The live state of one stage of the gateway's admission policy. */
export const stateOf = ({ admission }: Gateway, name: string) =>
  Effect.map(admission.snapshot, ({ stages }) => stages.find(({ stage }) => stage === name)!.state)

export const cycle = (rig: Rig, index: number): Effect.Effect<Sample> =>
  Effect.gen(function* () {
    const { check, clients, gateway, redis, upstreams } = rig
    const watch = (millis: number) => Effect.tap(Effect.sync(clients.newTally), () => Effect.sleep(millis))
    const isStoreAvailable = Effect.map(stateOf(gateway, "rate-limit"), ({ storeAvailable }) => storeAvailable === true)
    const scriptCalls = Effect.promise(() => redis.scriptCalls())
    const setAll = (mode: Upstream["mode"]) => upstreams.forEach((upstream) => (upstream.mode = mode))

    upstreams[index % upstreams.length]!.mode = "stalling"
    upstreams[(index + 1) % upstreams.length]!.mode = "failing"
    yield* Effect.sleep(1500)

    setAll("stalling")
    const stalled = yield* watch(2500)
    check(
      "requests hang in stalled upstreams",
      upstreams.some(({ counts }) => counts.inFlight > 0)
    )
    check("stalled requests get 504", stalled.count("ordinary", 504) > 0 && stalled.count("hurried", 504) > 0)
    for (const kind of ["leaves while waiting", "leaves while sending", "leaves at once"] as const) {
      check(`a client ${kind}`, stalled.count(kind, "left") > 0)
    }

    // Redis dies while requests still hang, so that the faults overlap.
    yield* Effect.promise(() => redis.kill())
    setAll("healthy")
    yield* Effect.sleep(1000)
    const alone = yield* watch(1500)
    check("the gateway notices that Redis is dead", !(yield* isStoreAvailable))
    check("the gateway serves without Redis", alone.count("ordinary", 200) > 0)
    check("the gateway limits without Redis", alone.count("greedy", 429) > 0)

    yield* Effect.promise(() => redis.start())
    yield* Effect.sleep(1000)
    // Long enough for the store to give its connection up.
    redis.freeze()
    const frozen = yield* watch(3500)
    check("the gateway notices that Redis is frozen", !(yield* isStoreAvailable))
    check("the gateway serves while Redis is frozen", frozen.count("ordinary", 200) > 0)
    redis.thaw()
    yield* Effect.sleep(1500)

    const callsBefore = yield* scriptCalls
    const calm = clients.newTally()
    const sample = yield* sampleOver(2300, redis, rig.collect)
    check("service is back", isServing(calm))
    check("Redis decides again", (yield* scriptCalls) - callsBefore >= calm.count("ordinary", "any"))
    check("the greedy client is limited", calm.count("greedy", 429) > 0)
    return sample
  })
