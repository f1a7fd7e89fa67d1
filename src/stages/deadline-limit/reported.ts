/**
 * Limit rules whose limit shows in a stage's gauge. With keys, it is that of the calls without one.
 */
import { gauges } from "../../kernel/metrics.js"
import type { Reporter } from "../../kernel/reporter.js"
import type { RuleMaker } from "../send-queue/traffic.js"
import { LimitRule } from "./limitRule.js"

export const limitRules = (reporter: Reporter): RuleMaker => {
  const showLimit = reporter.gauge(gauges.concurrencyLimit)
  let shown = Infinity
  const onLimit = (limit: number): void => {
    if (Math.floor(limit) !== shown && limit !== Infinity) showLimit((shown = Math.floor(limit)))
  }
  return (traffic, isCommon) => new LimitRule(traffic, isCommon ? onLimit : undefined)
}
