/**
 * The errors of widely used libraries, known by their shape. The first row that matches an error gives its kind.
 *
 * An exhausted pool is no proof. Work asks its pool once for each statement, and the database is up, so the error is as
 * likely to follow a write as not.
 */
import { MAX_GRPC_CODE, verdictOfGrpcCode } from "../../lib/status.js"
import { at, type Link } from "./chain.js"
import { fetchMessages, isAmong, lostCodes, timeoutTags, unsentCodes } from "./network.js"

export type Kind =
  /** The request was not sent, or was turned away before anything was done. Another attempt may succeed. */
  | "unsent"
  /** A database turned the connection away in its reply. */
  | "declined"
  /** A database turned one command away, and may have carried out those before it. */
  | "refusedCommand"
  /** The database rolled the work back in favour of another transaction. */
  | "conflict"
  /** Another attempt may succeed, and this one may have taken effect. */
  | "transient"
  /** The same, on a connection that had been open. It may have died long before, idle in a pool. */
  | "lost"
  /** A healthy model gave an answer that cannot be used. Another attempt may give one that can. */
  | "unusable"
  /** A healthy dependency said no. */
  | "answer"
  /** The host's name does not exist, so nothing was sent. */
  | "unknownHost"
  /** A paid quota is used up, which no wait mends. */
  | "spent"
  /** Another attempt would fail too. */
  | "failure"
  /** The caller stopped the work, unless the error's cause says more. */
  | "aborted"
  /** The library calls it retryable, and the error's cause may say more. */
  | "retryable"

/** Reads one value from an error, and lists the values of each kind. A `RegExp` is tested against a string. */
type Row = { readonly read: (link: Link) => unknown } & { readonly [K in Kind]?: ReadonlyArray<unknown> }

/** The code of an error that stands for a 429. Its `retryAfter` is in seconds. */
export const SLACK_RATE_LIMIT = "slack_webapi_rate_limited_error"

/** The names of AWS's errors that stand for a 429. */
export const AWS_THROTTLING: RegExp =
  /Throttl|^SlowDown$|^((Bandwidth|Request)?Limit|ProvisionedThroughput)Exceeded(Exception)?$/

const has = (link: Link, field: string): boolean => at(link, field) !== undefined

/** Many SDKs leave `name` as "Error". A tagged error is the program's own, whatever it is called. */
const classOf = (link: Link): unknown => {
  if (has(link, "_tag")) return undefined
  const name = at(link, "name")
  return name === "Error" ? at(link, "constructor", "name") : name
}

/** Reads a field only from the errors of classes whose names match. */
const fieldOf =
  (classes: RegExp, ...path: ReadonlyArray<string>) =>
  (link: Link): unknown => {
    const name = classOf(link)
    return typeof name === "string" && classes.test(name) ? at(link, ...path) : undefined
  }

/** Five digits could be anybody's code, so they count only beside a field that a database driver sets. */
const sqlStateOf = (link: Link): unknown => {
  const code = at(link, "code")
  if (has(link, "severity") || (typeof code === "string" && /^\d\dP\d\d$/.test(code))) return code
  // mysql2, Prisma's driver adapters, and Prisma's raw queries.
  return at(link, "sqlState") ?? at(link, "originalCode") ?? (code === "P2010" ? at(link, "meta", "code") : undefined)
}

/** The `error` in the JSON body of an API's response. */
const apiErrorOf = (link: Link): unknown =>
  at(link, "error", "error") ??
  at(link, "error") ??
  at(link, "data", "error") ??
  at(link, "response", "data", "error") ??
  at(link, "response", "body", "error")

/** The status code in an error of grpc-js, Google's clients, Connect or our own `GrpcError`. */
const grpcCodeOf = (link: Link): unknown => {
  const isGrpc =
    (typeof at(link, "details") === "string" && (has(link, "metadata") || at(link, "_tag") === "GrpcError")) ||
    classOf(link) === "GoogleError" ||
    classOf(link) === "ConnectError"
  return isGrpc ? at(link, "code") : undefined
}

const GRPC_CANCELLED = 1
const GRPC_UNAVAILABLE = 14

