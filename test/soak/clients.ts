/**
 * The soak's clients. They use plain `node:http`, so every fiber that is counted belongs to the services.
 */
import { Effect, type Scope } from "effect"
import { Agent, request } from "node:http"

export const REQUESTS_PER_SECOND = 60

/** Well past the gateway's timeout: a request that waits this long has been lost. */
const LOST_AFTER_MILLIS = 10_000

/** Requests take these kinds in turn. */
const KINDS = [
  "ordinary",
  "greedy",
  "leaves while waiting",
  "ordinary",
  "greedy",
  "leaves while sending",
  "ordinary",
  "hurried",
  "leaves at once",
  "ordinary"
] as const

export type Kind = (typeof KINDS)[number]
export type Outcome = number | "left" | "lost"

/** How many requests of each kind ended in each way. */
export class Tally {
  readonly #counts = new Map<string, number>()

  add(kind: Kind, outcome: Outcome): void {
    for (const key of ["any any", `any ${outcome}`, `${kind} any`, `${kind} ${outcome}`]) {
      this.#counts.set(key, (this.#counts.get(key) ?? 0) + 1)
    }
  }

  count(kind: Kind | "any", outcome: Outcome | "any"): number {
    return this.#counts.get(`${kind} ${outcome}`) ?? 0
  }
}

export interface Clients {
  readonly total: Tally
  /** A tally of the requests that end from now until the next call. */
  readonly newTally: () => Tally
  readonly pending: () => number
  readonly stop: () => void
}

const BODY = "x".repeat(2048)

const send = (url: string, agent: Agent, index: number, kind: Kind): Promise<Outcome> =>
  new Promise((resolve) => {
    // Every client but the greedy one comes once, so the limiter's keys churn.
    const address = kind === "greedy" ? "203.0.113.1" : `10.${(index >> 16) & 255}.${(index >> 8) & 255}.${index & 255}`
    const hasBody = index % 3 === 0 || kind === "leaves while sending"
    const headers = {
      "x-forwarded-for": address,
      ...(hasBody && { "content-length": BODY.length }),
      ...(kind === "hurried" && { "x-request-timeout-ms": 200 })
    }
    const outgoing = request(`${url}/api/items/${index}`, { method: hasBody ? "PUT" : "GET", agent, headers })
    const end = (outcome: Outcome) => {
      clearTimeout(timer)
      resolve(outcome)
      if (typeof outcome !== "number") outgoing.destroy()
    }
    // The stride scatters the delays, so that any two seconds hold both short and long ones.
    const timer =
      kind === "leaves while waiting" || kind === "leaves while sending"
        ? setTimeout(end, 20 + ((index * 37) % (kind === "leaves while waiting" ? 700 : 70)), "left")
        : setTimeout(end, LOST_AFTER_MILLIS, "lost")
    outgoing.on("error", () => end("lost"))
    outgoing.on("response", (response) => response.resume().on("end", () => end(response.statusCode!)))
    if (kind === "leaves at once") outgoing.on("finish", () => end("left"))
    if (kind === "leaves while sending") outgoing.write(BODY.slice(0, 100))
    else outgoing.end(hasBody ? BODY : undefined)
  })

/** Sends at a fixed rate, whether or not answers come, until `stop` or the end of the scope. */
export const startClients = (url: string): Effect.Effect<Clients, never, Scope.Scope> =>
  Effect.gen(function* () {
    const agent = new Agent({ keepAlive: true, maxFreeSockets: 4 })
    const total = new Tally()
    const beganAt = performance.now()
    let current = new Tally()
    let sent = 0
    const ticker = setInterval(() => {
      for (; sent < ((performance.now() - beganAt) * REQUESTS_PER_SECOND) / 1000; sent++) {
        const kind = KINDS[sent % KINDS.length]!
        void send(url, agent, sent, kind).then((outcome) => [total, current].forEach((to) => to.add(kind, outcome)))
      }
    }, 1000 / REQUESTS_PER_SECOND)
    const stop = () => clearInterval(ticker)
    yield* Effect.addFinalizer(() => Effect.sync(() => (stop(), agent.destroy())))
    return { total, newTally: () => (current = new Tally()), pending: () => sent - total.count("any", "any"), stop }
  })
