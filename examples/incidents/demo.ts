// Two customers' incidents under a virtual clock, so that ten minutes take no time: one service recovers, and one does not.
import { createTestRuntime } from "evabus/testing"
import { SECRETS, signed } from "./lib/monitor.ts"
import services from "./services.ts"

Object.assign(process.env, SECRETS)
await using eva = await createTestRuntime({ dir: import.meta.dirname, services, patience: "2 minutes" })

const service = "checkout"
const report = async (tenant: string, kind: string, fields: object): Promise<void> => {
  const response = await eva.fetch(signed(tenant, `http://localhost/alerts/${kind}`, { service, ...fields }))
  if (!response.ok) throw new Error(await response.text())
  await eva.settle()
}

for (const tenant of ["acme", "globex"]) {
  console.log(`\n# Three alerts fire for ${tenant}'s ${service}`)
  for (const percent of [4, 9, 12]) await report(tenant, "fired", { summary: `${percent}% of requests fail` })
  await eva.advance("10 seconds")
  const run = (await eva.runs.list({ tenant, key: service })).items[0]!.id

  console.log("# A person approves")
  await eva.publish({ topic: "/incidents/decided", tenant, key: service, payload: { run, approved: true } })
  await eva.settle()

  console.log(tenant === "acme" ? "# It reports healthy" : "# Ten minutes pass")
  await (tenant === "acme" ? report(tenant, "healthy", { version: "v41" }) : eva.advance("10 minutes"))
  const { status, journal } = await eva.runs.get(run)
  console.log(`${run} is ${status}:`)
  for (const entry of journal) console.log(`  ${entry.kind} ${entry.name}: ${entry.status}`)
}

console.log("\n# What the model cost")
for (const { tenant, usd } of (await eva.usage({ by: ["tenant"] })).rows) console.log(`${tenant}: $${usd}`)
