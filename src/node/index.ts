export * as Dns from "./Dns.js"
export * as EventLoopShed from "./EventLoopShed.js"
export * as PhaseTimeouts from "./PhaseTimeouts.js"
export * as ServiceClient from "./ServiceClient.js"
