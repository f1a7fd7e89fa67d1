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
  let isForcedOpen = false
  const showState = reporter.gauge(gauges.breakerState, (now) =>
    isForcedOpen || [...open].some((rule) => !rule.isQuiet(now)) ? OPEN : open.size > 0 ? HALF_OPEN : CLOSED
  )
  showState(CLOSED)
  const announce = (isOpen: boolean) => {
    const change = isOpen ? ({ from: "closed", to: "open" } as const) : ({ from: "open", to: "closed" } as const)
    showState(isOpen || open.size > 0 ? OPEN : CLOSED)
    reporter.announce({ _tag: "BreakerChanged", ...change })
    return change
  }
  const onChange = (rule: OutageRule, isOpen: boolean): void => {
    if (isOpen) open.add(rule)
    else open.delete(rule)
    if (isForcedOpen) return
    const { from, to } = announce(isOpen)
    reporter.log(isOpen ? "warning" : "info", `the breaker was ${from} and is now ${to}`)
  }
  const make: RuleMaker = (traffic) => {
    const rule: OutageRule = new OutageRule(traffic, isBinding, (isOpen) => onChange(rule, isOpen))
    return rule
  }
  const forced = (isOpen: boolean): void => {
    const wasOpen = isForcedOpen || open.size > 0
    isForcedOpen = isOpen
    if (isOpen !== wasOpen) announce(isOpen)
  }
  return Object.assign(make, { forced })
}
