import { describe, expect, it } from "@effect/vitest"
import { Clock, Effect, Logger, Stream } from "effect"
import { Balancer } from "effect-resilience"
import { Dns } from "effect-resilience/node"
import { Simulation } from "effect-resilience/testing"
import { vi } from "vitest"
import { defectOf } from "../support/timeline.js"

const lookup = vi.hoisted(() => vi.fn(async () => [{ address: "192.0.2.1", family: 4 }]))
vi.mock("node:dns/promises", () => ({ lookup }))

/** The changes of the first 100 simulated seconds, given the resolver's answers. The last answer repeats. */
const follow = (answers, options = {}) => {
  const changes = []
  const logs = []
  const resolve = () => {
    const answer = answers.length > 1 ? answers.shift() : answers[0]
    return Array.isArray(answer) ? Effect.succeed(answer) : answer
  }
  return Dns.endpoints({ hostname: "users.test", resolve, ...options }).pipe(
    Stream.runForEach(({ _tag, endpoint }) =>
      Effect.map(Clock.currentTimeMillis, (at) => changes.push(`${at / 1000} ${_tag} ${endpoint}`))
    ),
    Effect.timeoutOption("100 seconds"),
    Simulation.run,
    Effect.provide(
      Logger.replace(
        Logger.defaultLogger,
        Logger.make(({ message }) => logs.push(String(message)))
      )
    ),
    Effect.as({ changes, logs })
  )
}

describe("Dns.endpoints", () => {
  it.effect("gives only what changed, inserts first, whatever the order of the answer", () =>
    Effect.gen(function* () {
      const { changes } = yield* follow([
        ["a", "b", "a"],
        ["b", "a"],
        ["c", "b"]
      ])
      expect(changes).toEqual(["0 Insert a", "0 Insert b", "20 Insert c", "20 Remove a"])
    })
  )

  it.effect("keeps the last good set through errors, defects, empty answers and hangs, and logs that once", () =>
    Effect.gen(function* () {
      const { changes, logs } = yield* follow([
        ["a"],
        Effect.fail("SERVFAIL"),
        Effect.die("bug"),
        [],
        Effect.never,
        ["b"]
      ])
      expect(changes).toEqual(["0 Insert a", "55 Insert b", "55 Remove a"])
      expect(logs).toEqual([expect.stringContaining("SERVFAIL"), "users.test: look-ups work again"])
    })
  )

  it.effect("keeps an address through two partial answers, and removes it at the third in a row", () =>
    Effect.gen(function* () {
      const { changes } = yield* follow([["a", "b"], ["a"], ["a"], ["a", "b"], ["a"]])
      expect(changes).toEqual(["0 Insert a", "0 Insert b", "60 Remove b"])
    })
  )

  it.effect("keeps a family that is missing altogether for twelve answers, whatever the other gains", () =>
    Effect.gen(function* () {
      const { changes } = yield* follow([["192.0.2.1"], ["2001:db8::1"]], { every: "1 second" })
      expect(changes).toEqual(["0 Insert 192.0.2.1", "1 Insert 2001:db8::1", "12 Remove 192.0.2.1"])
    })
  )

  it.effect("lets a new address replace only one, that which has been missing longest", () =>
    Effect.gen(function* () {
      const { changes } = yield* follow([["a", "b"], ["a"], ["c"]])
      expect(changes.slice(2)).toEqual(["20 Insert c", "20 Remove b", "40 Remove a"])
    })
  )

  it.effect("tries again sooner while it has had no answer", () =>
    Effect.gen(function* () {
      expect((yield* follow([Effect.fail("EAI_AGAIN"), ["a"]])).changes).toEqual(["1 Insert a"])
    })
  )

  it.effect("adds the port and the scheme, with brackets for IPv6", () =>
    Effect.gen(function* () {
      const { changes } = yield* follow([["192.0.2.1", "2001:db8::1"]], { port: 80 })
      expect(changes).toEqual(["0 Insert 192.0.2.1:80", "0 Insert [2001:db8::1]:80"])
      expect((yield* follow([["2001:db8::1"]], { scheme: "http" })).changes).toEqual(["0 Insert http://[2001:db8::1]"])
    })
  )

  it.scoped("asks the system's resolver for all addresses by default, in time for a balancer's first call", () =>
    Effect.gen(function* () {
      const balancer = yield* Balancer.make({ endpoints: Dns.endpoints({ hostname: "users.test", family: 4 }) })
      expect(yield* balancer.use(Effect.succeed)).toBe("192.0.2.1")
      expect(lookup.mock.calls).toEqual([["users.test", { all: true, family: 4 }]])
    })
  )

  it.effect("refuses a bad option by name", () =>
    Effect.gen(function* () {
      for (const bad of [
        { hostname: "" },
        { port: 0 },
        { every: 0 },
        { timeout: "5s" },
        { family: 5 },
        { scheme: "http://" }
      ]) {
        expect((yield* defectOf(follow([["a"]], bad))).message).toContain(`${Object.keys(bad)[0]} must be`)
      }
    })
  )
})
