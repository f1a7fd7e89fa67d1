const assert = require("node:assert/strict")
const { Auto, Errors } = require("effect-resilience")
const { PromisePolicy } = require("effect-resilience/promise")

const policy = PromisePolicy.make(Auto.make({ timeout: 20 }))
void assert
  .rejects(
    policy.execute(() => new Promise(() => {})),
    Errors.TimedOut
  )
  .then(() => console.log("CommonJS: works"))
