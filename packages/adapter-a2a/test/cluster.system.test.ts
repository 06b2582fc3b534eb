import { createRuntime, defineA2aAgent, defineAgent } from "@evabus/runtime"
import { expect, test } from "vitest"
import { PATIENTLY } from "../../adapter-cluster/test/Nodes.ts"
import { startPostgres } from "../../adapter-postgres/test/Server.ts"
import { folder, token } from "../../daemon/test/harness.ts"
import { byId, call, clientOf, gist, puppet, send } from "./kit.ts"
import { startRemote } from "./remote.ts"

test("a task that one node took is followed and answered on another, through a remote subagent, after the first has gone", async () => {
  await using postgres = await startPostgres()
  const remote = await startRemote(({ text, status }) =>
    text === "Paint" ? status("INPUT_REQUIRED", "Colour?") : status("COMPLETED", `Painted ${text}`),
  )
  const subagents = { painter: defineA2aAgent({ description: "Paints.", url: remote.url }) }
  const agents = { support: defineAgent({ description: "Helps.", a2a: true, model: puppet(), subagents }) }
  const shared = { agents, token, database: await postgres.database(), data: folder() }
  await using a = await createRuntime({ ...shared, cluster: "a:7101" })
  await using b = await createRuntime({ ...shared, cluster: "b:7101" })
  await expect
    .poll(async () => (await a.status()).nodes?.map((node) => node.partitions.length), PATIENTLY)
    .toEqual([8, 8])
  const [first, second] = [
    await clientOf((await a.listen({ port: 0 })).url),
    await clientOf((await b.listen({ port: 0 })).url),
  ]

  const request = [call("painter", { message: "Paint" }), { messageId: "once" }] as const
  const [task, repeat] = await Promise.all([send(first, ...request), send(second, ...request)])
  expect([gist(task), repeat.id]).toEqual(["INPUT_REQUIRED Colour?", task.id])
  const fresh = await send(first, "hi", {}, { returnImmediately: true })
  expect((await second.getTask(byId(fresh))).id).toBe(fresh.id)
  await a.close()

  const stream = second.resubscribeTask(byId(task))
  await stream.next()
  expect(gist(await send(second, "red", { taskId: task.id }))).toBe("COMPLETED Painted red")
  expect((await Array.fromAsync(stream)).at(-1)?.payload).toMatchObject({ $case: "statusUpdate" })
  expect(remote.received).toHaveLength(2)
})
