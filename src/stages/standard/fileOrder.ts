/**
 * The stages of a configuration file, outermost first: the standard ones, and `Auto` in place of most of them.
 */
import type { Entry } from "../../kernel/entry.js"
import * as Auto from "../auto/Auto.js"
import { standardOrder } from "./order.js"

export const fileOrder: ReadonlyArray<Entry> = [
  { key: "auto", stages: [Auto.descriptor], replaces: ["retry", "hedge", "breaker", "throttle", "concurrency"] },
  ...standardOrder
]
