/**
 * One instance of the fleet. It does what `main.ts` asks, and answers with how each call ended.
 */
import { Data, Effect, Layer, Logger, ManagedRuntime } from "effect"
import { Backoff, Breaker, ConcurrencyLimit, Policy, RateLimit, Retry, RetryBudget } from "effect-resilience"
import { RedisStore } from "effect-resilience/redis"

const [label, url] = process.argv.slice(2) as [string, string]

// The timeout is generous, so that only the staged outage counts as one on a busy machine.
const storeTimeout = "2 seconds"
const localShare = 1 / 3

class Search extends Policy.Service<Search>()("Search", [
  RateLimit.shared({ name: "search", algorithm: "sliding-log", limit: 30, per: "1 hour", localShare, storeTimeout })
]) {}

class Exports extends Policy.Service<Exports>()("Exports", [
  ConcurrencyLimit.shared({ name: "exports", limit: 6, leaseFor: "3 seconds", localShare, storeTimeout })
]) {}

class Mail extends Policy.Service<Mail>()("Mail", [
  Retry.make({
    times: 3,
    backoff: Backoff.fixed("1 milli"),
    budget: RetryBudget.shared({ name: "mail", minPerSecond: 0.2, window: "1 minute", localShare, storeTimeout })
  })
]) {}

class Bank extends Policy.Service<Bank>()("Bank", [
  Breaker.shared({ name: "bank", consecutiveFailures: 3, openFor: "1 minute", storeTimeout })
]) {}

class Down extends Data.TaggedError("Down") {
  readonly transient = true
}

const outcomeOf = <A, E extends { readonly _tag: string }, R>(call: Effect.Effect<A, E, R>) =>
  Effect.match(call, { onSuccess: () => "ok", onFailure: (error) => error._tag })

const times = <A, E, R>(count: number, call: Effect.Effect<A, E, R>) =>
  Effect.replicateEffect(call, count, { concurrency: "unbounded" })

/** Ends once the export has been refused or has begun. The export itself never ends. */
const startExport = Effect.gen(function* () {
  const begun = yield* Effect.makeLatch()
  const call = yield* Effect.forkDaemon(outcomeOf(Exports.run(Effect.zipRight(begun.open, Effect.never))))
  return yield* Effect.raceFirst(Effect.as(begun.await, "running"), Effect.fromFiber(call))
})

const sendMail = Effect.gen(function* () {
  const attempts: Array<string> = []
  const send = Effect.tap(Retry.attempt, (attempt) => attempts.push(attempt === 1 ? "first attempt" : "retry"))
  yield* Effect.ignore(Mail.run(Effect.zipRight(send, new Down())))
  return attempts
})

const tasks = {
  start: Effect.succeed([]),
  searchAsAda: times(20, outcomeOf(Search.runWith({ key: "ada" })(Effect.void))),
  searchAsBob: times(20, outcomeOf(Search.runWith({ key: "bob" })(Effect.void))),
  startExports: times(6, startExport),
  sendMail: Effect.map(times(10, sendMail), (attempts) => attempts.flat()),
  failAtBank: times(3, outcomeOf(Bank.run(Effect.fail(new Down())))),
  callBank: times(1, outcomeOf(Bank.run(Effect.void)))
}

export type Task = keyof typeof tasks

const Logs = Logger.replace(
  Logger.defaultLogger,
  Logger.make(({ message }) => console.log(`    [${label}] ${String(message)}`))
)

// This one layer makes a fleet. With `Store.layerMemory`, the same policies serve a single process.
const Fleet = RedisStore.layer({ url })

const Policies = Layer.mergeAll(Search.Default, Exports.Default, Mail.Default, Bank.Default)
const runtime = ManagedRuntime.make(Policies.pipe(Layer.provide(Fleet), Layer.provide(Logs)))

process.on("message", (task: Task) => {
  void runtime.runPromise<ReadonlyArray<string>, never>(tasks[task]).then((outcomes) => process.send!(outcomes))
})
process.on("disconnect", () => process.exit())
