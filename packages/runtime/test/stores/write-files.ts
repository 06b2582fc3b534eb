// Wrote format-2-files.db.gz, given a build of release 0.1.0:
// node packages/runtime/test/stores/write-files.ts <checkout>/dist/runtime.js
import { mkdtempDisposableSync, readFileSync, writeFileSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { gzipSync } from "node:zlib"
import type * as Evabus from "../../src/index.ts"
import { photo } from "../files.ts"

const released: typeof Evabus = await import(process.argv[2]!)
using data = mkdtempDisposableSync(join(tmpdir(), "evabus-"))
const agents = { a: released.defineAgent({ model: "scripted/echo" }) }
const eva = await released.createRuntime({ agents, data: data.path })

const session = await eva.sessions.create()
await session.send([{ type: "text", text: "Look" }, photo("a"), photo("b", 100_000)], { id: "first" })
await session.fork()
await eva.close()
writeFileSync(join(import.meta.dirname, "format-2-files.db.gz"), gzipSync(readFileSync(join(data.path, "eva.db"))))
