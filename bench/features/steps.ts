// A contender is a shape on a store. Its interfaces take turns in one step, so that they share one PostgreSQL server.
import assert from "node:assert/strict"
import type { Job, Step } from "../harness/Job.ts"
import { postgresServer } from "../postgres/Database.ts"
import { interfaces, measure, record } from "../wide/Costs.ts"
import { features } from "./Shapes.ts"

const throughEach = async (job: Job, store: string, newDatabase?: () => Promise<string>): Promise<void> => {
  const shape = features[job.contender.replace(/-postgres$/u, "")]
  assert.ok(shape, `There is no shape for "${job.contender}".`)
  for (const [name, open] of Object.entries(interfaces)) {
    if (shape.chats && name === "cli") continue
    for (const [part, costs] of await measure({ ...job, step: name }, shape, open, newDatabase))
      record(job, `${shape.title}: ${part}, ${store}`, costs, `${name}.`)
  }
}

export const sqlite: Step = (job) => throughEach(job, "SQLite")

export const postgres: Step = async (job) => {
  await using server = await postgresServer()
  await throughEach(job, "PostgreSQL", () => server.database())
}