const grpcOutcomeOf = (link: Link): unknown => {
  const code = grpcCodeOf(link)
  if (typeof code !== "number" || code > MAX_GRPC_CODE) return undefined
  const message = String(at(link, "message"))
  if (code === GRPC_CANCELLED && /Cancelled on client|operation was aborted/.test(message)) return "cancelled"
  // A status from the server has no cause.
  return code === GRPC_UNAVAILABLE && has(link, "cause") ? "local" : verdictOfGrpcCode(code, message)
}

const mongoLabelsOf = (link: Link): unknown => {
  const labels = fieldOf(/^(Mongo|PoolCleared)/, "errorLabels")(link)
  return Array.isArray(labels) ? labels.join() : undefined
}

const redisRefusals = [
  /^(LOADING|TRYAGAIN|CLUSTERDOWN|MASTERDOWN|READONLY) /,
  /^BUSY \w+ is busy/,
  "ERR max number of clients reached"
]

/** These rows say more than the HTTP status that their errors may also have, so they are read before it. */
export const rowsBeforeStatus: ReadonlyArray<Row> = [
  // OpenAI and the APIs that follow it
  { read: (link) => at(link, "code"), spent: ["insufficient_quota", "billing_hard_limit_reached"] },
  { read: (link) => at(apiErrorOf(link), "code"), spent: ["insufficient_quota", "billing_hard_limit_reached"] },
  { read: (link) => at(link, "type"), spent: ["insufficient_quota"] },
  // AWS, which throttles with a 400
  {
    read: (link) => (has(link, "$metadata") ? at(link, "name") : undefined),
    conflict: ["TransactionConflictException"],
    transient: [
      AWS_THROTTLING,
      /^RequestTimeout(Exception)?$/,
      "PriorRequestNotComplete",
      "TransactionInProgressException"
    ]
  },
  // Effect 4's SqlError and AiError, and their reasons. Others are left to `isRetryable` and to the driver's error.
  {
    read: (link) => (has(link, "isRetryable") ? (at(link, "reason", "_tag") ?? at(link, "_tag")) : undefined),
    conflict: ["SerializationError", "DeadlockError"],
    unusable: [/^(InvalidOutput|StructuredOutput|ToolNotFound|ToolParameterValidation)Error$/],
    answer: ["UniqueViolation", "ConstraintError", "ContentPolicyError", "InvalidRequestError"],
    spent: ["QuotaExhaustedError"]
  },
  // Messages of errors that have no code
  {
    read: (link) => (has(link, "code") ? undefined : at(link, "message")),
    unsent: [
      /^Stream isn't writeable and enableOfflineQueue/, // ioredis
      /client error \(Connect\).*(Connection (refused|timed out)|unreachable|No route to host)/ // Deno
    ],
    lost: [
      /^(Connection terminated unexpectedly|Client has encountered a connection error and is not queryable)$/, // pg
      "Can't add new command when connection is in closed state" // mysql2
    ],
    transient: [
      /^Knex: Timeout acquiring a connection/,
      // pg
      "timeout exceeded when trying to connect",
      /^(Connection terminated( due to connection timeout)?|timeout expired|Query read timeout)$/,
      // ioredis
      /^(Connection is closed\.|Command timed out|Command aborted due to connection close)$/,
      /^(None of startup nodes is available|Cluster isn't ready|Failed to refresh slots cache)/,
      ...fetchMessages
    ]
  },
  {
    read: classOf,
    unsent: [
      "ClientOfflineError", // node-redis
      "NoLivingConnectionsError" // Elasticsearch
    ],
    conflict: ["WatchError"], // node-redis
    transient: [
      /^(Knex|APIConnection|Connection|Socket|MongoOperation|MongoWaitQueue|SequelizeConnectionAcquire)?TimeoutError$/,
      /^(TimeoutReadError|SocketClosedUnexpectedlyError|RootNodesUnavailableError|ReconnectStrategyError)$/, // node-redis
      /Timeout(Read)?DuringMaintenanceError$/,
      "MaxRetriesPerRequestError", // ioredis
      "MongoServerSelectionError",
      "StripeRateLimitError"
    ],
    answer: [
      /^Sequelize(Validation|EmptyResult|OptimisticLock|\w+Constraint)Error$/,
      "EntityNotFoundError", // TypeORM
      "NoResultError", // Kysely
      "TransactionRollbackError" // Drizzle
    ],
    aborted: ["AbortError", "AbortReadError", "APIUserAbortError", "CanceledError", "RequestAbortedError"]
  }
]

export const rowsAfterStatus: ReadonlyArray<Row> = [
  { read: (link) => at(link, "_tag"), transient: timeoutTags },
  // Effect's HttpClient, told to reject a 2xx
  {
    read: (link) => (has(link, "response") ? (at(link, "reason", "_tag") ?? at(link, "reason")) : undefined),
    answer: ["StatusCode", "StatusCodeError"]
  },
  // The SQLSTATE of PostgreSQL and MySQL. A shutdown (57P01) or a lost connection (08006) may follow a COMMIT.
  {
    read: sqlStateOf,
    unsent: ["08001"],
    declined: ["08004", "53300", "57P03"],
    conflict: ["40001", "40P01", "55P03"],
    lost: ["08003", "08006", "57P01", "57P05"],
    transient: ["08000", "08007", "25P03", "40003", "53200", "57014", "57P02"],
    answer: [/^2[23]...$/, "45000", "P0001", "P0002"]
  },
  {
    read: (link) => (at(link, "syscall") === "connect" ? (at(link, "originalCode") ?? at(link, "code")) : undefined),
    unsent: [/^E(ADDRNOTAVAIL|CONNREFUSED|CONNRESET|TIMEDOUT|(HOST|NET)(DOWN|UNREACH))$/]
  },
  // Sockets and HTTP clients
  {
    read: (link) => at(link, "code"),
    unsent: unsentCodes,
    unknownHost: ["ENOTFOUND"],
    lost: ["ECONNRESET", "EPIPE", "UND_ERR_SOCKET"],
    transient: [
      ...lostCodes,
      "TimeoutError" // gaxios
    ],
    failure: [/CERT|^UNABLE_TO_VERIFY_LEAF_SIGNATURE$/],
    aborted: ["ABORT_ERR", "UND_ERR_ABORTED"],
    retryable: ["ERR_NETWORK"] // axios
  },
  {
    read: (link) => (at(link, "code") === "ERR_HTTP2_STREAM_ERROR" ? at(link, "message") : undefined),
    unsent: [/REFUSED_STREAM$/],
    transient: [/(INTERNAL_ERROR|ENHANCE_YOUR_CALM)$/]
  },
  // A body that was cut off, in axios and in Azure's clients
  {
    read: fieldOf(/^(Axios|Rest)Error$/, "message"),
    transient: ["stream has been aborted", "Error reading response as text: aborted"]
  },
  { read: fieldOf(/^FetchError$/, "type"), transient: ["request-timeout", "body-timeout"] }, // node-fetch 2
  // mysql2, postgres.js and SQLite. A lock that MySQL cannot get undoes one statement, not its transaction.
  {
    read: (link) => at(link, "code"),
    unsent: ["POOL_NONEONLINE"],
    declined: [/^ER_(CON_COUNT_ERROR|TOO_MANY_USER_CONNECTIONS)$/],
    conflict: ["ER_LOCK_DEADLOCK", /^SQLITE_(BUSY|LOCKED)/],
    lost: ["PROTOCOL_CONNECTION_LOST", "ER_CLIENT_INTERACTION_TIMEOUT"],
    transient: [
      /^(POOL_(CONNLIMIT|ENQUEUELIMIT)|PROTOCOL_SEQUENCE_TIMEOUT)$/,
      /^ER_(LOCK_(WAIT_TIMEOUT|NOWAIT)|QUERY_(TIMEOUT|INTERRUPTED)|SERVER_SHUTDOWN)$/
    ],
    answer: [/^ER_(DUP_ENTRY|CHECK_CONSTRAINT_VIOLATED|NO_REFERENCED_ROW|ROW_IS_REFERENCED)/, /^SQLITE_CONSTRAINT/]
  },
  {
    read: (link) => (has(link, "errno") ? at(link, "code") : undefined),
    unsent: ["CONNECT_TIMEOUT"],
    lost: ["CONNECTION_CLOSED"]
  },
  // node:sqlite
  {
    read: (link) => (at(link, "code") === "ERR_SQLITE_ERROR" ? at(link, "errstr") : undefined),
    conflict: [/^database (table )?is locked$/],
    answer: ["constraint failed"]
  },
  // SQL Server
  {
    read: fieldOf(/^RequestError$/, "number"),
    conflict: [1205, 3960],
    transient: [1222, 10928, 10929, 40197, 40501, 40613],
    answer: [515, 547, 2601, 2627]
  },
  {
    read: fieldOf(/^(Request|Connection)Error$/, "code"),
    lost: ["ECONNCLOSED"],
    transient: ["ETIMEOUT"],
    aborted: ["ECANCEL"],
    retryable: ["ESOCKET"]
  },
  {
    read: (link) => (has(link, "clientVersion") ? (at(link, "errorCode") ?? at(link, "code")) : undefined), // Prisma
    unsent: ["P1001"],
    declined: ["P2037"],
    conflict: ["P2034"],
    lost: ["P1017"],
    transient: ["P1002", "P1008", "P2024"],
    answer: [/^P20(0[0-4]|11|1[45]|18|20|25)$/]
  },
  // MongoDB
  { read: mongoLabelsOf, transient: [/UnknownTransactionCommitResult/] },
  {
    read: (link) => (mongoLabelsOf(link) === "TransientTransactionError" ? at(link, "code") : undefined),
    conflict: [112]
  },
  { read: mongoLabelsOf, refusedCommand: [/TransientTransactionError/], transient: [/Retryable(Write)?Error/] },
  { read: classOf, transient: [/^Mongo(Network|NetworkTimeout|PoolCleared)Error$/, "PoolClearedOnNetworkError"] },
  {
    read: fieldOf(/^Mongo/, "code"),
    transient: [6, 7, 50, 64, 89, 91, 112, 134, 189, 262, 9001, 10107, 11600, 11602, 13435, 13436],
    answer: [121, 11000]
  },
  // Redis's replies. After a lost reply, ioredis sends the command again by itself, so its errors prove nothing.
  { read: fieldOf(/^ReplyError$/, "message"), transient: redisRefusals },
  {
    read: fieldOf(/^(ReplyError|ErrorReply|SimpleError)$/, "message"),
    refusedCommand: redisRefusals,
    answer: [/^(WRONGTYPE|BUSYGROUP|BUSYKEY|NOGROUP|NOSCRIPT) /, /^ERR (no such key|value is not)/]
  },
  {
    read: grpcOutcomeOf,
    transient: ["transient"],
    answer: ["success"],
    failure: ["failure"],
    aborted: ["cancelled"],
    retryable: ["local"]
  },
  // Slack
  { read: (link) => at(link, "code"), unsent: [SLACK_RATE_LIMIT] },
  {
    read: (link) => (at(link, "code") === "slack_webapi_platform_error" ? at(link, "data", "error") : undefined),
    transient: ["fatal_error", "internal_error", "ratelimited", "request_timeout", "service_unavailable"],
    answer: [/./]
  },
  // An error event in a stream of OpenAI's or Anthropic's, after the 200
  {
    read: (link) => (has(link, "headers") ? at(apiErrorOf(link), "type") : undefined),
    transient: ["api_error", "overloaded_error", "rate_limit_error", "server_error"]
  },
  { read: classOf, retryable: ["APIConnectionError", "StripeConnectionError"] },
  { read: (link) => (has(link, "meta") ? classOf(link) : undefined), retryable: ["ConnectionError"] }, // Elasticsearch
  // Effect 4, Vercel's AI SDK, kafkajs, Cloudflare and AWS
  { read: (link) => at(link, "isRetryable") ?? at(link, "retriable") ?? at(link, "retryable"), retryable: [true] },
  { read: (link) => has(link, "$retryable"), retryable: [true] }
]

export const kindIn = (rows: ReadonlyArray<Row>, link: Link): Kind | undefined => {
  for (const { read, ...kinds } of rows) {
    const value = read(link)
    if (value === undefined) continue
    const found = Object.entries(kinds).find(([, patterns]) => isAmong(value, patterns))
    if (found !== undefined) return found[0] as Kind
  }
  return undefined
}
