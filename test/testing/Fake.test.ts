import { HttpClient, HttpClientRequest } from "@effect/platform"
import { describe, expect, it } from "@effect/vitest"
import { Effect, Exit } from "effect"
import { Backoff, Policy, Priority, Retry, Timeout } from "effect-resilience"
import { Fake, FakeHttpClient, Timeline } from "effect-resilience/testing"
import { build } from "esbuild"
import { defectOf } from "../support/timeline.js"

const down = { transient: true }
const retrying = Policy.make([Retry.make({ times: 5, backoff: Backoff.fixed(100) }), Timeout.make(1000)])

describe("Fake", () => {
  it.effect("fails twice, hangs, then succeeds, and records each call", () =>
    Effect.gen(function* () {
      const fake = yield* Fake.make([Fake.times(2, Effect.fail(down)), Fake.hang, Effect.succeed("ok")])
      const { exit } = yield* Timeline.run(Priority.withLevel((yield* retrying)(fake.call), "high"))
      expect(exit).toEqual(Exit.succeed("ok"))
      expect(yield* fake.calls).toMatchObject([
        { atMillis: 0, outcome: "failed", remainingMillis: 1000, priority: "high" },
        { atMillis: 100, outcome: "failed" },
        { atMillis: 200, endedAtMillis: 1200, outcome: "interrupted" },
        { atMillis: 1300, outcome: "succeeded" }
      ])
    })
  )

  it.effect("hands a step its input, repeats the last step, and plays only when it is run", () =>
    Effect.gen(function* () {
      const fake = yield* Fake.make([Effect.die("bug"), (id) => Effect.succeed(id * 2)])
      const call = fake.callWith(2)
      expect(yield* fake.count).toBe(0)
      yield* Effect.exit(fake.callWith(1))
      expect([yield* call, yield* call]).toEqual([4, 4])
      expect(yield* fake.calls).toMatchObject([{ input: 1, outcome: "died" }, { input: 2 }, { input: 2 }])
    })
  )

  it.effect("shows a call that has not ended as pending", () =>
    Effect.gen(function* () {
      const fake = yield* Fake.make([Fake.hang])
      yield* Effect.zipRight(Effect.fork(fake.call), Effect.yieldNow())
      expect(yield* fake.calls).toMatchObject([{ outcome: "pending", endedAtMillis: undefined }])
    })
  )

  it.effect("refuses an empty script, and a step that is no effect", () =>
    Effect.gen(function* () {
      expect((yield* defectOf(Fake.make([]))).message).toContain("at least one step")
      expect((yield* defectOf(Fake.make(["hang"]))).message).toContain("each step must be an Effect")
    })
  )
})

describe("FakeHttpClient", () => {
  it.effect("plays statuses, network errors, hangs and slow replies, and records the requests", () =>
    Effect.gen(function* () {
      const server = yield* FakeHttpClient.make([
        503,
        { networkError: "ECONNRESET" },
        "hang",
        { json: { id: 7 }, after: 50 }
      ])
      const client = HttpClient.filterStatusOk(server.client)
      const { elapsedMillis, exit } = yield* Timeline.run((yield* retrying)(client.get("http://users.test/7")))
      expect(elapsedMillis).toBe(1350)
      expect(yield* (yield* exit).json).toEqual({ id: 7 })
      expect((yield* server.calls).map(({ atMillis, input, outcome }) => [atMillis, input.url, outcome])).toEqual([
        [0, "http://users.test/7", "succeeded"],
        [100, "http://users.test/7", "failed"],
        [200, "http://users.test/7", "interrupted"],
        [1300, "http://users.test/7", "succeeded"]
      ])
    })
  )

  it.effect("stands in for the HttpClient service, and gives each request a body of its own", () =>
    Effect.gen(function* () {
      const echo = (request) => ({ status: 201, body: request.method, headers: { "X-Id": "1" } })
      const server = yield* FakeHttpClient.make([Fake.times(2, { body: "same" }), { status: 204, body: "" }, echo])
      const send = HttpClient.execute(HttpClientRequest.post("http://users.test")).pipe(
        Effect.flatMap((reply) => Effect.map(reply.text, (text) => [reply.status, text, reply.headers["x-id"]])),
        Effect.provide(server.layer)
      )
      expect(yield* Effect.replicateEffect(send, 4)).toEqual([
        [200, "same", undefined],
        [200, "same", undefined],
        [204, "", undefined],
        [201, "POST", "1"]
      ])
    })
  )

  it.effect("refuses a bad step when it is made", () =>
    Effect.gen(function* () {
      for (const step of [99, "stall", { after: -1 }, Fake.hang]) {
        expect((yield* defectOf(FakeHttpClient.make([step]))).message).toContain("FakeHttpClient.make:")
      }
    })
  )

  it("leaves the testing entry loadable without @effect/platform", async () => {
    const { metafile } = await build({
      entryPoints: ["src/testing/index.ts"],
      bundle: true,
      format: "esm",
      packages: "external",
      metafile: true,
      write: false
    })
    const imports = Object.values(metafile.outputs).flatMap((output) => output.imports)
    const kinds = imports.filter(({ path }) => path.startsWith("@effect/")).map(({ kind }) => kind)
    expect(new Set(kinds)).toEqual(new Set(["dynamic-import"]))
  })
})
