import * as Grpc from "@grpc/grpc-js"
import { Effect } from "effect"
import { Breaker, Policy, RateLimit, Retry, Timeout } from "effect-resilience"
import { GrpcClientPolicy, GrpcError, GrpcServerPolicy } from "effect-resilience/grpc"

// What a code generator makes of a `.proto` file.
interface Account {
  readonly id: string
}
interface Balance {
  readonly cents: number
}
declare class BankClient extends Grpc.Client {
  getBalance(request: Account, callback: Grpc.requestCallback<Balance>): Grpc.ClientUnaryCall
}
declare const BankService: Grpc.ServiceDefinition
declare const balances: ReadonlyMap<string, Balance>

// #region client
class Bank extends Policy.Service<Bank>()("Bank", [
  Timeout.make("3 seconds"),
  Retry.make({ times: 2 }),
  Breaker.make({ consecutiveFailures: 5, openFor: "30 seconds" })
]) {}

export const readBalance = (client: BankClient) =>
  Effect.gen(function* () {
    const bank = GrpcClientPolicy.wrap(client, yield* Bank, { repeatable: (method) => method.includes("/Get") })
    return yield* bank.getBalance({ id: "1" })
  })
// Effect<Balance, GrpcError | TimedOut | BreakerOpen, Bank>
// #endregion

class Admission extends Policy.Service<Admission>()("Admission", [
  Timeout.make("5 seconds"),
  RateLimit.make({ algorithm: "token-bucket", limit: 100, per: "1 second" })
]) {}

// #region server
const getBalance = ({ request }: Grpc.ServerUnaryCall<Account, Balance>) => {
  const balance = balances.get(request.id)
  return balance === undefined
    ? Effect.fail(new GrpcError.GrpcError({ code: Grpc.status.NOT_FOUND, details: "no such account" }))
    : Effect.succeed(balance)
}

export const addBank = (server: Grpc.Server) =>
  Effect.gen(function* () {
    const guarded = GrpcServerPolicy.middleware(yield* Admission, {
      key: ({ metadata }) => metadata.get("x-tenant")[0]?.toString()
    })
    server.addService(BankService, { getBalance: yield* guarded(getBalance) })
  })
// #endregion
