/** Whether an `AsyncLocalStorage` has a working `enterWith`, which that of workerd has not. */
export const canEnter = <A>(storage: { getStore(): A | undefined; enterWith(store: A): void }): boolean => {
  try {
    storage.enterWith(storage.getStore()!)
    return true
  } catch {
    return false
  }
}
