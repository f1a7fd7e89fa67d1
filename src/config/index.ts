export * as Explanation from "./Explanation.js"
export * as Policies from "./Policies.js"
