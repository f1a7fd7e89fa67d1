/**
 * Starts the gateway and two providers on loopback, shows what tenants get, and stops. For several instances, provide
 * `RedisStore.layer({ url })` in place of `Store.layerMemory`.
 *
 *   npx tsx examples/llm-gateway/main.ts
 */
import { NodeRuntime } from "@effect/platform-node"
import { Array, Console, Effect, Layer, Record } from "effect"
import { Drain, Store } from "effect-resilience"
import { connect, serve } from "../loopback.js"
import { ask, type Completion } from "./ask.js"
import { makeGateway } from "./gateway.js"
import { Admission, Quotas } from "./policies.js"
import { startProvider } from "./provider.js"

const outcomeOf = ({ isWhole, status, tokens }: Completion): string =>
  status === 200 ? `${isWhole ? "whole" : "cut"} from ${tokens[0]?.split(" ")[0]}` : `${status}`

const show = (title: string, completions: ReadonlyArray<Completion>) => {
  const counts = Record.collect(Array.groupBy(completions, outcomeOf), (outcome, all) => `${all.length} x ${outcome}`)
  return Console.log(`${title}: ${counts.join(", ")}`)
}

const main = Effect.gen(function* () {
  const [first, second] = yield* Effect.all([startProvider("first"), startProvider("second")])
  const { app } = yield* makeGateway([first.url, second.url], yield* connect)
  const url = yield* serve(app)
  yield* Drain.onShutdown(yield* Admission, { delay: 0 })
  const askMany = (tenant: string, count: number, concurrency: number) =>
    Effect.replicateEffect(ask(url, tenant, 40), count, { concurrency })

  yield* show("A free plan runs out of tokens", yield* askMany("hobby", 8, 1))

  const [loud, quiet] = yield* Effect.all([askMany("bolt", 60, 60), askMany("acme", 3, 1)], { concurrency: 2 })
  yield* show("One tenant floods", loud)
  yield* show("Another, meanwhile", quiet)

  yield* Effect.fork(Effect.delay(first.kill, "200 millis"))
  yield* show("The first provider dies", yield* askMany("acme", 12, 4))
})

const Policies = Admission.Default.pipe(Layer.provide(Quotas.Default), Layer.provide(Store.layerMemory))

NodeRuntime.runMain(Effect.provide(Effect.scoped(main), Policies))
