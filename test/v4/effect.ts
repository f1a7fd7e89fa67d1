// @ts-nocheck
/**
 * The `effect` that the tests import, on Effect 4: its own modules, with the names of Effect 3 that the tests use.
 */
import * as Four from "effect"
import * as FourTestClock from "effect/testing/TestClock"
import * as CauseNames from "../../src/compat/v4/effect/Cause.js"
import * as DeferredNames from "../../src/compat/v4/effect/Deferred.js"
import * as DurationNames from "../../src/compat/v4/effect/Duration.js"
import * as EffectNames from "../../src/compat/v4/effect/Effect.js"
import * as EitherNames from "../../src/compat/v4/effect/Either.js"
import * as ConfigNames from "../../src/compat/v4/effect/Config.js"
import * as ExitNames from "../../src/compat/v4/effect/Exit.js"
import * as FiberNames from "../../src/compat/v4/effect/Fiber.js"
import * as LayerNames from "../../src/compat/v4/effect/Layer.js"
import * as SchemaNames from "../../src/compat/v4/effect/Schema.js"
import * as StreamNames from "../../src/compat/v4/effect/Stream.js"
import { Pcg } from "../../src/lib/pcg.js"

export * from "effect"
export * as Context from "../../src/compat/v4/effect/Context.js"
export * as Deferred from "../../src/compat/v4/effect/Deferred.js"
export * as FiberId from "../../src/compat/v4/effect/FiberId.js"
export * as Option from "../../src/compat/v4/effect/Option.js"
export * as Predicate from "../../src/compat/v4/effect/Predicate.js"
export * as Runtime from "../../src/compat/v4/effect/Runtime.js"
export * as Scope from "../../src/compat/v4/effect/Scope.js"

const { Effect: E, References } = Four
const { dual } = Four.Function
const liveClock = Four.Context.get(Four.Context.empty(), Four.Clock.Clock)
const providing = (key, convert = (value) => value) =>
  dual(2, (self, value) => E.provideService(self, key, convert(value)))

/** Effect 3 takes a plain value, or a function that returns one, where Effect 4 wants an effect. */
const lift = (next) => (value) => {
  const result = typeof next === "function" && !E.isEffect(next) ? next(value) : next
  return E.isEffect(result) ? result : result instanceof Promise ? E.promise(() => result) : E.succeed(result)
}

const fibers = Object.getPrototypeOf(E.runFork(E.void))
Object.defineProperty(fibers, "await", {
  configurable: true,
  get() {
    return Four.Fiber.await(this)
  }
})
fibers.unsafePoll = function () {
  return this.pollUnsafe() ?? null
}

/** In Effect 3 an `Option`, a fiber, a `Deferred` and a `Ref` are effects. */
export const asEffect = (prototype, convert) => {
  const effect = Four.Effectable.Prototype({
    label: "Converted",
    evaluate() {
      return convert(this)
    }
  })
  for (const key of Reflect.ownKeys(effect))
    if (!(key in prototype) || key === Symbol.iterator) prototype[key] = effect[key]
}
for (const option of [Four.Option.some(0), Four.Option.none()]) asEffect(Object.getPrototypeOf(option), E.fromOption)
asEffect(fibers, Four.Fiber.join)
asEffect(Object.getPrototypeOf(Four.Deferred.makeUnsafe()), DeferredNames.await)
const queues = Object.getPrototypeOf(E.runSync(Four.Queue.unbounded()))
Object.defineProperty(queues, "end", {
  configurable: true,
  get() {
    return Four.Queue.end(this)
  }
})
queues.offer = function (item) {
  return Four.Queue.offer(this, item)
}
asEffect(Object.getPrototypeOf(Four.Ref.makeUnsafe(0)), Four.Ref.get)

