/**
 * A retry budget as `Retry` uses it, whether it is kept in this process or in a store.
 */
import * as Effect from "effect/Effect"
import type { Budget, RatioBudget, RefillingBudget } from "../../lib/budget.js"
import type { Details } from "../../kernel/chain.js"
import { withNow } from "../../kernel/time.js"
import * as Stage from "../../Stage.js"

export interface RetryBudget {
  /** Records a call that is made outside `Retry`. Wrap the whole call, retries included, so that it counts once. */
  track<A, E, R>(effect: Effect.Effect<A, E, R>): Effect.Effect<A, E, R>
  /** How many retries it would allow now. If a client calls several origins, they are the first one's. */
  readonly remaining: Effect.Effect<number>
  /** @internal */
  readonly account: Account
}

export interface Account extends Omit<Budget, "withdraw"> {
  /** Pays for one retry, if it can. */
  readonly withdraw: Effect.Effect<boolean>
  /** Whether `withdraw` can take time. */
  readonly isRemote: boolean
  readonly settings: () => Details
  /** The account of an HTTP client's origin after its first. Without it, all origins draw on this one. */
  readonly forOrigin?: (origin: string) => Account
}

export const ratioOptions = {
  ratio: Stage.number({ min: 0, default: 0.1 }, "The retries that each call earns."),
  minPerSecond: Stage.number({ min: 0, default: 10 }, "The floor for a quiet caller, averaged over the window."),
  window: Stage.duration({ above: 0, default: "10 seconds" }, "How long calls and retries are remembered.")
}

export const fromAccount = (account: Account): RetryBudget => ({
  account,
  remaining: withNow((now) => Effect.succeed(account.balance(now))),
  track: (effect) =>
    withNow((now) => {
      account.deposit(now)
      return effect
    })
})

export const localAccount = (budget: RatioBudget | RefillingBudget): Account => ({
  deposit: (now) => budget.deposit(now),
  balance: (now) => budget.balance(now),
  withdraw: withNow((now) => Effect.succeed(budget.withdraw(now))),
  isRemote: false,
  settings: () => ({ ...budget.settings })
})
