import { setImmediate as turn } from "node:timers/promises"
import { expect, test } from "vitest"
import { type ActorContext, defineActor } from "../../src/index.ts"
import { dead, payloads, query, range, startAt, until } from "../helpers.ts"
import { project, WRITTEN } from "./project.ts"
import { unpack } from "./unpack.ts"

type Step = (name: string) => Promise<unknown>

/** Retries a dead letter of format 2 whose steps "a" and "b" each ran twice, and gave their own names. */
const replay = async (program: (step: Step) => Promise<unknown>) => {
  const data = unpack(2)
  for (const name of ["a", "a#2", "b", "b#2"])
    query(data, `INSERT INTO steps SELECT actor, seq, '${name}', '"${name}"' FROM steps WHERE name = 'charge'`)
  const billing = defineActor({
    on: "/orders",
    handle: async (_, ctx: ActorContext<unknown>) =>
      ctx.emit("/replayed", await program((name) => ctx.step(name, () => "again"))),
  })
  const { actors, agents } = project(true)
  const { eva } = await startAt(WRITTEN, { agents, actors: { ...actors, billing }, data })
  const { id } = (await dead(eva))[0]!
  await eva.retryDeadLetter(id)
  const outcome = async () =>
    (await payloads(eva, "/replayed"))[0] ?? (await dead(eva, 0)).find((each) => each.id === id)?.error.message
  await until(outcome)
  return outcome()
}

test("a loop within a branch gets the results that format 2 stored", async () => {
  const loop = async (step: Step, name: string) => {
    const results: Array<unknown> = []
    for (const _ of range(3)) results.push(await (await turn(), step(name)))
    return results
  }
  expect(await replay((step) => Promise.all([loop(step, "a"), loop(step, "b")]))).toEqual([
    ["a", "a#2", "again"],
    ["b", "b#2", "again"],
  ])
})

test("branches go on from the steps of format 2 in the order of their calls", async () => {
  expect(await replay((step) => Promise.all(range(2).map(async () => [await step("a"), await step("b")])))).toEqual([
    ["a", "b"],
    ["a#2", "b#2"],
  ])
})

test("branches that race for a name that format 2 stored are refused", async () => {
  const branch = async (step: Step, turns: number) => {
    for (const _ of range(turns)) await turn()
    return step("a")
  }
  expect(await replay((step) => Promise.all([branch(step, 3), branch(step, 1)]))).toContain("Name each for its item")
})
