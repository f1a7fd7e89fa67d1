import { describe, expect, it } from "@effect/vitest"
import { Data, Effect, Exit, Fiber, Scope, Stream, TestClock } from "effect"
import { Balancer, Timeout } from "effect-resilience"
import { fed, picks, simulate, statuses } from "../../support/balancer.js"

const now = Effect.clockWith((clock) => clock.currentTimeMillis)
const tracked = (log) => (address) =>
  Effect.acquireRelease(
    Effect.sync(() => (log.push(`open ${address}`), address)),
    () => Effect.sync(() => log.push(`close ${address}`))
  )

describe("Balancer membership", () => {
  it.scoped("serves a call that comes before the stream's first change", () =>
    Effect.gen(function* () {
      const endpoints = Stream.fromEffect(Effect.delay(Effect.succeed(Balancer.insert("a")), "1 second"))
      const call = yield* Effect.fork(picks(yield* Balancer.make({ endpoints }), 1))
      yield* TestClock.adjust("1 second")
      expect(yield* Fiber.join(call)).toEqual(["a"])
    })
  )

  simulate("waits for a silent stream only until maxWait after it was built", function* () {
    const { balancer } = yield* fed()
    expect((yield* Effect.flip((yield* Timeout.make(100))(picks(balancer, 1))))._tag).toBe("TimedOut")
    expect(yield* Effect.flip(picks(balancer, 1))).toMatchObject({ _tag: "NoEndpoint", endpoints: 0 })
    yield* Effect.flip(picks(balancer, 1))
    expect(yield* now).toBe(5000)
  })

  simulate("refuses at once when the list is empty, the stream has ended or the last endpoint has left", function* () {
    for (const endpoints of [[], Stream.empty, Stream.make(Balancer.insert("a"), Balancer.remove("a"))]) {
      expect((yield* Effect.flip(picks(yield* Balancer.make({ endpoints }), 1)))._tag).toBe("NoEndpoint")
    }
    expect(yield* now).toBe(0)
  })

  simulate("keeps its endpoints when the stream fails", function* (logs) {
    const endpoints = Stream.concat(Stream.make(Balancer.insert("a")), Stream.fail("registry gone"))
    const balancer = yield* Balancer.make({ endpoints })
    yield* Effect.sleep(1)
    expect(yield* picks(balancer, 1)).toEqual(["a"])
    expect(logs).toEqual([expect.stringContaining("registry gone")])
  })

  simulate("lets a removed endpoint finish its calls, and then releases it", function* () {
    const log = []
    const { balancer, change } = yield* fed({ acquire: tracked(log) })
    yield* change(Balancer.insert("a"))
    const call = yield* Effect.fork(balancer.use(() => Effect.sleep(100).pipe(Effect.tap(() => log.push("done")))))
    yield* Effect.sleep(1)
    yield* change(Balancer.insert("b"), Balancer.remove("a"))
    expect(new Set(yield* picks(balancer, 10))).toEqual(new Set(["b"]))
    yield* Fiber.join(call)
    yield* change(Balancer.remove("b"))
    expect(log).toEqual(["open a", "open b", "done", "close a", "close b"])
  })

  simulate("releases everything with its scope, and then has no endpoint", function* () {
    const log = []
    const scope = yield* Scope.make()
    const balancer = yield* Scope.extend(Balancer.make({ endpoints: ["a", "b"], acquire: tracked(log) }), scope)
    yield* picks(balancer, 1)
    yield* Scope.close(scope, Exit.void)
    expect(log).toEqual(["open a", "open b", "close b", "close a"])
    expect((yield* Effect.flip(picks(balancer, 1)))._tag).toBe("NoEndpoint")
  })

  simulate("serves from the others while one endpoint cannot be opened, and adds it when it can", function* (logs) {
    const acquire = (host) =>
      Effect.flatMap(now, (at) => (host === "a" && at < 5000 ? Effect.fail("refused") : Effect.succeed(host)))
    const balancer = yield* Balancer.make({ endpoints: ["a", "b"], acquire })
    expect(yield* picks(balancer, 2)).toEqual(["b", "b"])
    expect(yield* statuses(balancer)).toEqual({ a: "opening", b: "ready" })
    yield* Effect.sleep("20 seconds")
    expect(yield* picks(balancer, 10)).toContain("a")
    expect(logs).toEqual([expect.stringContaining("could not open endpoint a")])
  })

  simulate("never uses an endpoint that is removed while it opens, and waits for its replacement", function* () {
    const log = []
    const acquire = (host) => Effect.uninterruptible(Effect.delay(tracked(log)(host), 50))
    const { balancer, change } = yield* fed({ acquire })
    yield* change(Balancer.insert("a"))
    yield* change(Balancer.insert("b"), Balancer.remove("a"))
    expect(yield* picks(balancer, 1)).toEqual(["b"])
    expect(log).toEqual(["open a", "close a", "open b"])
  })

  simulate("tells endpoints apart by equality or by key, and ignores repeated changes", function* () {
    for (const [options, make] of [
      [{}, Data.struct],
      [{ key: ({ host }) => host }, (fields) => fields]
    ]) {
      const { balancer, change } = yield* fed(options)
      yield* change(...["a", "a", "b"].map((host) => Balancer.insert(make({ host }))))
      yield* change(...["a", "a", "c"].map((host) => Balancer.remove(make({ host }))))
      expect(yield* balancer.snapshot).toHaveLength(1)
      expect((yield* picks(balancer, 1))[0].host).toBe("b")
    }
  })

  simulate("keeps credentials out of the names that it reports", function* () {
    const balancer = yield* Balancer.make({ endpoints: ["redis://me:secret@one:6379", { password: "secret" }] })
    expect(Object.keys(yield* statuses(balancer))).toEqual(["redis://one:6379", "#2"])
  })
})
