// A contender is a shape, and a step is an interface.
import assert from "node:assert/strict"
import { join } from "node:path"
import { keyOf, payloadOf } from "../bus/Workload.ts"
import type { Step } from "../harness/Job.ts"
import { costOf, interfaces, measure, project, record, sizesOf } from "./Costs.ts"
import { shapes } from "./Shapes.ts"

const TRANSFERRED_EVENTS = 100_000

const through =
  (name: keyof typeof interfaces): Step =>
  async (job) => {
    const shape = shapes[job.contender]
    assert.ok(shape, `There is no shape "${job.contender}".`)
    for (const [, costs] of await measure(job, shape, interfaces[name])) record(job, `${shape.title}: ${name}`, costs)
  }

export const library: Step = through("library")
export const http: Step = through("http")
export const client: Step = through("client")
export const cli: Step = through("cli")

/** Exports one daemon's log, and imports it into another. */
export const transfer: Step = async (job) => {
  const costsAt = async (events: number) => {
    const file = join(job.dir, `${events}.jsonl`)
    await using source = await interfaces.cli(job, project(job, `source-${events}`))
    await using target = await interfaces.cli(job, project(job, `target-${events}`))
    await source.driver.publish(events, (n) => ({ topic: "/moved", key: keyOf(n), payload: payloadOf(n) }))
    const exported = await costOf(source, () => source.driver.run(["export", file]))
    const imported = await costOf(target, () => target.driver.run(["import", file]))
    assert.equal((await target.eva.status()).head, events)
    return { exported, imported }
  }
  const sizes = sizesOf(job, TRANSFERRED_EVENTS)
  const [small, large] = [await costsAt(sizes.small), await costsAt(sizes.large)]
  record(job, "100,000 events of 200 bytes: eva export", { small: small.exported, large: large.exported })
  record(job, "100,000 events of 200 bytes: eva import", { small: small.imported, large: large.imported })
}
