import { EvaError } from "@evabus/core"
import { type Log, migrate } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import { randomUUID } from "node:crypto"
import { link, mkdir, readFile, rm, writeFile } from "node:fs/promises"
import { join } from "node:path"

const migrations = { 1: ["CREATE TABLE workspace_folder (one INTEGER PRIMARY KEY, mark TEXT NOT NULL)"] }

/** The random text that tells this folder from every other. Of several nodes that write one at once, the first counts. */
const markOf = async (folder: string): Promise<string> => {
  const [file, mark] = [join(folder, "mark"), randomUUID()]
  await mkdir(folder, { recursive: true, mode: 0o700 })
  await writeFile(`${file}.${mark}`, mark, { flush: true })
  await link(`${file}.${mark}`, file).catch(() => {})
  await rm(`${file}.${mark}`)
  return (await readFile(file, "utf8")).trim()
}

/** Fails on a node that does not see the cluster's workspaces, where a session that moved would find its files gone. */
export const expectSharedFolder = Effect.fnUntraced(function* (
  log: Log,
  data: string,
): Effect.fn.Return<void, EvaError> {
  if (!log.peers.self) return
  const folder = join(data, "workspaces")
  const own = yield* Effect.tryPromise({ try: () => markOf(folder), catch: EvaError.from })
  yield* migrate(log.database, "sandbox", migrations)
  const settle = "INSERT INTO workspace_folder VALUES (1, ?) ON CONFLICT (one) DO UPDATE SET one = 1 RETURNING mark"
  const [stored] = (yield* log.database.rows<[string]>(settle, [own]))[0]!
  if (stored === own) return
  const message = `Sandboxes in a cluster need one shared .eva/workspaces, and this node has its own. Mount the one whose file "mark" reads ${stored}.`
  yield* new EvaError({ kind: "unsupported", message })
})
