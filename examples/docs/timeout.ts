import { Effect } from "effect"
import { Deadline, Policy, Retry, Timeout } from "effect-resilience"

declare const recommend: Effect.Effect<ReadonlyArray<string>, Error>
declare const popular: Effect.Effect<ReadonlyArray<string>>
declare const recordView: Effect.Effect<void>

// #region basic
export class Ranker extends Policy.Service<Ranker>()("Ranker", [
  Timeout.make("3 seconds"), // the whole call, with its backoff
  Retry.make({ times: 2 }),
  Timeout.make("1 second") // each attempt
]) {}
// #endregion

// #region deadline
export const page = Effect.gen(function* () {
  yield* recordView.pipe(
    Deadline.clear,
    Effect.forkDaemon // Effect 4: Effect.forkDetach
  )
  return yield* recommend.pipe(
    Ranker.run,
    Deadline.reserve(0.1),
    Effect.catchTag("TimedOut", () => popular)
  )
})
// #endregion
