/**
 * For writing a stage, with the same parts as the library's own. `define` takes one description of it, and from that
 * come the checks of its options, its metrics and events, its reloads and its place in a configuration file.
 */
export { define, type Definition, type Descriptor, type Instance } from "./kernel/descriptor.js"
export { event, type EventKind } from "./kernel/metrics.js"
export type { Reporter } from "./kernel/reporter.js"
export type { Effects, Warning } from "./kernel/explain.js"
export {
  boolean,
  callback,
  choice,
  custom,
  duration,
  either,
  group,
  integer,
  list,
  number,
  type Option,
  type OptionsOf,
  text,
  toggle,
  type ValuesOf
} from "./kernel/optionKinds.js"
