/**
 * Builds two random stacks of stages, one nested in the other's work, and drives them with random successes, failures,
 * defects, hangs, interruptions and reloads. Times come from a coarse grid, so that many things happen in one instant.
 */
import { Cause, Clock, Duration, Effect, Exit, Fiber, Logger, LogLevel, Option, Supervisor, Utils } from "effect"
import { Deadline, Policy, Priority } from "effect-resilience"
import { Simulation } from "effect-resilience/testing"
import { prepareChange } from "../../src/kernel/reconfigure.js"
import { makers } from "./stages.js"

const CALLS = 14
const CLEANUP_MILLIS = 5
const LONGEST_PATIENCE_MILLIS = 2000
const BUG = "a bug in the work"

const networkError = (code) => Object.assign(new Error(code), { code })

const makeDice = (seed) => {
  const random = new Utils.PCGRandom(seed)
  return { pick: (...choices) => choices[random.integer(choices.length)] }
}

const buildStack = (dice, kinds, size, fault) =>
  Effect.gen(function* () {
    const parts = []
    while (parts.length < size) {
      const kind = dice.pick(...Object.keys(kinds))
      const maker = kinds[kind](dice)
      const history = [{ at: 0, options: maker.options() }]
      parts.push({ kind, maker, history, stage: yield* maker.make(history[0].options) })
    }
    const stages = parts.flatMap(({ history, maker, stage }) => [stage, maker.watch?.(history, fault) ?? []].flat())
    const policy = yield* Policy.make(stages.map(Effect.succeed), { name: "model" })
    return { parts, policy, hasTimeout: parts.some(({ maker }) => maker.isTimeout) }
  })

const reload = (dice, parts) =>
  Effect.map(Clock.currentTimeMillis, (at) => {
    const { history, maker, stage } = dice.pick(...parts)
    const options = maker.options()
    const apply = prepareChange(stage, options)
    if (apply === undefined) return
    history.push({ at, options })
    apply()
  })

const makeCall = (dice, outer, inner, fault) => {
  const facts = () => ({
    key: dice.pick("a", "b"),
    cost: dice.pick(1, 1, 2),
    permits: dice.pick(1, 1, 2),
    repeatable: dice.pick(undefined, undefined, false, true)
  })
  const [outerFacts, innerFacts] = [facts(), dice.pick(undefined, facts())]
  // An outer call that says that it is repeatable answers for whatever is inside it.
  const isRepeatable = outerFacts.repeatable === true || (outerFacts.repeatable ?? innerFacts?.repeatable) !== false
  const isAskedFor = (stack, { repeatable }) => repeatable === true || stack.parts.some(({ maker }) => maker.isChosen)
  const mayRepeatBlindly = isAskedFor(outer, outerFacts) || (innerFacts !== undefined && isAskedFor(inner, innerFacts))
  const hasTimeout = outer.hasTimeout || (innerFacts !== undefined && inner.hasTimeout)
  let [starts, running, hasEnded] = [0, 0, false]
  let isOutcomeUnknown = false

  const failHarmlessly = (error) => Effect.failSync(() => ((isOutcomeUnknown = false), error))

  const work = Effect.gen(function* () {
    if (hasEnded) fault("an attempt started after its call had ended")
    // Retries inside an unrepeatable call are the business of that call's work.
    if (++starts > 1 && !isRepeatable && (innerFacts === undefined || innerFacts.repeatable === false)) {
      fault("an unrepeatable call ran twice")
    }
    if (!mayRepeatBlindly && running > 0) fault("an unmarked call overlapped itself")
    if (!mayRepeatBlindly && isOutcomeUnknown) fault("an unmarked call followed an unknown outcome")
    isOutcomeUnknown = true
    const start = yield* Clock.currentTimeMillis
    const left = Option.getOrElse(Option.map(yield* Deadline.remaining, Duration.toMillis), () => Infinity)
    if (hasTimeout && left === Infinity) fault("work under a timeout has no deadline")
    // Only a policy with a timeout has an error to refuse with. Otherwise the one outside cuts the work in that instant.
    if (left === 0 && (innerFacts === undefined ? outer : inner).hasTimeout)
      fault("work started with its deadline spent")
    const ending = dice.pick(
      Effect.void,
      Effect.void,
      failHarmlessly({ transient: true }),
      failHarmlessly({ transient: true, retryAfter: 20 }),
      failHarmlessly(networkError("ECONNREFUSED")),
      Effect.fail(networkError("ECONNRESET")),
      Effect.fail("failure"),
      Effect.die(BUG),
      Effect.interrupt,
      Effect.never
    )
    const checkTime = Effect.map(Clock.currentTimeMillis, (now) => {
      if (now > start + left + 1) fault(`work ran ${now - start} ms with ${left} ms left`)
    })
    const cleanup = dice.pick(Effect.void, Effect.sleep(CLEANUP_MILLIS))
    yield* Effect.acquireUseRelease(
      Effect.sync(() => running++),
      () => dice.pick(ending, Effect.delay(ending, 10), Effect.delay(ending, 30)),
      () => Effect.all([checkTime, cleanup, Effect.sync(() => running--)])
    )
  })

  let outerStarts = 0
  const nested = Effect.suspend(() => {
    if (++outerStarts > 1 && outerFacts.repeatable === false) fault("an unrepeatable outer call ran twice")
    return innerFacts === undefined ? work : inner.policy.run(work, innerFacts)
  })
  const [first] = outer.parts
  const limitMillis = first.kind === "timeout" ? first.history[0].options : Infinity

  return Effect.gen(function* () {
    yield* Effect.sleep(10 * dice.pick(0, 0, 0, 1, 2, 3, 5, 8, 13))
    const start = yield* Clock.currentTimeMillis
    const level = dice.pick("critical", "normal", "normal", "low")
    const fiber = yield* Effect.fork(Priority.withLevel(outer.policy.run(nested, outerFacts), level))
    const patience = dice.pick(0, 10, 30, 60, LONGEST_PATIENCE_MILLIS, LONGEST_PATIENCE_MILLIS)
    yield* Effect.race(Fiber.await(fiber), Effect.sleep(patience))
    // A few turns of the scheduler move the interruption between the steps that share its instant.
    yield* Effect.repeatN(Effect.yieldNow(), dice.pick(0, 1, 2, 4))
    const exit = yield* Fiber.interrupt(fiber)
    hasEnded = true
    const took = (yield* Clock.currentTimeMillis) - start
    if (took > Math.min(patience, limitMillis) + CLEANUP_MILLIS + 1) fault(`a call ended late, after ${took} ms`)
    if (running > 0) fault("work still runs after its call has ended")
    const defects = Exit.isFailure(exit) ? [...Cause.defects(exit.cause)].filter((defect) => defect !== BUG) : []
    if (defects.length > 0) fault(`a stage died: ${defects[0]?.stack ?? defects[0]}`)
  })
}

