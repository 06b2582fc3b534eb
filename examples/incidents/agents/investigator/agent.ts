import { defineAgent } from "evabus"
import { Finding } from "../../lib/topics.ts"
import { script } from "./lib/script.ts"

export default defineAgent({
  model: process.env["INCIDENT_MODEL"] || script,
  access: "operator",
  concurrency: { perTenant: 4 },
  outputSchema: Finding,
  // It only reads. The workflow does the rollback, once a person agrees.
  policy: { default: "deny", tools: { deploys: "allow" } },
})
