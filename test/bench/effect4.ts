/**
 * The cost of one successful call on Effect 4, through five stages and through a breaker, in CPU time.
 */
import * as CircuitBreaker from "../../v4/node_modules/effect/dist/persistence/CircuitBreaker.js"
import { cockatielFive, inPromises } from "./cockatielFive.js"
import { cpuMillis, load } from "./majors.js"
import { printRatio, race } from "./race.js"

const { breaker, combinators, Effect, five, inEffect, Scope, work } = await load(4)

const theirBreaker = CircuitBreaker.make({ tripPolicy: CircuitBreaker.consecutive(5), openDuration: "1 hour" }).pipe(
  Effect.provide(CircuitBreaker.layerStoreMemory()),
  Scope.provide(Scope.makeUnsafe()),
  Effect.runSync
)

const micros = await race(
  {
    work: inEffect(work),
    five: inEffect(five),
    combinators: inEffect(combinators),
    cockatiel: inPromises(cockatielFive({})),
    breaker: inEffect(Effect.runSync(breaker)(work)),
    theirBreaker: inEffect(theirBreaker.execute(work, { key: "bank" }))
  },
  { count: 10_000, now: cpuMillis }
)

printRatio("five stages / Effect 4's combinators", micros.five, micros.combinators, 0.7)
printRatio("five stages / cockatiel", micros.five, micros.cockatiel, 0.4)
printRatio("Breaker / Effect 4's CircuitBreaker", micros.breaker, micros.theirBreaker, 1)
printRatio("the work alone / five stages", micros.work, micros.five)