export const Effect = {
  ...EffectNames,
  tap: dual(2, (self, next) => E.tap(self, lift(next))),
  andThen: dual(2, (self, next) => E.flatMap(self, lift(next))),
  zipLeft: E.tap,
  zipRight: dual(
    (args) => E.isEffect(args[1]),
    (self, next, options) => E.zipWith(self, next, (_, last) => last, options)
  ),
  repeatN: dual(2, (self, times) => E.repeat(self, { times })),
  supervised: E.withSupervisor,
  orElse: E.catch,
  merge: E.catch(E.succeed),
  clock: E.clockWith(E.succeed),
  intoDeferred: Four.Deferred.into,
  forkAll: (effects) => EffectNames.fork(E.all(effects, { concurrency: "unbounded" })),
  allSuccesses: (effects, options) =>
    E.map(E.forEach(effects, E.option, options), (results) => results.flatMap(Four.Option.toArray)),
  timeoutFail: dual(2, (self, { duration, onTimeout }) =>
    E.timeoutOrElse(self, { duration, orElse: () => E.fail(onTimeout()) })
  ),
  unsafeMakeSemaphore: Four.Semaphore.makeUnsafe,
  filterOrDieMessage: (self, holds, message) => E.filterOrElse(self, holds, () => EffectNames.dieMessage(message)),
  makeLatch: Four.Latch.make,
  withRandom: providing(Four.Random.Random),
  withConfigProvider: providing(Four.ConfigProvider.ConfigProvider),
  withUnhandledErrorLogLevel: providing(References.UnhandledLogLevel, Four.Option.getOrUndefined)
}

export const Cache = {
  make: (options) => E.map(Four.Cache.make(options), (cache) => ({ get: (key) => Four.Cache.get(cache, key) }))
}
export const Cause = {
  ...CauseNames,
  TimeoutException: Four.Cause.TimeoutError,
  dieOption: (cause) => Four.Option.fromIterable(CauseNames.defects(cause)),
  failures: (cause) => cause.reasons.filter(Four.Cause.isFailReason).map(({ error }) => error)
}
export const Config = { ...ConfigNames, redacted: Four.Config.Redacted, duration: Four.Config.Duration }
export const ConfigError = { isInvalidData: (error) => error instanceof Four.Config.ConfigError }
export const ConfigProvider = {
  ...Four.ConfigProvider,
  fromJson: Four.ConfigProvider.fromUnknown,
  fromMap: (map, { pathDelim = "." } = {}) =>
    Four.ConfigProvider.fromEnv({
      env: Object.fromEntries([...map].map(([key, value]) => [key.replaceAll(pathDelim, "_"), value]))
    })
}
export const Data = { ...Four.Data, struct: (fields) => fields }
export const Duration = {
  ...DurationNames,
  sum: (...both) => Four.Duration.sum(...both.map(Four.Duration.fromInputUnsafe))
}
export const Either = {
  ...EitherNames,
  merge: (either) => EitherNames.getOrElse(either, (error) => error),
  getOrThrowWith: (either, f) =>
    EitherNames.getOrElse(either, (error) => {
      throw f(error)
    })
}
export const Exit = { ...ExitNames, isInterrupted: Four.Exit.hasInterrupts }
export const Fiber = {
  ...FiberNames,
  interrupt: (fiber) => E.andThen(Four.Fiber.interrupt(fiber), Four.Fiber.await(fiber)),
  poll: (fiber) => E.sync(() => Four.Option.fromUndefinedOr(fiber.pollUnsafe()))
}
export const Layer = {
  ...LayerNames,
  setRandom: (random) => Four.Layer.succeed(Four.Random.Random, random),
  unwrapScoped: Four.Layer.unwrap
}
export const LogLevel = Object.fromEntries(Four.LogLevel.values.map((level) => [level, level]))

const levelOf = (level) => {
  const name = level === "Warn" ? "Warning" : level
  return { _tag: name, label: level.toUpperCase() }
}
export const Logger = {
  ...Four.Logger,
  make: (log) => Four.Logger.make((entry) => log({ ...entry, logLevel: levelOf(entry.logLevel) })),
  remove: () => Four.Logger.layer([]),
  replace: (_, logger) => Four.Logger.layer([logger]),
  add: (logger) => Four.Logger.layer([logger], { mergeWithExisting: true }),
  withMinimumLogLevel: providing(References.MinimumLogLevel)
}

