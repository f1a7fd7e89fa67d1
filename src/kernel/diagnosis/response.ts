/**
 * Finds the HTTP response behind an error. SDKs throw for a bad status, and agree on few field names.
 */
import * as Predicate from "effect/Predicate"
import type { GetHeader } from "../../lib/headers.js"
import { at, type Link } from "./chain.js"

export interface Response {
  readonly status: number
  readonly get: GetHeader
}

const statusPaths = [
  ["response", "status"], // axios, ky, ofetch, Octokit, gaxios, Azure, Effect's HttpClient
  ["response", "statusCode"], // got
  ["$metadata", "httpStatusCode"], // AWS
  ["http", "response", "status"] // Effect 4's AiError
]

const headerPaths = [
  ["response", "headers"],
  ["headers"], // OpenAI, Anthropic, Stripe, undici, Elasticsearch, Slack
  ["responseHeaders"], // Vercel's AI SDK
  ["$response", "headers"], // AWS
  ["http", "response", "headers"]
]

const EFFECT_3_STATUS = Symbol.for("@effect/platform/HttpApiSchema/AnnotationStatus")

/** An error of an `HttpApi` has its status in the schema of its class. */
const declaredStatusPaths = [
  ["constructor", "ast", "annotations", "httpApiStatus"],
  ["constructor", "ast", "annotations", EFFECT_3_STATUS],
  ["constructor", "ast", "to", "annotations", EFFECT_3_STATUS]
]

const isStatusFrom =
  (least: number) =>
  (status: unknown): status is number =>
    Number.isInteger(status) && (status as number) >= least && (status as number) < 600

/** A tagged error is the program's own, so its `status` may mean anything unless a response's headers came with it. */
const ownStatusOf = (link: Link, hasHeaders: boolean): number | undefined => {
  const isDomainError = at(link, "_tag") !== undefined && !hasHeaders
  // Octokit gives a request that got no response the status 500.
  const isInvented = at(link, "name") === "HttpError" && at(link, "request") !== undefined && !hasHeaders
  return isDomainError || isInvented ? undefined : [at(link, "status"), at(link, "statusCode")].find(isStatusFrom(400))
}

/** Headers come as a `Headers`, a class like it, or a record whose names may have capitals. */
const readHeader = (headers: Link, name: string): unknown =>
  typeof headers.get === "function"
    ? headers.get(name)
    : headers[Object.keys(headers).find((key) => key.toLowerCase() === name) ?? name]

const getterOf =
  (headers: Link | undefined): GetHeader =>
  (name) => {
    const value = headers && readHeader(headers, name)
    if (Array.isArray(value)) return value.join(", ")
    return typeof value === "string" || typeof value === "number" ? String(value) : undefined
  }

/** The response that an error rejects. A 2xx does not count: such an error is about the body. */
export const responseOf = (link: Link): Response | undefined => {
  const headers = headerPaths.map((path) => at(link, ...path)).find(Predicate.isRecord)
  const status =
    statusPaths.map((path) => at(link, ...path)).find(isStatusFrom(300)) ??
    ownStatusOf(link, headers !== undefined) ??
    declaredStatusPaths.map((path) => at(link, ...path)).find(isStatusFrom(400))
  return status === undefined ? undefined : { status, get: getterOf(headers) }
}

/** Read by shape, so that it holds for every transport, and for the errors of SDKs. */
export const statusOf = (link: Link): unknown =>
  responseOf(link)?.status ?? at(link, "status") ?? at(link, "statusCode")
