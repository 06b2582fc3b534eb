import { createRuntime, type Runtime } from "@evabus/runtime"
import { expect, test } from "vitest"
import { startPostgres } from "../../adapter-postgres/test/Server.ts"
import { folder } from "../../runtime/test/helpers.ts"
import {
  explainsEachSubscriber,
  findsSessions,
  findsWhatAPlainFilterFinds,
  listsRunsOfABusyKey,
  program,
  showsOneKey,
} from "../../runtime/test/inspect/scenes.ts"
import { keys, PATIENTLY } from "./Nodes.ts"

const explainsOnBothNodes = async (asked: Runtime, other: Runtime): Promise<void> => {
  for (const { partitions } of (await asked.status()).nodes!)
    await explainsEachSubscriber(asked, other, keys[partitions[0]!]!)
}

test.each([
  ["explains the work of both", explainsOnBothNodes],
  ["shows all about a key", showsOneKey],
  ["lists the ended runs of a busy key", listsRunsOfABusyKey],
  ["finds the events that the other stored", findsWhatAPlainFilterFinds],
  ["finds the sessions of both", findsSessions],
])("one of two nodes %s", async (_, scene) => {
  await using postgres = await startPostgres()
  const shared = { ...program, database: await postgres.database(), data: folder() }
  await using a = await createRuntime({ ...shared, cluster: "a:7101" })
  await using b = await createRuntime({ ...shared, cluster: "b:7101" })
  await expect
    .poll(async () => (await a.status()).nodes?.map((node) => node.partitions.length), PATIENTLY)
    .toEqual([8, 8])
  await scene(a, b)
})
