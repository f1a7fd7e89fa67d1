/**
 * What each key of a rate limiter in this process has spent, kept through reloads and changes of plan.
 */
import { KeyTable } from "../../lib/keyTable.js"
import { carryOver, combine } from "./algorithms/carryOver.js"
import type { Limits, Usage } from "./algorithms/limits.js"
import type { Settings } from "./settings.js"

type Key = string | undefined

export class Account {
  blockedUntil: number | undefined = undefined
  /** Its first usage, which tells it from the account that follows a reset or an eviction. */
  readonly generation: object

  constructor(
    public limits: Limits,
    public usage: Usage
  ) {
    this.generation = usage
  }

  /** The first instant from `now` on at which it is not blocked. */
  openAt(now: number): number {
    return this.blockedUntil === undefined ? now : Math.max(now, this.blockedUntil)
  }

  /** Goes on under other limits, and keeps what was spent. */
  moveTo({ rules }: Limits, now: number): this {
    if (rules === this.limits.rules) return this
    const { convert, limits } = carryOver(this.limits, rules, now)
    this.usage = convert(this.usage)
    this.limits = limits
    return this
  }
}

const idleAt = (account: Account): number =>
  account.openAt(account.limits.fullAt(account.usage, account.limits.counted.length))

export class Accounts {
  /** Those of the settings, and any that reloads have retired until `tidyAt`. */
  limits: Limits
  tidyAt = Infinity
  #settings: Settings
  /** A key that has come once, under `limits`, is kept as its usage alone, so a flood of them takes less memory. */
  #keyed: KeyTable<Account | Usage>
  #unkeyed: Account | undefined
  /** What all keys had spent together when a reload began to count them apart. Each starts from it. */
  #inherited: Usage | undefined

  constructor(
    settings: Settings,
    private readonly onEviction: () => void
  ) {
    this.#settings = settings
    this.limits = settings.limits
    this.#keyed = this.#newTable()
  }

  get size(): number {
    return this.#keyed.size
  }

  get(key: Key, now: number): Account | undefined {
    if (key === undefined) return this.#unkeyed
    const kept = this.#keyed.get(key)
    if (kept === undefined || kept instanceof Account) return kept
    const account = this.#accountOf(kept)
    this.#keyed.set(key, account, now)
    return account
  }

  /** An account that is not kept yet. */
  create(plan: Limits | undefined, now: number): Account {
    const limits = plan ?? this.limits
    if (this.#inherited === undefined) return new Account(limits, limits.create(now))
    return new Account(this.limits, this.limits.copy(this.#inherited)).moveTo(limits, now)
  }

  /** A busy key is among the last to be evicted. */
  keep(key: Key, account: Account, now: number, isBusy: boolean): void {
    if (key === undefined) this.#unkeyed = account
    else {
      const isPlain = !isBusy && account.limits === this.limits && account.usage === account.generation
      this.#keyed.set(key, isPlain && account.blockedUntil === undefined ? account.usage : account, now)
      if (isBusy) this.#keyed.get(key)
    }
  }

  /** An account under a plan moves when its key is next used. `others` are those that may have been evicted. */
  change(settings: Settings, others: ReadonlyArray<Account>, now: number): void {
    const [old, wasPerKey] = [this.limits, this.#settings.perKey]
    const { convert, limits, tidyAt } = carryOver(old, settings.limits.rules, now)
    this.#keyed.replaceAll((kept) => this.#accountOf(kept))
    const keyed = [...this.#keyed.values()] as Array<Account>
    this.#settings = settings
    this.limits = limits
    this.tidyAt = tidyAt
    const unkeyed = this.#unkeyed === undefined ? [] : [this.#unkeyed]
    for (const account of [...unkeyed, ...others, ...keyed]) {
      if (account.limits !== old) continue
      account.usage = convert(account.usage)
      account.limits = limits
    }
    this.#inherited &&= convert(this.#inherited)
    if (settings.perKey && !wasPerKey) this.#inherited = this.#unkeyed && limits.copy(this.#unkeyed.usage)
    else if (wasPerKey && !settings.perKey) {
      const total = (this.#unkeyed ??= new Account(limits, limits.create(now)))
      const accounts = [total, ...keyed].map((account) => account.moveTo(limits, now))
      total.usage = combine(limits, this.create(undefined, now).usage, accounts, now)
      this.#inherited = undefined
      this.#keyed = this.#newTable()
    }
    this.#keyed.resize(settings.maxKeys, now)
  }

  #accountOf(kept: Account | Usage): Account {
    return kept instanceof Account ? kept : new Account(this.limits, kept)
  }

  #newTable(): KeyTable<Account | Usage> {
    const onEvict = (_: Account | Usage, wasIdle: boolean) => {
      if (!wasIdle) this.onEviction()
    }
    return new KeyTable({ maxKeys: this.#settings.maxKeys, idleAt: (kept) => idleAt(this.#accountOf(kept)), onEvict })
  }
}
