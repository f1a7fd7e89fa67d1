import { FetchHttpClient, HttpClient, HttpClientRequest } from "@effect/platform"
import { expect, it, vi } from "@effect/vitest"
import { status as grpcStatus } from "@grpc/grpc-js"
import { Auto, Backoff, Breaker, Retry } from "effect-resilience"
import { Effect, Ref } from "effect"
import { HttpClientPolicy } from "effect-resilience/http"
import { GrpcClientPolicy } from "effect-resilience/grpc"
import { setTimeout as sleep } from "node:timers/promises"
import { fetchWithToken } from "../../examples/docs/promise-token.js"
import { metadataOf, plainServer } from "../grpc/support.js"
import { peer } from "../support/peer.js"
import { latch, peer as promisePeer, policyOf, rejection, transient } from "../promise/support.js"

const wantsNewToken = (response) => response.writeHead(response.req.headers.authorization === "new" ? 200 : 401).end()
const tokensOf = (seen) => seen.map(({ headers }) => headers.authorization)
const classify = (exit) => (exit._tag === "Success" && exit.value.status === 401 ? "transient" : undefined)

const stages = [
  ["Retry", (beforeRetry) => Retry.make({ times: 1, backoff: Backoff.fixed(0), beforeRetry })],
  ["Auto", (beforeRetry) => Auto.make({ timeout: "5 seconds", beforeRetry })]
]

it.scopedLive.each(stages)("the HTTP client sends a POST again with a new token: %j", ([, stageOf]) =>
  Effect.gen(function* () {
    const { seen, url } = yield* peer(wantsNewToken)
    const token = yield* Ref.make("old")
    const headers = () => Effect.map(Ref.get(token), (Authorization) => ({ Authorization }))
    const policy = yield* stageOf(() => Ref.set(token, "new"))
    const client = HttpClientPolicy.wrap(yield* HttpClient.HttpClient, policy, { classify, headers })
    const { status } = yield* client.execute(HttpClientRequest.post(url, { headers: { authorization: "replaced" } }))
    expect([status, tokensOf(seen)]).toEqual([200, ["old", "new"]])
  }).pipe(Effect.provide(FetchHttpClient.layer))
)

it.each(stages)("fetch sends a POST again with a new token under %s", async (_, stageOf) => {
  const { seen, url } = await promisePeer(wantsNewToken)
  let token = "old"
  const policy = policyOf(stageOf(async () => (token = "new")))
  const send = policy.fetchWith({ classify, headers: () => ({ Authorization: token }) })
  const { status } = await send(url, { method: "POST", headers: { AUTHORIZATION: "replaced" } })
  expect([status, tokensOf(seen)]).toEqual([200, ["old", "new"]])
})

it.scopedLive("gRPC sends a write again with new metadata", () =>
  Effect.gen(function* () {
    const client = yield* plainServer(({ metadata }, respond) =>
      respond(metadata.get("authorization")[0] === "new" ? null : { code: grpcStatus.UNAUTHENTICATED }, "done")
    )
    const metadata = metadataOf({ authorization: "old" })
    const policy = yield* Retry.make({
      times: 1,
      while: ({ code }) => code === grpcStatus.UNAUTHENTICATED,
      beforeRetry: () => Effect.sync(() => metadata.set("authorization", "new"))
    })
    expect(yield* GrpcClientPolicy.wrap(client, policy).say({}, { metadata, repeatable: false })).toBe("done")
  })
)

it("the manual's example logs in once for many calls, also for a 401 that comes after the log-in", async () => {
  const [allSent, renewed] = [latch(), latch()]
  const { seen, url } = await promisePeer((response, nth) => {
    response.statusCode = response.req.headers.authorization === "Bearer new" ? 200 : 401
    if (nth === 5) allSent.open()
    if (nth === 6) renewed.open()
    void (nth === 1 ? renewed : allSent).then(() => response.end())
  })
  const logIn = vi.fn(() => sleep(20, "new"))
  const send = fetchWithToken(logIn)
  const responses = await Promise.all(Array.from({ length: 5 }, () => send(url, { method: "POST" })))
  expect([responses.every(({ ok }) => ok), seen.length, logIn.mock.calls.length]).toEqual([true, 10, 1])
})

it("the manual's example logs in again after a log-in that failed", async () => {
  const { url } = await promisePeer((response) =>
    response.writeHead(response.req.headers.authorization === "Bearer new" ? 200 : 401).end()
  )
  const send = fetchWithToken(vi.fn().mockRejectedValueOnce(new Error("blip")).mockResolvedValue("new"))
  expect([(await rejection(send(url))).message, (await send(url)).status]).toEqual(["blip", 200])
})

it("the manual's example does not log in for a 503", async () => {
  const { url } = await promisePeer((response, nth) => response.writeHead(nth === 1 ? 503 : 200).end())
  const logIn = vi.fn()
  expect([(await fetchWithToken(logIn)(url)).status, logIn.mock.calls.length]).toEqual([200, 0])
})

it("a token that cannot be had fails the call, and does not count against the server", async () => {
  const { seen, url } = await promisePeer(wantsNewToken)
  const policy = policyOf(Breaker.make({ consecutiveFailures: 1 }))
  const error = transient()
  expect(await rejection(policy.fetchWith({ headers: () => Promise.reject(error) })(url))).toBe(error)
  await policy.fetchWith({ headers: async () => ({ authorization: "new" }) })(url)
  expect(tokensOf(seen)).toEqual(["new"])
})

it("headers of the wrong form are an error, and nothing is sent", async () => {
  const { seen, url } = await promisePeer(wantsNewToken)
  expect(() => policyOf().fetchWith({ headers: { authorization: "new" } })).toThrow(/headers.*a function/)
  const send = policyOf().fetchWith({ headers: () => new Headers({ authorization: "new" }) })
  expect([(await rejection(send(url))).message, seen]).toEqual([expect.stringMatching(/the result of headers/), []])
})
