/**
 * A retry budget as `Retry` uses it, whether it is kept in this process or in a store.
 */
import * as Effect from "effect/Effect"
import { type Budget, MAX_BUDGETS } from "../../lib/budget.js"
import { PerOrigin } from "../../kernel/dependencies.js"
import { withNow } from "../../kernel/time.js"
import * as Stage from "../../Stage.js"

export interface RetryBudget {
  /** Records a call that is made outside `Retry`. Wrap the whole call, retries included, so that it counts once. */
  track<A, E, R>(effect: Effect.Effect<A, E, R>): Effect.Effect<A, E, R>
  /** How many retries it would allow now. If a client calls several origins, they are the first one's. */
  readonly remaining: Effect.Effect<number>
  /** @internal */
  readonly accounts: Accounts
}

/** The budget of one origin, or of all if it is in a store. */
export interface Account<Settings = never> extends Omit<Budget, "withdraw"> {
  /** Pays for one retry, if it can. */
  readonly withdraw: Effect.Effect<boolean>
  /** Unlike `balance`, it asks the store. */
  readonly remaining: Effect.Effect<number>
  /** Whether `withdraw` can take time. */
  readonly isRemote: boolean
  configure(settings: Settings): void
}

/** The budget owns them, so that all the policies that share it mean the same account by an origin. */
export type Accounts = Pick<PerOrigin<object, Account>, "of" | "settings">

export const ratioOptions = {
  ratio: Stage.number({ min: 0, default: 0.1 }, "The retries that each call earns."),
  minPerSecond: Stage.number({ min: 0, default: 10 }, "The floor for a quiet caller, averaged over the window."),
  window: Stage.duration({ above: 0, default: "10 seconds" }, "How long calls and retries are remembered.")
}

export const fromAccounts = (accounts: Accounts): RetryBudget => ({
  accounts,
  remaining: accounts.of().remaining,
  track: (effect) =>
    withNow((now) => {
      accounts.of().deposit(now)
      return effect
    })
})

/** A budget in this process, with an account for each origin. */
export const localBudget = <Settings extends object>(
  stage: Pick<Stage.Instance<Settings>, "settings" | "onReload">,
  create: (settings: Settings) => LocalBudget<Settings>
): RetryBudget => {
  const accounts = new PerOrigin(MAX_BUDGETS, stage.settings, (settings) => localAccount(create(settings)))
  stage.onReload((settings) => accounts.configure(settings))
  return fromAccounts(accounts)
}

type LocalBudget<Settings> = Budget & Pick<Account<Settings>, "configure">

const localAccount = <Settings>(budget: LocalBudget<Settings>): Account<Settings> => ({
  deposit: (now) => budget.deposit(now),
  balance: (now) => budget.balance(now),
  configure: (settings) => budget.configure(settings),
  withdraw: withNow((now) => Effect.succeed(budget.withdraw(now))),
  remaining: withNow((now) => Effect.succeed(budget.balance(now))),
  isRemote: false
})
