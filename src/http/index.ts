export * as HttpClientPolicy from "./HttpClientPolicy.js"
export * as HttpServerPolicy from "./HttpServerPolicy.js"
