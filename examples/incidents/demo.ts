// Two incidents under a virtual clock, so that ten minutes take no time: one service recovers, and one does not.
import { createTestRuntime } from "evabus/testing"
import { SECRET, signed } from "./lib/monitor.ts"
import services from "./services.ts"

process.env["ALERT_SECRET"] = SECRET
await using eva = await createTestRuntime({ dir: import.meta.dirname, services, patience: "2 minutes" })

const report = async (kind: string, payload: object): Promise<void> => {
  const response = await eva.fetch(signed(`http://localhost/alerts/${kind}`, payload))
  if (!response.ok) throw new Error(await response.text())
  await eva.settle()
}

for (const service of ["checkout", "search"]) {
  console.log(`\n# An alert fires for ${service}`)
  await report("fired", { service, summary: "12% of requests fail" })
  const run = (await eva.runs.list({ key: service })).items[0]!.id

  console.log("# A person approves")
  await eva.publish({ topic: "/incidents/decided", key: service, payload: { run, approved: true } })
  await eva.settle()

  console.log(service === "checkout" ? "# It reports healthy" : "# Ten minutes pass")
  await (service === "checkout" ? report("healthy", { service, version: "v41" }) : eva.advance("10 minutes"))
  const { status, journal } = await eva.runs.get(run)
  console.log(`${run} is ${status}:`)
  for (const entry of journal) console.log(`  ${entry.kind} ${entry.name}: ${entry.status}`)
}
