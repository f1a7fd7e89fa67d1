/**
 * Shorthands for the tests of scenarios.
 */
import * as Effect from "effect/Effect"
import { Scenario } from "effect-resilience/testing"

/** The report of each variant, by its name. */
export const variantsOf = (scenario: Scenario.Scenario, seed = 1): Promise<Record<string, Scenario.VariantReport>> =>
  Effect.runPromise(Scenario.run(scenario, { seed })).then(({ variants }) =>
    Object.fromEntries(variants.map((variant) => [variant.name, variant]))
  )

/** The report of the only variant. */
export const outcomeOf = (scenario: Scenario.Scenario, seed = 1): Promise<Scenario.VariantReport> =>
  variantsOf(scenario, seed).then((variants) => Object.values(variants)[0]!)

export const callsIn = ({ services }: Scenario.VariantReport): ReadonlyArray<number> =>
  services.map(({ calls }) => calls)

/** One request at the start. */
export const oneRequest = (service: string): Scenario.Load => ({ service, rate: 0, bursts: [{ at: 0, requests: 1 }] })
