/**
 * What the writer and the reader of problem details (RFC 9457) agree on.
 */
export const PROBLEM_TYPE = "application/problem+json"

export const titles = { 429: "Too Many Requests", 503: "Service Unavailable", 504: "Gateway Timeout" } as const
