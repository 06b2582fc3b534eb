// Wrote format-2-in-flight.db.gz, given a build of release 0.1.0:
// node packages/runtime/test/stores/write-in-flight.ts <checkout>/dist/runtime.js
import { mkdtempDisposableSync, readFileSync, writeFileSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { mock } from "node:test"
import { setTimeout as sleep } from "node:timers/promises"
import { gzipSync } from "node:zlib"
import type * as Evabus from "../../src/index.ts"
import { inFlight } from "./in-flight.ts"
import { WRITTEN } from "./project.ts"

const released: typeof Evabus = await import(process.argv[2]!)
mock.timers.enable({ apis: ["Date"], now: WRITTEN })
using data = mkdtempDisposableSync(join(tmpdir(), "evabus-"))
const eva = await released.createRuntime({ ...inFlight(released, false, []), data: data.path, limits: { drain: 0 } })

await eva.admin.pause("slow")
await eva.publish(
  ["/order", "/refund", "/flaky", "/pack", "/ticket"].map((topic) => ({ topic, key: "ada", id: topic.slice(1) })),
)
await sleep(2000)
await eva.close()
writeFileSync(join(import.meta.dirname, "format-2-in-flight.db.gz"), gzipSync(readFileSync(join(data.path, "eva.db"))))
