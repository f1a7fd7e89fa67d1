/**
 * One key for one client. An address can be written in many ways, an IPv6 client owns a whole prefix of them, and
 * every `X-Forwarded-For` entry but those that our own proxies appended is whatever the client chose to send.
 */
import type { HttpServerRequest } from "@effect/platform/HttpServerRequest"
import * as Option from "effect/Option"
import ipaddr from "ipaddr.js"

/** The key of all requests whose peer has no IP address, as over a Unix socket. */
const UNKNOWN = "unknown"

/** Some proxies write `1.2.3.4:5678` or `[::1]:5678`. A zone, as in `fe80::1%eth0`, names our interface. */
const DECORATED = /^(?:\[([^\]%]+)[^\]]*\](?::\d+)?|([\d.]+):\d+|([^%]+)%.*)$/

/** How Node and most proxies write an IPv4 address. It is its own key, and parsing it costs as much as a policy. */
const PLAIN_IPV4 = /^(?:::ffff:)?((?:(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)(?:\.(?!$)|$)){4})$/

/** It also turns an IPv4-mapped IPv6 address into the IPv4 one. */
const parse = Option.liftThrowable((text: string) => ipaddr.process(text))

const NAT64 = ipaddr.IPv6.parseCIDR("64:ff9b::/96")

const keyOf = (text: string | undefined, ipv6Prefix: number): string | undefined => {
  if (text === undefined) return undefined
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

/** The socket is asked first, because `HttpMiddleware.xForwardedHeaders` lets the client write `remoteAddress`. */
const peerOf = (request: HttpServerRequest): string | undefined => {
  const { socket } = request.source as { readonly socket?: { readonly remoteAddress?: string } }
  return socket === undefined ? Option.getOrUndefined(request.remoteAddress) : socket.remoteAddress
}

export const addressKey = (request: HttpServerRequest, trustedHops: number, ipv6Prefix: number): string => {
  const forwarded = trustedHops === 0 ? undefined : request.headers["x-forwarded-for"]?.split(",").at(-trustedHops)
  return keyOf(forwarded?.trim(), ipv6Prefix) ?? keyOf(peerOf(request), ipv6Prefix) ?? UNKNOWN
}
