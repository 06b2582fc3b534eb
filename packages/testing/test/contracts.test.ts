import { mkdtempSync, rmSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { layerSqlite } from "@evabus/adapter-sqlite"
import { modelContract, storeContract } from "@evabus/testing"
import { describe, onTestFinished, test } from "vitest"
import { CLOUDS, setUpCloud } from "../../adapter-models/test/clouds.ts"
import { setUp } from "../../adapter-models/test/harness.ts"
import { APIS } from "../../adapter-models/test/servers/index.ts"

describe("SQLite", () => {
  for (const { name, run } of storeContract) {
    test(name, () => {
      const folder = mkdtempSync(join(tmpdir(), "eva-contract-"))
      onTestFinished(() => rmSync(folder, { recursive: true }))
      return run(layerSqlite(folder))
    })
  }
})

describe.each(APIS)("%s", (api) => {
  for (const { name, run } of modelContract) {
    test(name, async () => {
      const { model, server } = await setUp(api)
      await run({ model, enqueue: (reply) => server.enqueue(reply), apiKey: server.provider.apiKey })
    })
  }
})

describe.each(CLOUDS)("%s, through the AI SDK", (cloud) => {
  for (const { name, run } of modelContract) {
    test(name, async () => {
      const { model, server } = await setUpCloud(cloud)
      await run({ model, enqueue: (reply) => server.enqueue(reply), apiKey: server.provider.apiKey })
    })
  }
})
