import { Auto } from "effect-resilience"
import { PromisePolicy } from "effect-resilience/promise"

const api = PromisePolicy.make(Auto.make({ timeout: "4 seconds" }))

// The same as fetch, and fit to hand to an SDK. A GET is retried; a POST only if the server did not act.
export const rates = () => api.fetch("https://bank.example/rates")
