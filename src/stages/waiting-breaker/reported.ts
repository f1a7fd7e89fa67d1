/**
 * Outage rules whose changes show in a stage's events, gauge and log.
 */
import { gauges } from "../../kernel/metrics.js"
import type { Reporter } from "../../kernel/reporter.js"
import type { RuleMaker } from "../send-queue/traffic.js"
import { OutageRule } from "./outageRule.js"

const OPEN_LEVEL = 2

export const outageRules = (reporter: Reporter): RuleMaker => {
  const showState = reporter.gauge(gauges.breakerState)
  let open = 0
  showState(0)
  const onChange = (isOpen: boolean): void => {
    open += isOpen ? 1 : -1
    showState(open > 0 ? OPEN_LEVEL : 0)
    const [from, to] = isOpen ? (["closed", "open"] as const) : (["open", "closed"] as const)
    reporter.announce({ _tag: "BreakerChanged", from, to })
    reporter.log(isOpen ? "warning" : "info", `the breaker was ${from} and is now ${to}`)
  }
  return (traffic) => new OutageRule(traffic, onChange)
}
