/**
 * A fake model on loopback, with the streaming chat API of OpenAI. It uses three quarters of `max_tokens`, on words such
 * as `first-0`.
 */
import { once } from "node:events"
import { createServer, type IncomingMessage, type RequestListener, type ServerResponse } from "node:http"
import type { AddressInfo } from "node:net"
import { json } from "node:stream/consumers"
import { setTimeout } from "node:timers/promises"

const MILLIS_A_TOKEN = 10
export const PROMPT_TOKENS = 5

/** `kill` cuts every connection and stops listening, as a crash does. */
export const listen = async (listener: RequestListener) => {
  const server = createServer(listener)
  await once(server.listen(0, "127.0.0.1"), "listening")
  const { port } = server.address() as AddressInfo
  return { url: `http://127.0.0.1:${port}/v1`, kill: () => server.close().closeAllConnections() }
}

export const startProvider = async (name: string) => {
  const counts = { requests: 0, streaming: 0 }

  const stream = async (request: IncomingMessage, response: ServerResponse) => {
    const { max_tokens: most, model } = (await json(request)) as { max_tokens: number; model: string }
    if (model !== "fake") return response.writeHead(400).end(JSON.stringify({ error: { message: "No such model" } }))
    const send = (fields: object) => response.write(`data: ${JSON.stringify({ model, choices: [], ...fields })}\n\n`)
    response.writeHead(200, { "content-type": "text/event-stream" }).flushHeaders()
    let sent = 0
    for (; sent < most * 0.75 && !response.destroyed; sent++) {
      await setTimeout(MILLIS_A_TOKEN)
      send({ choices: [{ index: 0, delta: { content: `${name}-${sent}` } }] })
    }
    send({ usage: { prompt_tokens: PROMPT_TOKENS, completion_tokens: sent, total_tokens: PROMPT_TOKENS + sent } })
    return response.end("data: [DONE]\n\n")
  }

  const server = await listen((request, response) => {
    counts.requests++
    counts.streaming++
    stream(request, response)
      .catch(() => response.destroy())
      .finally(() => counts.streaming--)
  })
  return { ...server, counts }
}
