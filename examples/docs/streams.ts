import { HttpClient, HttpClientResponse } from "@effect/platform"
import { SqlClient, SqlError } from "@effect/sql"
import { Effect, Stream } from "effect"
import { Backoff, Breaker, ConcurrencyLimit, Errors, Policy, Retry, Timeout } from "effect-resilience"
import { HttpClientPolicy } from "effect-resilience/http"

declare const quotes: Stream.Stream<number, Error>

// #region stream
class Feed extends Policy.Service<Feed>()("Feed", [
  Retry.make({ times: 2 }),
  Breaker.make({ consecutiveFailures: 5, openFor: "30 seconds" }),
  ConcurrencyLimit.make({ limit: 8 }),
  Timeout.make("2 seconds")
]) {}

export const watch = () => Feed.stream(quotes, { idleTimeout: "10 seconds" })
// Stream<number, Error | BreakerOpen | Overloaded | TimedOut, Feed>
// #endregion

// #region http
export const events = Effect.gen(function* () {
  const client = HttpClientPolicy.wrap(yield* HttpClient.HttpClient, yield* Feed, {
    releaseAt: "body",
    idleTimeout: "10 seconds",
    firstChunk: (text) => (/^event: ?error/m.test(text) ? "transient" : undefined)
  })
  return HttpClient.filterStatusOk(client)
    .get("https://feed.example/events")
    .pipe(HttpClientResponse.stream, Stream.decodeText())
})
// #endregion

// #region sql
export class Database extends Policy.Service<Database>()("Database", [
  Timeout.make("10 seconds"),
  Retry.make({
    times: 8,
    while: Errors.provesNotDone,
    backoff: Backoff.exponential({ base: "10 millis", max: "1 second" }),
    budget: false
  }),
  Breaker.make({ consecutiveFailures: 5, openFor: "10 seconds" })
]) {}

/** Effect 3 turns a failed COMMIT into a defect, which no policy retries. */
const failedCommit = (cause: unknown) => (cause instanceof SqlError.SqlError ? Effect.fail(cause) : Effect.die(cause))

export const serializable = <A, E, R>(work: Effect.Effect<A, E, R>) =>
  Effect.flatMap(SqlClient.SqlClient, (sql) =>
    sql`SET TRANSACTION ISOLATION LEVEL SERIALIZABLE`.pipe(
      Effect.andThen(work),
      sql.withTransaction,
      Effect.catchAllDefect(failedCommit), // Effect 4: Effect.catchDefect(failedCommit),
      Database.run
    )
  )
// #endregion
