/**
 * What a runtime does with the promise entry. `main.mjs` serves the URLs.
 */
import { Auto, Backoff, Deadline, Errors, Policy, RateLimit, Retry, Timeout } from "effect-resilience"
import { Middleware, PromisePolicy } from "effect-resilience/promise"
import * as Effect from "effect/Effect"

const turn = () => new Promise((resolve) => setTimeout(resolve))
const hasDeadline = () => PromisePolicy.current().remainingMillis < Infinity

export const check = async ({ closed, cut, redirect, refused, reset }) => {
  const retry = Retry.make({ times: 2, backoff: Backoff.fixed(1), budget: false })
  const policy = PromisePolicy.make(Policy.make([Timeout.make("1 minute"), retry]))
  const attempts = async (url, init) => {
    let sent = 0
    const options = { bufferBody: true, timeoutHeader: false, attemptHeader: false, priorityHeader: false }
    await policy
      .fetchWith({ ...options, fetch: (...args) => (sent++, fetch(...args)) })(url, init)
      .catch(() => {})
    return sent
  }
  const limit = PromisePolicy.make(RateLimit.make({ algorithm: "token-bucket", limit: 1, per: "1 hour" }))
  const handle = Middleware.fetch(limit)(() => new Response("ok"))
  const statusOf = async () => (await handle(new Request(refused))).status
  const hang = () => new Promise(() => {})
  const post = { method: "POST", body: "a" }
  const auto = PromisePolicy.make(Auto.make({ timeout: "1 minute" }))
  /** The runs of unmarked work that meets a 429 once. */
  const runsAfter = async (step) => {
    let runs = 0
    const limited = { status: 429, headers: { "retry-after": "0" } }
    await auto.execute(() => step().then(() => ++runs === 1 && Promise.reject(limited))).catch(() => {})
    return runs
  }
  return {
    "runs of a POST before a 429": await runsAfter(() => fetch(new URL("/", reset), post)),
    "runs of work that only meets a 429": await runsAfter(async () => {}),
    "attempts at a refused GET": await attempts(refused),
    "attempts at a reset GET": await attempts(reset),
    "attempts at a closed GET": await attempts(closed),
    "attempts at a cut body": await attempts(cut),
    "attempts at a reset POST": await attempts(reset, post),
    "attempts at a POST that is redirected, then refused": await attempts(redirect, post),
    "attempts at a refused POST": await attempts(refused, post),
    "attempts at a refused POST that follows no redirects": await attempts(refused, { ...post, redirect: "manual" }),
    "times out": await policy.execute(hang, { deadline: 5 }).catch((error) => error instanceof Errors.TimedOut),
    "statuses from the middleware": `${await statusOf()} ${await statusOf()}`,
    "deadline in the work": await policy.execute(hasDeadline),
    "deadline after await": await policy.execute(() => turn().then(hasDeadline)),
    "deadline from Effect after await": await Effect.runPromise(
      Deadline.set(
        Effect.promise(() => turn().then(hasDeadline)),
        "1 minute"
      )
    ),
    "deadline outside": hasDeadline()
  }
}
