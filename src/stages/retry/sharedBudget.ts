/**
 * The descriptor of `RetryBudget.shared`. It has its own file to keep the store out of a bundle that only retries.
 */
import * as Effect from "effect/Effect"
import { commonEvents } from "../../kernel/metrics.js"
import * as Stage from "../../Stage.js"
import { makeMember } from "../../store/member.js"
import { localShare, storeOptions } from "../../store/options.js"
import { fromAccounts, ratioOptions } from "./account.js"
import { SharedAccount } from "./sharedAccount.js"

export const sharedDescriptor = Stage.define({
  name: "retry-budget",
  constructorName: "RetryBudget.shared",
  options: {
    ...ratioOptions,
    ...storeOptions,
    onStoreFailure: {
      ...storeOptions.onStoreFailure,
      meaning:
        'While the store is away: with `"local"` its own calls earn an instance its retries, `"allow"` pays for ' +
        'every retry, and `"reject"` for none, so the caller gets the last result.'
    },
    localShare: { ...localShare, meaning: 'The share of `minPerSecond` that `"local"` keeps.' }
  },
  events: { StoreFailed: commonEvents.StoreFailed },
  create: (stage) =>
    Effect.gen(function* () {
      const { reporter, settings } = stage
      // It may serve many policies, so it reports under its own name.
      reporter.adopt(settings.name, true)
      reporter.startAtZero(settings.name)
      const account = new SharedAccount(yield* makeMember(reporter, settings), settings)
      stage.onReload((changed) => account.configure(changed))
      return fromAccounts({
        of: () => account,
        get settings() {
          return stage.settings
        }
      })
    })
})
