/**
 * A place in an ordered policy, such as `retry`, and the stages that can stand there.
 */
import type { Descriptor } from "./descriptor.js"
import { either, type Given, type Option } from "./optionKinds.js"
import { checkOf } from "./options.js"
import type { Policy } from "./policy.js"
import { checkOneForm, formFor, formsOf, isGroupValue } from "./readOptions.js"

export type StageDescriptor = Descriptor<never, Policy<unknown>>

export interface Entry {
  /** Its key among the options of a policy. A file writes it in snake case. */
  readonly key: string
  /** Where there are several, the options that are given choose one. */
  readonly stages: ReadonlyArray<StageDescriptor>
  /** Default: that of its first stage. */
  readonly meaning?: string
  /** The name that a file should prefer to `key`. */
  readonly longKey?: string
  /** What other libraries call it. */
  readonly otherNames?: RegExp
  /** For a stage that is a whole policy: the keys of those that cannot stand beside it. */
  readonly replaces?: ReadonlyArray<string>
  /** For the same: its own options that are written under another entry's key. That entry is then not built. */
  readonly takes?: ReadonlyArray<string>
  /** For the same: the defaults that its options give to a stage beside it. */
  readonly defaultsFor?: (key: string, options: Given) => Given
  /** What a file may write, where that is not what its stages take. */
  readonly fileOption?: Option
  /** Turns a mapping of `fileOption` into a stage's options, and names the stage if it is none of `stages`. */
  readonly fromFile?: (given: Given) => { readonly stage?: StageDescriptor; readonly options: Given }
}

export const optionOf = ({ stages }: Entry): Option => either(stages.map(({ options }) => options))

/** The stage that takes these options, if any takes a value of their type. It throws on a mix of two stages' own. */
export const stageFor = (entry: Entry, given: unknown, owner: string): StageDescriptor | undefined => {
  const forms = formsOf(optionOf(entry))
  if (!isGroupValue(given) || forms.length === 0)
    return entry.stages.find(({ options }) => formsOf(options).length === 0)
  if (entry.stages.length > 1) checkOneForm(forms, given, [entry.key], checkOf(owner).refuse)
  const { fields } = formFor(forms, given)!
  return entry.stages.find(({ options }) => formsOf(options).some((form) => form.fields === fields))
}
