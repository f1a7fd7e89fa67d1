import { Retry } from "effect-resilience"
import { PromisePolicy } from "effect-resilience/promise"

// #region token
export const fetchWithToken = (logIn: () => Promise<string>) => {
  let token = ""
  let login: { readonly at: number; readonly done: Promise<unknown> } | undefined
  const beforeRetry = ({ exit }: Retry.RetryStep) => {
    if (exit._tag === "Failure" || (exit.value as Response).status !== 401) return undefined
    // A 401 that comes soon after a log-in began is for the old token.
    if (login === undefined || Date.now() - login.at > 10_000) {
      login = { at: Date.now(), done: logIn().then((fresh) => (token = fresh)) }
      login.done.catch(() => (login = undefined))
    }
    return login.done
  }
  return PromisePolicy.make(Retry.make({ times: 1, budget: false, beforeRetry })).fetchWith({
    headers: () => ({ authorization: `Bearer ${token}` }),
    classify: (exit) => (exit._tag === "Success" && exit.value.status === 401 ? "transient" : undefined)
  })
}
// #endregion