/** With every call ended and time for every window to pass, each stage must be as good as new. */
const checkAtRest = ({ parts, policy }, fault) =>
  Effect.gen(function* () {
    for (const { stage, state } of (yield* policy.snapshot).stages) {
      if (state.inFlight > 0 || state.queued > 0) fault(`${stage} is left with ${JSON.stringify(state)}`)
    }
    yield* Effect.sleep(5000)
    for (const { kind, stage } of parts.filter(({ maker }) => !maker.isTimeout)) {
      const call = Effect.timeout(stage.run(Effect.void, { key: "a", permits: 2, cost: 2 }), 100)
      if (Exit.isFailure(yield* Effect.exit(call))) fault(`${kind} refuses a call at rest`)
    }
  })

/** The invariants that one seed breaks, each with the stacks that broke it. */
export const faultsOf = (seed, kinds = makers) =>
  Effect.gen(function* () {
    const dice = makeDice(seed)
    const faults = new Set()
    const fault = (message) => faults.add(message)
    const outer = yield* buildStack(dice, kinds, dice.pick(1, 2, 3, 4, 6), fault)
    const inner = yield* buildStack(dice, kinds, dice.pick(1, 2, 3), fault)
    const calls = Array.from({ length: CALLS }, () => makeCall(dice, outer, inner, fault))
    const reloads = [10, 30, 60].map((at) => Effect.delay(reload(dice, [...outer.parts, ...inner.parts]), at))
    const supervisor = yield* Supervisor.track
    yield* Effect.supervised(Effect.all([...calls, ...reloads], { concurrency: "unbounded" }), supervisor)
    yield* Effect.sleep(1)
    const left = (yield* supervisor.value).length
    if (left > 0) fault(`${left} fibers are left over`)
    for (const stack of [outer, inner]) yield* checkAtRest(stack, fault)
    const [outside, inside] = [outer, inner].map(({ parts }) => parts.map(({ kind }) => kind).join(", "))
    return [...faults].map((message) => `seed ${seed}, [${outside}] around [${inside}]: ${message}`)
  }).pipe(
    Logger.withMinimumLogLevel(LogLevel.None),
    (program) => Simulation.run(program, { seed }),
    Effect.catchAllCause((cause) => Effect.succeed([`seed ${seed}: ${Cause.pretty(cause)}`]))
  )
