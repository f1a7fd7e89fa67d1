/**
 * The errors that stages add. Each is a `Schema.TaggedError`, so it can be caught by tag and sent to a peer.
 */
export {
  BreakerOpen,
  BufferClosed,
  NoEndpoint,
  Overloaded,
  RateLimited,
  type Refusal,
  StoreUnavailable,
  Throttled,
  TimedOut
} from "./kernel/errors.js"
export { provesNotDone } from "./kernel/verdict.js"
export { isWholeRefusal as isRefusal, refusalIn } from "./kernel/lateRefusal.js"