export const Metric = {
  ...Four.Metric,
  unsafeSnapshot: () =>
    Four.Metric.snapshotUnsafe(Four.Context.empty()).map(({ attributes = {}, description, id, state }) => ({
      metricKey: {
        name: id,
        description: Four.Option.fromUndefinedOr(description),
        tags: Object.entries(attributes).map(([key, value]) => ({ key, value }))
      },
      metricState: state
    }))
}
Metric.snapshot = E.sync(Metric.unsafeSnapshot)

export const Random = {
  ...Four.Random,
  nextRange: Four.Random.nextBetween,
  nextIntBetween: (min, max) => Four.Random.nextIntBetween(min, max, { halfOpen: true }),
  make: (seed) => {
    const generator = new Pcg(0, typeof seed === "number" ? seed : Four.Hash.hash(seed))
    const next = () => generator.number()
    return { next: E.sync(next), nextDoubleUnsafe: next, nextIntUnsafe: () => Math.floor(next() * 2 ** 53) }
  }
}

export const Schedule = {
  ...Four.Schedule,
  intersect: dual(2, (self, other) => Four.Schedule.max([self, other])),
  run: (schedule, now, inputs) =>
    E.flatMap(Four.Schedule.toStep(schedule), (step) =>
      E.forEach(inputs, (input) => E.map(step(now, input), ([out]) => out))
    ),
  tapInput: dual(2, (self, f) => Four.Schedule.tap(self, ({ input }) => f(input))),
  linear: (base) =>
    Four.Schedule.addDelay(Four.Schedule.forever, ({ attempt }) => E.succeed(Four.Duration.toMillis(base) * attempt)),
  fromDelays: (...delays) =>
    Four.Schedule.addDelay(Four.Schedule.recurs(delays.length), ({ attempt }) => E.succeed(delays[attempt - 1]))
}

const asStream = (source) => (E.isEffect(source) ? Four.Stream.fromEffect(source) : source)
export const Stream = {
  ...StreamNames,
  concat: dual(2, (self, next) => Four.Stream.concat(asStream(self), asStream(next))),
  concatAll: (streams) => Four.Stream.flatMap(Four.Stream.fromIterable(streams), asStream),
  runFold: (self, initial, f) => Four.Stream.runFold(self, () => initial, f),
  drain: (self) => Four.Stream.drain(asStream(self)),
  execute: Four.Stream.fromEffectDrain,
  repeatValue: (value) => Four.Stream.forever(Four.Stream.succeed(value))
}

export const Schema = {
  ...SchemaNames,
  parseJson: (schema) => Four.Schema.fromJsonString(Four.Schema.toCodecJson(schema))
}

export const Chunk = {
  ...Four.Chunk,
  toArray: Array.from,
  toReadonlyArray: Array.from,
  join: (all, by) => all.join(by)
}

/** Effect 3 lets fibers that are busy come to rest before it moves the clock, and after. */
const settle = E.replicateEffect(E.yieldNow, 20, { discard: true })
const settled = (move) => (to) => E.andThen(E.andThen(settle, move(to)), settle)
export const TestClock = {
  ...FourTestClock,
  adjust: settled(FourTestClock.adjust),
  setTime: settled(FourTestClock.setTime),
  currentTimeMillis: Four.Clock.currentTimeMillis,
  testClock: () => E.map(Effect.clock, (clock) => Object.assign(clock, { adjust: settled(clock.adjust) }))
}
export const TestContext = { TestContext: FourTestClock.layer({ warningDelay: "1 hour" }) }
export const Mailbox = { make: Four.Queue.unbounded, toStream: Four.Stream.fromQueue }
export const Utils = {
  PCGRandom: class extends Pcg {
    constructor(seed) {
      super(0, seed)
    }
    integer(max) {
      return Math.round(this.number() * Number.MAX_SAFE_INTEGER) % max
    }
  }
}
export const Supervisor = {
  track: E.sync(() => {
    const alive = new Set()
    const ignore = () => {}
    return {
      value: E.sync(() => [...alive]),
      onStart: (fiber) => alive.add(fiber),
      onEnd: (fiber) => alive.delete(fiber),
      onBlock: ignore,
      onUnblock: ignore
    }
  })
}
export const TestServices = { provideLive: E.provideService(Four.Clock.Clock, liveClock) }
