import * as Context from "effect/Context"

export type { Context as Runtime } from "effect/Context"
export {
  runForkWith as runFork,
  runPromiseExitWith as runPromiseExit,
  runSyncExitWith as runSyncExit,
  runSyncWith as runSync
} from "effect/Effect"

export const defaultRuntime: Context.Context<never> = Context.empty()
