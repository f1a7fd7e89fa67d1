export * as GrpcClientPolicy from "./GrpcClientPolicy.js"
export * as GrpcError from "./GrpcError.js"
export * as GrpcServerPolicy from "./GrpcServerPolicy.js"
