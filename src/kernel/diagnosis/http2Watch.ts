/**
 * gRPC, Connect and some of AWS's clients send on `node:http2`, which writes to its socket from native code. Node
 * publishes its requests only from 22.17, so the `request` of its sessions is wrapped.
 */

/** What is read of a client's stream of `node:http2`. */
export interface Http2Stream {
  readonly sentHeaders: Readonly<Record<string, unknown>>
  readonly errored: unknown
  readonly writableEnded: boolean
  readonly once: (event: "pipe" | "response" | "close", listener: (headers: Http2Stream["sentHeaders"]) => void) => void
}

export const watchHttp2 = (onRequest: (stream: Http2Stream) => void): void => {
  const [http2, streams] = [process.getBuiltinModule("http2"), process.getBuiltinModule("stream")]
  // The class is not exported. This session has no socket, and ends before it begins.
  const createConnection = () => Object.assign(new streams.PassThrough(), { connecting: true })
  const session = http2.connect("http://localhost", { createConnection })
  session.destroy()
  const prototype: { request: (...args: Array<unknown>) => Http2Stream } = Object.getPrototypeOf(session)
  const { request } = prototype
  prototype.request = function (...args) {
    const stream = request.apply(this, args)
    onRequest(stream)
    return stream
  }
}
