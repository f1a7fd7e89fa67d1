/**
 * An Express gateway that streams chat completions from the `openai` package to tenants. A request reserves the most
 * tokens that it can use, and then pays for those that it did use.
 */
import { Breaker, ConcurrencyLimit, Policy, RateLimit, Timeout } from "effect-resilience"
import { Middleware, PromisePolicy } from "effect-resilience/promise"
import express, { type Request, type RequestHandler, type Response } from "express"
import OpenAI from "openai"
import { planOf, plans, tenantOf } from "./accounts.js"

type Prompt = OpenAI.ChatCompletionCreateParams & { readonly max_tokens: number }

const MOST_TOKENS = 4096

/** Each tenant's requests and tokens. `RateLimit.shared` would count them across instances. */
export const tenantQuotas = RateLimit.make({ algorithm: "sliding-log", limits: plans.free, forKey: planOf })

/** The quota comes last, so that a request that finds no room spends none of it. */
const makeAdmission = (quotas: typeof tenantQuotas) =>
  PromisePolicy.make(
    Policy.make([
      Timeout.make("30 seconds"),
      ConcurrencyLimit.make({ limit: 24, perKey: true }),
      ConcurrencyLimit.make({ limit: 8, queue: 200, fair: true }),
      quotas
    ]),
    { name: "admission" }
  )

/** The timeout ends at the first chunk. While the breaker is open, requests go straight to the next provider. */
const makeProvider = (baseURL: string, index: number) => ({
  client: new OpenAI({ baseURL, apiKey: "the-gateway's-key", maxRetries: 0 }),
  policy: PromisePolicy.make(
    Policy.make([Breaker.make({ consecutiveFailures: 3, openFor: "30 seconds" }), Timeout.make("10 seconds")]),
    { name: `provider-${index + 1}` }
  )
})

/** Streams from the first provider that answers. Once a chunk has gone out, no other is asked. */
async function* complete(providers: ReadonlyArray<ReturnType<typeof makeProvider>>, prompt: Prompt) {
  const body = { ...prompt, n: 1, stream: true, stream_options: { include_usage: true } } as const
  // It aborts when the tenant leaves.
  const call = { signal: PromisePolicy.current().signal, idleTimeout: "10 seconds" } as const
  let hasBegun = false
  for (const [index, { client, policy }] of providers.entries()) {
    try {
      for await (const chunk of policy.stream(({ signal }) => client.chat.completions.create(body, { signal }), call)) {
        hasBegun = true
        yield chunk
      }
      return
    } catch (error) {
      if (hasBegun || error instanceof OpenAI.BadRequestError || index === providers.length - 1) throw error
    }
  }
}

/** About four characters make a token. The provider's own count replaces this. */
const promptTokensOf = ({ messages }: Prompt): number => Math.ceil(JSON.stringify(messages).length / 4)

const refuse = (response: Response, status: number, message: string): void =>
  void response.status(status).json({ error: { message } })

const authenticate: RequestHandler = (request, response, next) =>
  tenantOf(request.headers.authorization) === undefined ? refuse(response, 401, "Unknown API key") : next()

const validate: RequestHandler = (request, response, next) => {
  const { max_tokens: most, messages, stream } = request.body ?? {}
  if (stream === true && Array.isArray(messages) && Number.isInteger(most) && most >= 1 && most <= MOST_TOKENS) next()
  else refuse(response, 400, `Give messages, stream: true, and max_tokens from 1 to ${MOST_TOKENS}`)
}

/** `providerUrls` are in order of preference. */
export const makeGateway = (providerUrls: ReadonlyArray<string>, quotas = tenantQuotas) => {
  const admission = makeAdmission(quotas)
  const providers = providerUrls.map(makeProvider)

  const admit = Middleware.express(admission, {
    key: (request: Request) => tenantOf(request.headers.authorization),
    costs: ({ body }: Request) => ({ tokens: promptTokensOf(body) + body.max_tokens }),
    keyOverloadStatus: 429
  })

  const relay: RequestHandler = async ({ body }, response) => {
    const send = (data: string) => {
      if (!response.headersSent) response.type("text/event-stream")
      response.write(`data: ${data}\n\n`)
    }
    let tokens = 0
    let failure: unknown
    try {
      for await (const chunk of complete(providers, body)) {
        // Only the last chunk has the usage. A stream that ends before it pays a token for each chunk.
        tokens = chunk.usage?.total_tokens ?? (tokens || promptTokensOf(body)) + 1
        send(JSON.stringify(chunk))
      }
    } catch (error) {
      failure = error
    }
    await PromisePolicy.settle({ costs: { tokens } })

    if (failure instanceof OpenAI.BadRequestError) return refuse(response, 400, failure.message)
    if (failure !== undefined && !response.headersSent) return refuse(response, 502, "No provider answered")
    send(failure === undefined ? "[DONE]" : JSON.stringify({ error: { message: "The provider broke off" } }))
    response.end()
  }

  const app = express().post("/v1/chat/completions", authenticate, express.json(), validate, admit, relay)
  return { admission, app }
}
