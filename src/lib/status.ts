/**
 * What an HTTP status says about the server that sent it.
 */

const transientStatuses: ReadonlySet<number> = new Set([
  408, // Request Timeout
  421, // Misdirected Request: another connection may reach the right server
  425, // Too Early: the same request passes once the TLS handshake is complete
  429, // Too Many Requests
  500,
  502,
  503,
  504,
  // A CDN could not get an answer from the origin: unreadable, refused, connect timed out, unreachable, timed out.
  520,
  521,
  522,
  523,
  524,
  529, // An API provider is overloaded
  // A proxy's read or connect timed out.
  598,
  599
])

export const verdictOfStatus = (status: number): "success" | "transient" | "failure" =>
  transientStatuses.has(status) ? "transient" : status >= 500 ? "failure" : "success"
