/**
 * What the soak watches: the heap, sockets and fibers of this whole process, and the connections that Redis holds.
 */
import { Effect, Metric } from "effect"
import { subscribe } from "node:diagnostics_channel"
import type { Socket } from "node:net"
import type { RedisServer } from "../support/redis.js"

export interface Sample {
  readonly heapKiB: number
  readonly sockets: number
  readonly fibers: number
  readonly redisConnections: number
}

/** How far each may rise. Keep-alive pools hold a few more or fewer sockets after each fault. */
export const SLACK: Sample = { heapKiB: 512, sockets: 12, fibers: 0, redisConnections: 0 }

let sockets = 0
// Unlike Node's list of active handles, these channels also show the idle sockets of a pool.
for (const channel of ["net.client.socket", "net.server.socket"]) {
  subscribe(channel, (message) => {
    sockets++
    ;(message as { socket: Socket }).socket.once("close", () => sockets--)
  })
}

/** Both ends of a connection within this process count. */
export const openSockets = (): number => sockets

/** Effect counts every fiber of the process, daemons and those of other runtimes included. */
export const liveFibers: Effect.Effect<number> = Effect.map(Metric.value(Metric.fiberActive), ({ count }) => count)

const POLL_MILLIS = 7

/** The load goes on meanwhile, so each count is the lowest in the span: what is held between requests. */
export const sampleOver = (millis: number, redis: RedisServer, collect: () => void): Effect.Effect<Sample> =>
  Effect.gen(function* () {
    const least = { sockets: Infinity, fibers: Infinity }
    for (const endsAt = performance.now() + millis; performance.now() < endsAt; yield* Effect.sleep(POLL_MILLIS)) {
      least.sockets = Math.min(least.sockets, sockets)
      least.fibers = Math.min(least.fibers, yield* liveFibers)
    }
    collect()
    // Buffers that the first collection found dead are released by the second.
    collect()
    const { external, heapUsed } = process.memoryUsage()
    const clients = yield* Effect.promise(() => redis.cli("CLIENT", "LIST"))
    // One of them is the one that asks.
    const redisConnections = clients.split("\n").length - 1
    return { heapKiB: Math.round((heapUsed + external) / 1024), ...least, redisConnections }
  })
