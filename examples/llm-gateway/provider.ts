/**
 * A fake model on loopback. It streams three quarters of `maxTokens` as events such as `data: first 0`.
 */
import { Effect } from "effect"
import { once } from "node:events"
import { createServer } from "node:http"
import type { AddressInfo } from "node:net"
import { json } from "node:stream/consumers"
import { setTimeout } from "node:timers/promises"

const MILLIS_A_TOKEN = 10

export const startProvider = (name: string) =>
  Effect.gen(function* () {
    const counts = { streaming: 0 }
    const server = createServer((request, response) => {
      const stream = async () => {
        const { maxTokens } = (await json(request)) as { maxTokens: number }
        response.writeHead(200, { "content-type": "text/event-stream" }).flushHeaders()
        for (let index = 0; index < maxTokens * 0.75 && !response.destroyed; index++) {
          await setTimeout(MILLIS_A_TOKEN)
          response.write(`data: ${name} ${index}\n\n`)
        }
        response.end()
      }
      counts.streaming++
      stream()
        .catch(() => response.destroy())
        .finally(() => counts.streaming--)
    })
    /** Cuts every connection and stops listening, as a crash does. */
    const kill = Effect.sync(() => server.close().closeAllConnections())
    yield* Effect.acquireRelease(
      Effect.promise(() => once(server.listen(0, "127.0.0.1"), "listening")),
      () => kill
    )
    return { url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`, counts, kill }
  })
