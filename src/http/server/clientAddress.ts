/**
 * One key for one client. An address can be written in many ways, an IPv6 client owns a whole prefix of them, and
 * every `X-Forwarded-For` entry but those that our own proxies appended is whatever the client chose to send.
 */
import * as Option from "effect/Option"
import ipaddr from "ipaddr.js"
import { checkOf } from "../../kernel/options.js"
import type { GetHeader } from "../../lib/headers.js"

export interface ClientAddressOptions {
  /**
   * How many proxies of your own stand before the server, each appending to `X-Forwarded-For`. With 1 the client is
   * the last entry. A whole number, 0 or more. Default: 0, the socket's peer.
   */
  readonly trustedHops?: number | undefined
  /** How many leading bits of an IPv6 address name a client. A whole number from 1 to 128. Default: 56. */
  readonly ipv6Prefix?: number | undefined
}

/** The key of all requests whose peer has no IP address, as over a Unix socket. */
const UNKNOWN = "unknown"

const NO_ADDRESS =
  `a request has no client address, and all such requests count as one client, "${UNKNOWN}". ` +
  "If a proxy of yours adds X-Forwarded-For, set trustedHops (trusted_hops in a file). Otherwise use another key."

/** Some proxies write `1.2.3.4:5678` or `[::1]:5678`. A zone, as in `fe80::1%eth0`, names our interface. */
const DECORATED = /^(?:\[([^\]%]+)[^\]]*\](?::\d+)?|([\d.]+):\d+|([^%]+)%.*)$/

/** How Node and most proxies write an IPv4 address. It is its own key, and parsing it costs as much as a policy. */
const PLAIN_IPV4 = /^(?:::ffff:)?((?:(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)(?:\.(?!$)|$)){4})$/

/** It also turns an IPv4-mapped IPv6 address into the IPv4 one. */
const parse = Option.liftThrowable((text: string) => ipaddr.process(text))

const NAT64 = ipaddr.IPv6.parseCIDR("64:ff9b::/96")

const keyOf = (text: string, ipv6Prefix: number): string | undefined => {
  const plain = PLAIN_IPV4.exec(text)
  if (plain !== null) return plain[1]
  const [, bracketed, withPort, withZone] = DECORATED.exec(text) ?? []
  const address = Option.getOrUndefined(parse(bracketed ?? withPort ?? withZone ?? text))
  if (!(address instanceof ipaddr.IPv6)) return address?.toString()
  // Behind a NAT64 gateway, all IPv4 clients would otherwise share one prefix.
  if (address.match(NAT64)) return ipaddr.fromByteArray(address.toByteArray().slice(12)).toString()
  const network = ipaddr.IPv6.networkAddressFromCIDR(`${address.toNormalizedString()}/${ipv6Prefix}`)
  return `${network.toRFC5952String()}/${ipv6Prefix}`
}

/** Whether a text is an address or a CIDR range. The parser alone would also read `10.1` and `010.0.0.1`. */
export const isRange = (text: string): boolean =>
  (text.includes(":") || ipaddr.IPv4.isValidFourPartDecimal(text.split("/")[0]!)) &&
  (ipaddr.isValid(text) || ipaddr.isValidCIDR(text))

const parseRange = (text: string): [ipaddr.IPv4 | ipaddr.IPv6, number] => {
  if (text.includes("/")) return ipaddr.parseCIDR(text)
  const address = ipaddr.process(text)
  return [address, address.kind() === "ipv4" ? 32 : 128]
}

/** Makes the test of whether a key's address lies in one of the ranges. */
export const inRanges = (ranges: ReadonlyArray<string>): ((key: string) => boolean) => {
  const listed = { listed: ranges.map(parseRange) }
  return (key) => key !== UNKNOWN && ipaddr.subnetMatch(ipaddr.parse(key.split("/")[0]!), listed) === "listed"
}

/** The most addresses whose keys one function remembers. Parsing an IPv6 address takes longer than a policy does. */
const MOST_KNOWN = 1000

/** Gives the function that makes a key of a request's `X-Forwarded-For` header and its socket's peer. */
export const addressKey = <Request>(
  owner: string,
  options: ClientAddressOptions,
  headerOf: (request: Request) => GetHeader,
  peerOf: (request: Request) => string | undefined
): ((request: Request) => string) => {
  const check = checkOf(owner)
  const trustedHops = check.integer("trustedHops", options.trustedHops ?? 0, { min: 0 })
  const ipv6Prefix = check.integer("ipv6Prefix", options.ipv6Prefix ?? 56, { min: 1, max: 128 })
  const known = new Map<string, string>()
  const keyOfText = (text: string | undefined): string | undefined => {
    if (text === undefined) return undefined
    const remembered = known.get(text)
    if (remembered !== undefined) return remembered
    if (known.size >= MOST_KNOWN) known.clear()
    const key = keyOf(text, ipv6Prefix)
    if (key !== undefined) known.set(text, key)
    return key
  }
  let hasWarned = false
  const unknown = () => {
    if (!hasWarned) console.warn(`${owner}: ${NO_ADDRESS}`)
    hasWarned = true
    return UNKNOWN
  }
  return (request) => {
    const trusted = trustedHops === 0 ? undefined : headerOf(request)("x-forwarded-for")?.split(",").at(-trustedHops)
    return keyOfText(trusted?.trim()) ?? keyOfText(peerOf(request)) ?? unknown()
  }
}
