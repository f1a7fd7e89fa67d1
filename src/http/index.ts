export * as HttpApiPolicy from "./HttpApiPolicy.js"
export * as HttpClientPolicy from "./HttpClientPolicy.js"
export * as HttpServerPolicy from "./HttpServerPolicy.js"
