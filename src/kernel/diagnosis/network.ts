/**
 * The passing faults of sockets and of `fetch`. A `RegExp` is tested against a string.
 */

export const unsentCodes: ReadonlyArray<unknown> = [
  "EAI_AGAIN",
  "ECONNREFUSED",
  "UND_ERR_CONNECT_TIMEOUT",
  "ERR_SOCKET_CONNECTION_TIMEOUT"
]

export const lostCodes: ReadonlyArray<unknown> = [
  /^E(CONNABORTED|CONNRESET|PIPE|TIMEDOUT|SOCKETTIMEDOUT|NETRESET|(HOST|NET)(DOWN|UNREACH))$/,
  /^UND_ERR_(BODY_TIMEOUT|HEADERS_TIMEOUT|SOCKET|RES_CONTENT_LENGTH_MISMATCH)$/,
  "ERR_HTTP2_GOAWAY_SESSION"
]

/** Outside Node and Bun, a failed `fetch` has no code. */
export const fetchMessages: ReadonlyArray<unknown> = [
  // Deno
  /(Connection (refused|reset by peer|timed out)|Broken pipe|unreachable|No route to host) \(os error \d+\)/,
  /^error sending request .*: connection closed before message completed$/,
  /^error reading a body from connection/,
  // Chromium, Firefox, Safari and workerd, whose message is the same whatever the fault was
  /^(Failed to fetch|network error|NetworkError when attempting to fetch resource\.|Load failed)$/,
  "Network connection lost."
]

export const timeoutTags: ReadonlyArray<unknown> = ["TimeoutException", "TimeoutError"]

export const isAmong = (value: unknown, patterns: ReadonlyArray<unknown>): boolean =>
  patterns.some((each) => (each instanceof RegExp ? typeof value === "string" && each.test(value) : value === each))
