// A contender is a shape on a store, and a step is an interface.
import assert from "node:assert/strict"
import type { Step } from "../harness/Job.ts"
import { postgresServer } from "../postgres/Database.ts"
import { interfaces, measure, record } from "../wide/Costs.ts"
import { features } from "./Shapes.ts"

const through =
  (name: keyof typeof interfaces): Step =>
  async (job) => {
    const feature = job.contender.replace(/-postgres$/u, "")
    const shape = features[feature]
    assert.ok(shape, `There is no shape "${feature}".`)
    await using server = feature === job.contender ? undefined : await postgresServer()
    for (const [part, costs] of await measure(job, shape, interfaces[name], server && (() => server.database())))
      record(job, `${server ? "PostgreSQL" : "SQLite"}, ${shape.title}: ${part}`, costs, `${name}.`)
  }

export const library: Step = through("library")
export const http: Step = through("http")
export const client: Step = through("client")
export const cli: Step = through("cli")
