import { expect, it } from "@effect/vitest"
import { Effect, Layer, Logger } from "effect"
import { Policy, RateLimit } from "effect-resilience"
import { Policies } from "effect-resilience/config"
import { Simulation } from "effect-resilience/testing"

class Orders extends Policy.Service()("Orders", [RateLimit.make({ limit: 10, per: 1000 })]) {}

const call = Effect.exit(Orders.run(Effect.void))
const provide = Effect.provide(Orders.Default)

const logsOf = (program) =>
  Effect.suspend(() => {
    const lines = []
    const logger = Logger.make(({ message }) => lines.push(String(message)))
    return Effect.as(Effect.provide(program, Logger.replace(Logger.defaultLogger, logger)), lines)
  })

it.live("a Layer that is provided for each call gives one warning, which names it", () =>
  Effect.map(logsOf(Simulation.run(Effect.replicateEffect(provide(call), 300))), (lines) =>
    expect(lines).toEqual([expect.stringMatching(/^Orders: its Layer has been built 100 times/)])
  )
)

it.live("a Layer that is provided once, or once in each of many tests, gives none", () =>
  Effect.gen(function* () {
    expect(yield* logsOf(Simulation.run(provide(Effect.replicateEffect(call, 300))))).toEqual([])
    expect(yield* logsOf(Effect.replicateEffect(Simulation.run(provide(call)), 150))).toEqual([])
  })
)

it.live("so does a configuration, but not a service's Layer over a configuration that stays", () =>
  Effect.gen(function* () {
    class Stock extends Policies.Service()("stock") {}
    const config = Policies.layer({ services: { stock: { breaker: true } } }, { name: "shop", prefix: false })
    const often = (layer) => Effect.replicateEffect(Effect.provide(Stock.run(Effect.void), layer), 120)
    expect(yield* logsOf(Simulation.run(often(Layer.provide(Stock.Default, config))))).toEqual([
      expect.stringMatching(/^shop: its Layer has been built 100 times/)
    ])
    expect(yield* logsOf(Simulation.run(Effect.provide(often(Stock.Default), config)))).toEqual([])
  })
)
