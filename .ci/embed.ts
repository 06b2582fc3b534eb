// Copied beside the support desk's actors by install-check, and run against the installed package.
import assert from "node:assert/strict"
import { createRuntime } from "evabus"
import { createClient } from "evabus/client"
import manifest from "evabus/package.json" with { type: "json" }
import escalation from "./actors/escalation.ts"
import triage from "./actors/triage.ts"

// No optional peer is installed here. These subpaths exist for theirs, and every other must load without any.
const peers = new Map([
  ["./ai-sdk", /package 'ai'/u],
  ["./react", /package 'react'/u],
])

for (const subpath of Object.keys(manifest.exports).filter((name) => !name.endsWith(".json"))) {
  await import(`evabus${subpath.slice(1)}`).then(
    (module) => assert.notDeepEqual(Object.keys(module), [], `${subpath} exports nothing`),
    (error: Error) => assert.match(error.message, peers.get(subpath) ?? /^$/u),
  )
}

const eva = await createRuntime({ data: "embedded", actors: { triage, escalation } })
const remote = createClient(await eva.listen({ port: 0 }))
const payload = { ticket: "T-1", customer: "acme", email: "ops@acme.example", subject: "Checkout is down" }
await remote.publish({ topic: "/tickets/opened", payload })
let escalated: unknown
for await (const event of eva.events({
  pattern: "/tickets/escalated",
  after: 0,
  signal: AbortSignal.timeout(30_000),
})) {
  escalated = event.payload
  break
}
assert.deepEqual(escalated, { ticket: "T-1" })
assert.deepEqual(await remote.state("triage", "acme"), { tickets: 1, urgent: 1 })

// @ts-expect-error A topic starts with a slash. If the types were missing, this line would compile.
await assert.rejects(eva.publish({ topic: "tickets" }))

await remote.close()
await eva.close()
console.log("The library runs the support desk.")
