/**
 * Outage rules whose changes show in a stage's events, gauge and log.
 */
import { gauges } from "../../kernel/metrics.js"
import type { Reporter } from "../../kernel/reporter.js"
import type { RuleMaker } from "../send-queue/traffic.js"
import { OutageRule } from "./outageRule.js"

const [CLOSED, HALF_OPEN, OPEN] = [0, 1, 2]

export const outageRules = (reporter: Reporter, isBinding: boolean): RuleMaker => {
  const open = new Set<OutageRule>()
  const showState = reporter.gauge(gauges.breakerState, (now) =>
    [...open].reduce((worst, rule) => Math.max(worst, rule.isQuiet(now) ? HALF_OPEN : OPEN), CLOSED)
  )
  showState(CLOSED)
  const onChange = (rule: OutageRule, isOpen: boolean): void => {
    if (isOpen) open.add(rule)
    else open.delete(rule)
    showState(open.size > 0 ? OPEN : CLOSED)
    const [from, to] = isOpen ? (["closed", "open"] as const) : (["open", "closed"] as const)
    reporter.announce({ _tag: "BreakerChanged", from, to })
    reporter.log(isOpen ? "warning" : "info", `the breaker was ${from} and is now ${to}`)
  }
  return (traffic) => {
    const rule: OutageRule = new OutageRule(traffic, isBinding, (isOpen) => onChange(rule, isOpen))
    return rule
  }
}
