/**
 * Tries each private part of Effect's fibers that `fiber.ts`, `forks.ts` and `batching.ts` use. No trial depends on the
 * order in which fibers are scheduled, since Effect is free to change that.
 */
import * as Effect from "effect/Effect"
import * as Fiber from "effect/Fiber"
import { assume } from "./assume.js"
import { isResolving } from "./batching.js"
import { type AnyFiber, exitOf, FiberLocal, isInterruptible, PRIVATE_MEMBERS } from "./fiber.js"
import { ChildFiber, handForksTo, isBoundTo } from "./forks.js"
import { checkRegions } from "./regions.js"

type Trial = (root: AnyFiber) => Effect.Effect<boolean>

const assumeOfFibers = (claim: string, trial: Trial): void =>
  assume(claim, () => Effect.runSync(Effect.withFiberRuntime(trial)))

const local = /* @__PURE__ */ new FiberLocal("effect-resilience/Trial", "outer")
const ask = <A>(f: (fiber: AnyFiber) => A) => Effect.withFiberRuntime<A>((fiber) => Effect.succeed(f(fiber)))
const start = <A>(root: AnyFiber, effect: Effect.Effect<A>) => new ChildFiber(root, effect, local, "inner")

const forking = /* @__PURE__ */ Effect.fork(/* @__PURE__ */ Effect.async<never>(() => {}))

/** What every policy relies on. */
export const checkFibers = (): void => {
  for (const name of PRIVATE_MEMBERS) assumeOfFibers(`a fiber has "${name}"`, () => ask((fiber) => name in fiber))

  assumeOfFibers("a fiber starts at once, with the refs that it is given", (root) => {
    let seen: string | undefined
    const child = start(
      root,
      ask((fiber) => (seen = local.get(fiber)))
    )
    return Effect.succeed(seen === "inner" && local.get(root) === "outer" && child.inheritRefs() === undefined)
  })

  assumeOfFibers("a fiber can hand its children to another", (root) => {
    const handing = Effect.tap(forking, () => handForksTo(root))
    return Effect.map(Fiber.join(start(root, handing).fiber), (child) => exitOf(child) === undefined)
  })

  assumeOfFibers("a fiber shows the batch of requests that it resolves", () => ask((fiber) => !isResolving(fiber)))

  checkRegions()
}

/** What a timeout by itself never asks of a fiber. Which fiber a fork belongs to decides what may be repeated. */
export const checkForks = (): void => {
  assumeOfFibers("a fiber shows whether it is interruptible", (root) =>
    Effect.map(Effect.uninterruptible(ask(isInterruptible)), (inside) => !inside && isInterruptible(root))
  )

  assumeOfFibers("a fiber shows which other forked it, or was handed it", (root) => {
    const handing = Effect.tap(forking, () => handForksTo(root))
    const forks = Effect.all([forking, Fiber.join(start(root, handing).fiber)])
    return Effect.flatMap(forks, ([own, handed]) =>
      Effect.zipWith(isBoundTo(root, own), isBoundTo(root, handed), (first, second) => first && second)
    )
  })
}
