/**
 * An error shows how the last request ended. It proves that nothing was done only if no request went before that one.
 */
import { at, type Link } from "./chain.js"

/** The connect timeouts of this process. One that a peer sent is about a call of the peer's own, and proves nothing. */
export const connectTimeouts: WeakSet<object> = new WeakSet()

const isAbove = (count: unknown, least: number): boolean => typeof count === "number" && count > least

/** Whether a client says that it retried or followed a redirect. */
const reportsEarlierRequest = (link: Link): boolean =>
  isAbove(at(link, "$metadata", "attempts"), 1) || // AWS
  isAbove(at(link, "request", "retryCount"), 0) || // got
  isAbove(at(link, "request", "redirectUrls", "length"), 0) ||
  isAbove(at(link, "request", "_redirectCount"), 0) || // axios
  isAbove(at(link, "request", "_redirectable", "_redirectCount"), 0) ||
  isAbove(at(link, "config", "axios-retry", "retryCount"), 0) ||
  isAbove(at(link, "config", "retryConfig", "currentRetryAttempt"), 0) || // gaxios
  isAbove(at(link, "meta", "meta", "attempts"), 0) || // Elasticsearch
  at(link, "retryCount") !== undefined || // kafkajs, in which even the first try may write to several brokers
  isAbove(at(link, "attemptNumber"), 1) || // p-retry, which Slack and Google use
  (at(link, "lastError") !== undefined && isAbove(at(link, "errors", "length"), 1)) || // Vercel's AI SDK
  at(link, "response", "redirected") === true || // fetch
  /Request was retried \d+ times/.test(String(at(link, "message"))) // Stripe

/** Whether a socket's error names another host or port than a URL does. */
export const isAboutAnotherHost = (link: Link, url: URL): boolean => {
  const port = Number(url.port === "" ? (url.protocol === "https:" ? 443 : 80) : url.port)
  const isAddress = /^[\d.]+$/.test(url.hostname)
  return (
    (link.port ?? port) !== port ||
    (link.hostname ?? url.hostname) !== url.hostname ||
    (isAddress && (link.address ?? url.hostname) !== url.hostname)
  )
}

const urlPaths = [["request", "url"], ["request"], ["config", "url"], ["url"]]

const httpUrlOf = (value: unknown): URL | undefined => {
  const text = value instanceof URL ? value.href : value
  return typeof text === "string" && /^https?:/.test(text) && URL.canParse(text) ? new URL(text) : undefined
}

const requestedUrlOf = (link: Link): URL | undefined =>
  urlPaths.map((path) => httpUrlOf(at(link, ...path))).find((url) => url !== undefined)

/** node-fetch names the URL that it last tried in its message alone. */
const failedUrlOf = (link: Link): URL | undefined =>
  httpUrlOf(/^request to (\S+) failed/.exec(String(at(link, "message")))?.[1])

/** Whether anything in a chain of errors shows a retry inside the client, or a redirect. */
export const showsEarlierRequest = (chain: ReadonlyArray<Link>): boolean => {
  const url = chain.map(requestedUrlOf).find((each) => each !== undefined)
  const isElsewhere = (link: Link) =>
    url !== undefined && (isAboutAnotherHost(link, url) || (failedUrlOf(link)?.origin ?? url.origin) !== url.origin)
  return chain.some((link) => reportsEarlierRequest(link) || isElsewhere(link))
}
