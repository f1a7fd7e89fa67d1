/**
 * The limits on the phases of an HTTP request, which the client takes and a configuration file sets.
 */
import { duration } from "../kernel/optionKinds.js"

const limit = (byDefault: string, meaning: string) =>
  duration({ above: 0, infinite: true, default: byDefault }, meaning)

export const phaseOptions = {
  connect: limit("10 seconds", "To find the host, connect and finish the TLS handshake."),
  write: limit("30 seconds", "For the peer to take the next 64 KiB of the request."),
  read: limit(
    "30 seconds",
    "From the request's end to the first byte, and then between chunks. A dripping peer satisfies it for ever."
  )
}
