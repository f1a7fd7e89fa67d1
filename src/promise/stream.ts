/**
 * Runs an `AsyncIterable` as one call. The iterable becomes a `Stream` for `policy.stream`, and that stream becomes an
 * iterator again. Nothing is read ahead.
 */
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import { constVoid } from "effect/Function"
import { awaiting, unwrapRejection } from "../compat/promise.js"
import { type Batch, fromPull, toPull } from "../compat/stream.js"
import { within } from "../kernel/ambient.js"
import type { CallOptions } from "../kernel/call.js"
import { contextOf } from "../kernel/context.js"
import { failureRules } from "../kernel/failureRules.js"
import { checkOf } from "../kernel/options.js"
import type { Policy } from "../kernel/policy.js"
import { warnOfUnknownFacts } from "../kernel/unknownFacts.js"
import { AttemptContext, type Work } from "./ambient.js"
import { type Bridge, rejectionOf } from "./bridge.js"
import { type Call, knownOptions, toWork, underCall, type UserWork } from "./execute.js"
import type { Root } from "./root.js"

export interface StreamCall<A = unknown> extends Call<A>, Pick<CallOptions, "idleTimeout"> {}

const check = checkOf("PromisePolicy.stream")

const DONE: IteratorReturnResult<undefined> = { done: true, value: undefined }

/** One attempt's iterator. All of its code runs in that attempt's context. */
class Source<A> {
  #iterator: AsyncIterator<A> | undefined
  #state: "idle" | "reading" | "ended" = "idle"
  #isClosed = false

  constructor(
    private readonly work: Work<AsyncIterable<A>>,
    private readonly context: AttemptContext
  ) {}

