/**
 * Starts the gateway and two providers on loopback, shows what tenants get, and stops.
 *
 *   npx tsx examples/llm-gateway/main.ts
 */
import { ask, type Completion } from "./ask.js"
import { makeGateway } from "./gateway.js"
import { listen, startProvider } from "./provider.js"

const outcomeOf = ({ isWhole, status, words }: Completion): string =>
  status === 200 ? `${isWhole ? "whole" : "cut"} from ${words[0]?.split("-")[0]}` : `${status}`

const show = (title: string, completions: ReadonlyArray<Completion>) => {
  const outcomes = completions.map(outcomeOf)
  const counts = [...new Set(outcomes)].map((each) => `${outcomes.filter((other) => other === each).length} x ${each}`)
  console.log(`${title}: ${counts.join(", ")}`)
}

const [first, second] = await Promise.all([startProvider("first"), startProvider("second")])
const { admission, app } = makeGateway([first.url, second.url])
const gateway = await listen(app)

/** Each of `users` makes `count` requests, one after another. */
const askMany = async (tenant: string, users: number, count: number) => {
  const completions: Array<Completion> = []
  const user = async () => {
    for (let made = 0; made < count; made++) completions.push(await ask(gateway.url, tenant, 40))
  }
  await Promise.all(Array.from({ length: users }, user))
  return completions
}

show("A free plan runs out of tokens", await askMany("hobby", 1, 8))

const [loud, quiet] = await Promise.all([askMany("bolt", 60, 1), askMany("acme", 1, 3)])
show("One tenant floods", loud)
show("Another, meanwhile", quiet)

setTimeout(first.kill, 200)
show("The first provider dies", await askMany("acme", 4, 3))

await admission.drain({ delay: 0 })
for (const server of [gateway, second]) server.kill()
