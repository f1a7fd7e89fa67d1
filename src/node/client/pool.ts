/**
 * Node's agent closes an idle socket with a timer, which cannot fire while the process is paused and does not count the
 * time that a machine was suspended. This pool also checks the age of its sockets before one is used again.
 */
import type * as Http from "node:http"
import type { Socket } from "node:net"

export class Pool {
  /** By the wall clock. A step of that clock costs a new connection, or leaves the socket to its timer. */
  readonly #expiresAt = new WeakMap<Socket, number>()
  #firstExpiry = Infinity

  constructor(private readonly agent: Http.Agent) {
    // The agent has by now set the socket's timeout, from its own option or the server's `Keep-Alive` header.
    agent.on("free", (socket: Socket) => {
      const at = Date.now() + (socket.timeout || Infinity)
      this.#expiresAt.set(socket, at)
      this.#firstExpiry = Math.min(this.#firstExpiry, at)
    })
  }

  /** The agent, with no idle socket that is too old. */
  freshAgent(): Http.Agent {
    const now = Date.now()
    if (now < this.#firstExpiry) return this.agent
    this.#firstExpiry = Infinity
    for (const socket of Object.values(this.agent.freeSockets).flatMap((sockets) => sockets ?? [])) {
      const at = this.#expiresAt.get(socket) ?? Infinity
      if (at <= now) socket.destroy()
      else this.#firstExpiry = Math.min(this.#firstExpiry, at)
    }
    return this.agent
  }
}
