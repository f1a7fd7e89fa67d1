/** One call in a hundred takes a hundred times as long. Run it inside `Simulation.run`. */
import { Duration, Effect, Random } from "effect"
import { Hedge } from "effect-resilience"
import { percentile, poissonLoad, randomMillis, type Shape } from "./load.js"

export interface Scenario {
  readonly after: Hedge.Options["after"]
  readonly shape: Shape
  readonly meanMillis: number
  readonly perSecond: number
  readonly calls: number
}

/** Without hedging a call takes as long as its first attempt would, so one run gives both sides. */
export const hedgingOutcome = ({ after, calls, meanMillis, perSecond, shape }: Scenario) =>
  Effect.gen(function* () {
    const hedge = yield* Hedge.make({ after })
    const serviceMillis = Effect.zipWith(randomMillis(shape, meanMillis), Random.next, (millis, luck) =>
      luck < 0.01 ? 100 * millis : millis
    )
    const unhedged: Array<number> = []
    let attempts = 0
    const results = yield* poissonLoad({ perSecond, forMillis: (1000 * calls) / perSecond }, (index) =>
      hedge(
        Effect.flatMap(serviceMillis, (millis) => {
          attempts++
          unhedged[index] ??= millis
          return Effect.sleep(Duration.millis(millis))
        })
      )
    )
    const latencies = results.map(({ latency }) => latency)
    return {
      cut: percentile(unhedged, 0.999) / percentile(latencies, 0.999),
      extraLoad: attempts / results.length - 1
    }
  })
