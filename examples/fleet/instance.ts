/**
 * One instance of the fleet. It does what `main.ts` asks, and answers with how each call ended.
 */
import { Data, Effect, Layer, Logger, ManagedRuntime } from "effect"
import { Retry } from "effect-resilience"
import { Policies } from "effect-resilience/config"
import { fileURLToPath } from "node:url"

const label = process.argv[2]!

class Search extends Policies.Service<Search>()("search") {}
class Exports extends Policies.Service<Exports>()("exports") {}
class Mail extends Policies.Service<Mail>()("mail") {}
class Bank extends Policies.Service<Bank>()("bank") {}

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

const File = Policies.layerFile(fileURLToPath(new URL("policies.yaml", import.meta.url)))
const All = Layer.mergeAll(Search.Default, Exports.Default, Mail.Default, Bank.Default)
const runtime = ManagedRuntime.make(All.pipe(Layer.provide(File), Layer.provide(Logs)))

process.on("message", (task: Task) => {
  void runtime.runPromise<ReadonlyArray<string>, never>(tasks[task]).then((outcomes) => process.send!(outcomes))
})
process.on("disconnect", () => process.exit())
