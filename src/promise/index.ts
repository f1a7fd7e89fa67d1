export * as Middleware from "./Middleware.js"
export * as PromisePolicy from "./PromisePolicy.js"
