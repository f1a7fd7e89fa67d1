/**
 * A tenant's request, with plain `fetch`.
 */
import { Effect } from "effect"

export interface Completion {
  readonly status: number
  /** Such as `"first 0"`: the provider, and the token's place. */
  readonly tokens: ReadonlyArray<string>
  readonly isWhole: boolean
}

export const ask = (url: string, tenant: string, maxTokens: number): Effect.Effect<Completion> =>
  Effect.promise(async (signal) => {
    const response = await fetch(`${url}/complete`, {
      method: "POST",
      headers: { authorization: `Bearer key-${tenant}` },
      body: JSON.stringify({ text: "Hello", maxTokens }),
      signal
    })
    const events = await response.text()
    const tokens = events.match(/(?<=^data: ).+/gm) ?? []
    return { status: response.status, tokens, isWhole: events.includes("event: done") }
  })
