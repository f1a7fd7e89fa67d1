/**
 * The files in `released` are the samples of an earlier release, and `read.json` is what that release made of each.
 * Neither is ever edited.
 */
import { expect, it } from "@effect/vitest"
import { Effect, Either } from "effect"
import { Scenario } from "effect-resilience/testing"
import { readFileSync } from "node:fs"
import { decodeFile } from "../../src/config/configFile.js"

const textOf = (name: string) => readFileSync(`test/config/released/${name}`, "utf8")

/** A variant's policies are Effects, so only their presence shows. */
const plain = (value: unknown): unknown =>
  JSON.parse(
    JSON.stringify(value, function (this: Record<string, unknown>, key, each: unknown) {
      if (Effect.isEffect(this[key])) return "a policy"
      return each instanceof Map ? Object.fromEntries(each) : each === Infinity ? "infinite" : (each ?? undefined)
    })
  )

const read = (name: string): Promise<unknown> =>
  name.startsWith("scenario")
    ? Effect.runPromise(Scenario.fromText(textOf(name)))
    : Promise.resolve(Either.getOrThrowWith(decodeFile(textOf(name), name), (error) => error))

it.each(Object.entries<unknown>(JSON.parse(textOf("read.json"))))("reads %s as its release did", async (name, then) =>
  expect(plain(await read(name))).toEqual(then)
)
