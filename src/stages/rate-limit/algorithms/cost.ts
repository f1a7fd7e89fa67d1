/**
 * What a call takes from several limits, some of which count a unit of their own.
 */

/** The name of what a limit counts. `undefined` for the plain cost. */
export type Unit = string | undefined

export type Amounts = ReadonlyMap<Unit, number>

/** A number is a plain cost alone, as most calls have. */
export type Cost = number | Amounts

export const amountOf = (cost: Cost, unit: Unit): number =>
  typeof cost !== "number" ? (cost.get(unit) ?? 0) : unit === undefined ? cost : 0

export const amountsOf = (cost: Cost): Amounts => (typeof cost === "number" ? new Map([[undefined, cost]]) : cost)

export const mapCost = (cost: Cost, f: (amount: number, unit: Unit) => number): Cost =>
  typeof cost === "number" ? f(cost, undefined) : new Map([...cost].map(([unit, amount]) => [unit, f(amount, unit)]))

/** Whether one cost is at least another in every unit. */
export const covers = (cost: Cost, other: Cost): boolean =>
  typeof other === "number"
    ? amountOf(cost, undefined) >= other
    : [...other].every(([unit, amount]) => amountOf(cost, unit) >= amount)

/** Equal for costs that name the same amounts in the same order. */
export const idOfCost = (cost: Cost): number | string => (typeof cost === "number" ? cost : JSON.stringify([...cost]))

/** The cost that a caller's `cost` and `costs` stand for. What is no number becomes `NaN`, which never fits. */
export const costOf = (cost: unknown, costs: unknown): Cost => {
  const plain = typeof cost === "number" ? cost : NaN
  if (costs === undefined) return plain
  if (typeof costs !== "object" || costs === null || Symbol.iterator in costs) return NaN
  const amounts = new Map<Unit, number>([[undefined, plain]])
  for (const [unit, amount] of Object.entries(costs)) {
    if (amount !== undefined) amounts.set(unit, typeof amount === "number" ? amount : NaN)
  }
  return amounts
}
