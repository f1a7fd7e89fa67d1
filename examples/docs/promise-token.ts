import { Retry } from "effect-resilience"
import { PromisePolicy } from "effect-resilience/promise"

// #region token
export const fetchWithToken = (logIn: () => Promise<string>) => {
  let token = ""
  let renewal: Promise<unknown> | undefined
  // Calls that are refused together wait for one log-in.
  const renew = () =>
    (renewal ??= logIn()
      .then((fresh) => (token = fresh))
      .finally(() => (renewal = undefined)))
  return PromisePolicy.make(Retry.make({ times: 1, budget: false, beforeRetry: renew })).fetchWith({
    headers: () => ({ authorization: `Bearer ${token}` }),
    classify: (exit) => (exit._tag === "Success" && exit.value.status === 401 ? "transient" : undefined)
  })
}
// #endregion
