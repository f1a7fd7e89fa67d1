/**
 * A gRPC status other than OK, as a typed error. It says whether it is transient and how long to wait, so any policy
 * around the call judges it rightly.
 */
import { type Metadata, status } from "@grpc/grpc-js"
import * as Data from "effect/Data"
import * as Duration from "effect/Duration"
import { verdictOfGrpcCode } from "../lib/status.js"
import { readPushbackMillis } from "./status.js"

/**
 * A client fails with it, and a handler fails with one of its own to choose its status.
 *
 * @example
 * Effect.fail(new GrpcError.GrpcError({ code: status.NOT_FOUND, details: "no such user" }))
 */
export class GrpcError extends Data.TaggedError("GrpcError")<{
  readonly code: status
  readonly details: string
  /** The trailers. */
  readonly metadata?: Metadata | undefined
  /** The path of the method that a client called. An error that a handler makes has none. */
  readonly method?: string | undefined
}> {
  /** `true` if another attempt may succeed, `false` if the status is an answer, and `undefined` for a fault. */
  get transient(): boolean | undefined {
    const verdict = verdictOfGrpcCode(this.code, this.details)
    return verdict === "failure" ? undefined : verdict === "transient"
  }

  /** The server's pushback. It is infinite if the server forbids a retry. */
  get retryAfter(): Duration.Duration | undefined {
    const millis = this.metadata && readPushbackMillis(this.metadata)
    return millis === undefined ? undefined : Duration.millis(millis)
  }

  override get message(): string {
    return `${this.method === undefined ? "" : `${this.method}: `}${status[this.code] ?? this.code}: ${this.details}`
  }
}
