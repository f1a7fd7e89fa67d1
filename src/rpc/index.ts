export * as RpcClientPolicy from "./RpcClientPolicy.js"
export * as RpcServerPolicy from "./RpcServerPolicy.js"
