/**
 * A tenant's request. Tenants use the `openai` package too, with the gateway as its base URL.
 */
import OpenAI from "openai"

export interface Completion {
  readonly status: number
  /** Such as `"first-0"`: the provider, and the word's place. */
  readonly words: ReadonlyArray<string>
  readonly isWhole: boolean
}

export const open = (baseURL: string, tenant: string, maxTokens: number, model = "fake") =>
  new OpenAI({ baseURL, apiKey: `key-${tenant}`, maxRetries: 0 }).chat.completions.create({
    model,
    messages: [{ role: "user", content: "Hello" }],
    max_tokens: maxTokens,
    stream: true
  })

export const read = async (opening: ReturnType<typeof open>): Promise<Completion> => {
  const words: Array<string> = []
  try {
    for await (const { choices } of await opening) words.push(...choices.map(({ delta }) => delta.content ?? ""))
    return { status: 200, words, isWhole: true }
  } catch (error) {
    if (!(error instanceof OpenAI.APIError) || error instanceof OpenAI.APIConnectionError) throw error
    // An error in the middle of a stream has no status of its own.
    return { status: error.status ?? 200, words, isWhole: false }
  }
}

export const ask = (baseURL: string, tenant: string, maxTokens: number): Promise<Completion> =>
  read(open(baseURL, tenant, maxTokens))