  readonly pull: Effect.Effect<Batch<A> | undefined, unknown> = Effect.withFiberRuntime((fiber) => {
    // After the first element only an inherited deadline is left.
    this.context.deadline = contextOf(fiber).deadline
    return awaiting((resume) => void within(this.context, () => this.#read()).then(resume))
  })

  async #read(): Promise<Exit.Exit<Batch<A> | undefined, unknown>> {
    this.#state = "reading"
    try {
      const iterator = (this.#iterator ??= iteratorOf(await this.work(this.context)))
      // An iterable that arrives after its attempt was cut is closed unread.
      const result = this.#isClosed ? (await iterator.return?.(), DONE) : await iterator.next()
      this.#state = result.done === true ? "ended" : "idle"
      return Exit.succeed(result.done === true ? undefined : [result.value])
    } catch (error) {
      this.#state = "ended"
      return Exit.fail(unwrapRejection(error))
    } finally {
      if (this.#isClosed) this.context.detach()
    }
  }

  /** Stops the source. The result settles when it has cleaned up, or at once if a read may hold that up. */
  async close(reason: unknown): Promise<void> {
    const { context } = this
    const state = this.#state
    this.#isClosed = true
    if (state === "ended") return context.detach()
    const returned = within(context, async () => this.#iterator?.return?.()).catch(constVoid)
    context.abort(reason)
    if (state === "reading") return
    await returned
    context.detach()
  }
}

const iteratorOf = <A>(iterable: AsyncIterable<A>): AsyncIterator<A> =>
  typeof iterable?.[Symbol.asyncIterator] === "function"
    ? iterable[Symbol.asyncIterator]()
    : check.refuse("the work's result", iterable, "an AsyncIterable")

interface Read<A> {
  resolve(result: IteratorResult<A, undefined>): void
  reject(reason: unknown): void
}

/** The caller's side. One fiber runs the stream, and waits after each element until the next is asked for. */
class Reader<A> {
  /** The calls of `next` that wait for an answer. */
  readonly #reads: Array<Read<A>> = []
  #resume: ((exit: Exit.Exit<void>) => void) | undefined
  #root: Root | undefined
  #isDropped = false
  /** How the stream ended. A failure is reported once. */
  #exit: Exit.Exit<void, unknown> | undefined
  #onEnd: (() => void) | undefined
  #ended: Promise<void> | undefined
  #cleanUp: Promise<void> | undefined

  constructor(
    private readonly bridge: Bridge,
    private readonly work: UserWork<AsyncIterable<A>>,
    private readonly call: StreamCall<A>
  ) {}

  get isNew(): boolean {
    return this.#ended === undefined && this.#exit === undefined
  }

  next(): Promise<IteratorResult<A, undefined>> {
    return new Promise((resolve, reject) => {
      this.#reads.push({ resolve, reject })
      if (this.#exit !== undefined) return this.#answerAll()
      if (this.isNew) return this.#start()
      const resume = this.#resume
      this.#resume = undefined
      resume?.(Exit.void)
    })
  }

  /** Unlike a generator's, it does not wait for a `next` that is under way. */
  async return(): Promise<IteratorReturnResult<undefined>> {
    this.#exit = Exit.void
    this.#answerAll()
    this.#root?.stop()
    await this.#ended
    await this.#cleanUp
    return DONE
  }

  /** Nobody can ask for more. */
  drop(): void {
    this.#isDropped = true
    if (this.#reads.length === 0) void this.return()
  }

  #start(): void {
    this.#ended = new Promise((resolve) => (this.#onEnd = resolve))
    const use = (policy: Policy<unknown>) => underCall(check, this.work, this.call, this.#run(policy))
    this.#root = this.bridge.start(use, this.call.signal, (exit) => {
      dropped?.unregister(this)
      this.#exit ??= exit
      this.#answerAll()
      this.#onEnd!()
    })
    // The work starts at once, and may itself have called `return`.
    if (this.#exit !== undefined) this.#root?.stop()
  }

  #run(policy: Policy<unknown>): Effect.Effect<void, unknown> {
    const open = Effect.acquireRelease(
      Effect.withFiberRuntime<Source<A>>((fiber) =>
        Effect.succeed(new Source(toWork(this.work), new AttemptContext(contextOf(fiber))))
      ),
      (source) => Effect.sync(() => (this.#cleanUp = source.close(this.call.signal?.reason)))
    )
    const source = fromPull(Effect.map(open, ({ pull }) => pull))
    const guarded = policy.stream(source, { ...this.call, transport: { failureRules, enforceDeadline: true } })
    return Effect.scoped(
      Effect.gen(this, function* () {
        const pull = yield* toPull(guarded)
        for (let batch = yield* pull; batch !== undefined; batch = yield* pull) yield* this.#give(batch[0])
      })
    )
  }

  /** Answers a `next`, and waits for another. */
  #give(value: A): Effect.Effect<void, unknown> {
    return awaiting((resume) => {
      this.#reads.shift()?.resolve({ done: false, value })
      if (this.#reads.length > 0) resume(Exit.void)
      else if (this.#isDropped) void this.return()
      else this.#resume = resume
    })
  }

  #answerAll(): void {
    for (const read of this.#reads.splice(0)) {
      const exit = this.#exit!
      this.#exit = Exit.void
      if (Exit.isSuccess(exit)) read.resolve(DONE)
      else read.reject(rejectionOf(exit))
    }
  }
}

/** An iterator that is dropped half read would hold its permits for good. It is made on first use. */
let dropped: FinalizationRegistry<{ drop(): void }> | undefined

/** Apart from its `Reader`, which the call's fiber keeps in memory. */
export class StreamIterator<A> implements AsyncIterableIterator<A> {
  readonly #reader: Reader<A>

  constructor(bridge: Bridge, work: UserWork<AsyncIterable<A>>, call: StreamCall<A>) {
    warnOfUnknownFacts("PromisePolicy.stream", call, knownOptions)
    this.#reader = new Reader(bridge, work, { ...call })
  }

  next(): Promise<IteratorResult<A, undefined>> {
    dropped ??= new FinalizationRegistry((reader) => reader.drop())
    if (this.#reader.isNew) dropped.register(this, this.#reader, this.#reader)
    return this.#reader.next()
  }

  return(): Promise<IteratorResult<A, undefined>> {
    return this.#reader.return()
  }

  [Symbol.asyncIterator](): this {
    return this
  }
}
