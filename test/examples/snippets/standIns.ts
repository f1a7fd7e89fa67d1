/**
 * A value for each name that a snippet only declares. A key with a file's name before it is for that file alone.
 */
import { Effect, Stream } from "effect"
import { Policy } from "effect-resilience"
import { PromisePolicy } from "effect-resilience/promise"
import { basename } from "node:path"
import { Readable } from "node:stream"

const asJson = (value: unknown) => Buffer.from(JSON.stringify(value))
const fromJson = (bytes: Buffer) => JSON.parse(String(bytes))

const standIns: Record<string, unknown> = {
  balances: new Map([["1", { cents: 250 }]]),
  bank: { charge: async (order: string) => `paid ${order}` },
  BankService: {
    getBalance: {
      path: "/Bank/GetBalance",
      requestStream: false,
      responseStream: false,
      requestSerialize: asJson,
      requestDeserialize: fromJson,
      responseSerialize: asJson,
      responseDeserialize: fromJson
    }
  },
  charge: Effect.succeed({ status: "paid" }),
  complete: (prompt: string) => Effect.succeed({ text: `about ${prompt}`, tokens: 9000 }),
  connect: Effect.succeed({ query: Effect.succeed("rows") }),
  "balancer.ts connect": (address: string) => Effect.succeed({ isOpen: true, address }),
  fetchRate: () => Effect.succeed(1.1),
  fetchUser: (_: string, id: string) => Effect.succeed(`user ${id}`),
  llm: PromisePolicy.make(Policy.make([])),
  load: async () => "loaded",
  lookUp: Effect.succeed("found"),
  model: { stream: async (prompt: string) => Readable.from(["about", prompt].map((text) => ({ text, tokens: 1 }))) },
  openPort: Effect.succeed({ exchange: (command: string) => Effect.succeed(`${command} OK`) }),
  openSocket: Effect.succeed({ send: (text: string) => Effect.succeed(`sent ${text}`) }),
  planOf: () => Effect.succeed({ limit: 2, per: "1 day" }),
  popular: Effect.succeed(["popular"]),
  query: Effect.succeed("rows"),
  quotes: Stream.make(1, 2),
  recommend: Effect.succeed(["recommended"]),
  record: () => Effect.void,
  recordView: Effect.void,
  registry: Stream.make({ address: "a", isUp: true }),
  renderReport: Effect.succeed("report"),
  search: Effect.succeed(["found"]),
  sendEmail: Effect.void,
  signal: new AbortController().signal,
  tenantOf: (request) => Effect.succeed(request.headers["x-tenant"] ?? "anyone"),
  timeZoneOf: () => Effect.succeed("Europe/Paris"),
  tokensPerMinuteOf: () => Effect.succeed(10_000),
  upsert: () => Effect.void
}

export const standInsFor = (file: string, names: ReadonlyArray<string>): Record<string, unknown> =>
  Object.fromEntries(
    names.map((name) => {
      const value = standIns[`${basename(file)} ${name}`] ?? standIns[name]
      if (value === undefined) throw new Error(`${file} declares ${name}: add it to test/examples/snippets/standIns.ts`)
      return [name, value]
    })
  )
