import { defineOpenApiConnection } from "@evabus/runtime"
import { expect, test } from "vitest"
import { json, serve, startAgent } from "./harness.ts"

test("a getToken that never answers does not keep the runtime from closing", async () => {
  const { url } = await serve((_, __, response) => json(response, {}, 401))
  const asked = Promise.withResolvers<void>()
  const getToken = (): Promise<string> => (asked.resolve(), new Promise(() => {}))
  const crm = defineOpenApiConnection({ description: "People", spec: `${url}/spec.json`, baseUrl: url, getToken })
  const { eva, session } = await startAgent({ connections: { crm } })
  const turn = session.send("[]")
  await asked.promise
  await session.cancel()
  expect((await turn).stopReason).toBe("cancelled")
  await eva.close()
})
