/**
 * The `client` and `server` blocks of a service in a configuration file. They go with its policy, so that any client or
 * middleware that is given the policy applies them.
 */
import type { StageDefinition, Stages } from "./chain.js"
import type { Given } from "./optionKinds.js"
import { engineOf, type Policy } from "./policy.js"

export type BlockName = "client" | "server" | "phases"

/** A block's options as code would give them. It is the same object until a reload changes the block. */
type Blocks = (name: BlockName) => Given

const blocksByStage = new WeakMap<StageDefinition<unknown>, Blocks>()

export const withBlocks = (stage: StageDefinition<unknown>, blocks: Blocks): StageDefinition<unknown> => {
  blocksByStage.set(stage, blocks)
  return stage
}

const blocksIn = (stages: Stages): ReadonlyArray<Blocks> =>
  stages.flatMap((stage) => blocksByStage.get(stage) ?? blocksIn(stage.members?.() ?? []))

/**
 * Gives what `make` makes of the policy's block, made again when a reload has changed that. The block is empty if the
 * policy is not from a file. Of several configured policies in one list, the outermost one's counts.
 */
export const followBlock = <A>(policy: Policy<unknown>, name: BlockName, make: (block: Given) => A): (() => A) => {
  const [blocks] = blocksIn(engineOf(policy).stages)
  let block = blocks?.(name)
  let made = make(block ?? {})
  return () => {
    const latest = blocks?.(name)
    if (latest !== block) made = make(latest!)
    block = latest
    return made
  }
}
