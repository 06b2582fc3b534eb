import { findDamage, layerSqlite, sealCopy, STORE_FILE, wasMoved } from "@evabus/adapter-sqlite"
import { asGiven, type BackupReport, conflict, EvaError, invalid, isEvaError, parseFields, quote } from "@evabus/core"
import { Database, type Log, STORE_FORMAT } from "@evabus/eventbus"
import { markHeld } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Option from "effect/Option"
import * as Schema from "effect/Schema"
import { existsSync } from "node:fs"
import * as Fs from "node:fs/promises"
import { dirname, isAbsolute, join, resolve, sep } from "node:path"
import { noteDraft } from "./Drafts.ts"
import { copyTree, type Inventory, sync, takeInventory } from "./Files.ts"

const MANIFEST_FILE = "backup.json"
/** The operator's token is not among them, so a restore never brings back one that was replaced. */
const BESIDE_THE_STORE = ["workspaces", "secret.key"]
const STORE_FILES = [`${STORE_FILE}-wal`, `${STORE_FILE}-shm`, STORE_FILE]

const Manifest = Schema.Struct({
  format: Schema.Natural,
  time: Schema.Natural,
  head: Schema.Natural,
  files: Schema.Array(Schema.Tuple([Schema.String, Schema.String])),
})

const report = (path: string, head: number, { digests, bytes }: Inventory): BackupReport => ({
  path,
  head,
  files: digests.size,
  bytes,
})

/** Makes the store in `folder` start held, and leaves it as one file. Gives its head. */
const holdCopy = async (folder: string, time: number): Promise<number> => {
  const before = await Fs.readdir(folder)
  await Effect.runPromise(
    Effect.provide(
      Database.use((copy) => markHeld(copy, time)),
      layerSqlite(folder),
    ),
  )
  const head = sealCopy(join(folder, STORE_FILE))
  // Opening a store leaves files of its own beside it.
  for (const name of await Fs.readdir(folder)) if (!before.includes(name)) await Fs.rm(join(folder, name))
  return head
}

/** Writes a backup beside `to`, and gives it that name only once all of it is on disk. */
export const backup = async (log: Log, data: string, to: string, time: number): Promise<BackupReport> => {
  const { copyTo } = log.database
  if (!copyTo) {
    const message = `Only a SQLite file is backed up this way. For PostgreSQL, run pg_dump --schema=eva --format=custom, and copy ${BESIDE_THE_STORE.join(" and ")} from ${data}.`
    throw new EvaError({ kind: "unsupported", message })
  }
  if (typeof to !== "string" || !isAbsolute(to)) throw invalid("to must be the absolute path of a new folder.")
  const path = resolve(to)
  if ((path + sep).startsWith(data + sep)) throw invalid(`A backup cannot go inside the data folder ${quote(data)}.`)
  if (existsSync(path)) throw conflict(`${path} exists. Name a new folder.`)

  let draft: string | undefined
  try {
    await Fs.mkdir(dirname(path), { recursive: true })
    draft = await Fs.mkdtemp(`${path}.partial-`)
    await using _ = await noteDraft(data, draft)
    const store = join(draft, STORE_FILE)
    await Fs.writeFile(join(draft, ".gitignore"), "*\n")
    await Fs.writeFile(store, "", { mode: 0o600 })
    await Effect.runPromise(copyTo(store))
    // The backup itself is held, in case someone copies it into place by hand.
    const head = await holdCopy(draft, time)
    // These are copied after the store, so that no stored result refers to a file that the backup lacks.
    for (const name of BESIDE_THE_STORE) await copyTree(join(data, name), join(draft, name))
    const inventory = await takeInventory(draft, [STORE_FILE, ...BESIDE_THE_STORE], { sync: true })
    const manifest: typeof Manifest.Type = { format: STORE_FORMAT, time, head, files: [...inventory.digests] }
    await Fs.writeFile(join(draft, MANIFEST_FILE), JSON.stringify(manifest), { flush: true })
    await sync(draft)
    await Fs.rename(draft, path)
    await sync(dirname(path))
    return report(path, head, inventory)
  } catch (error) {
    if (draft) await Fs.rm(draft, { recursive: true, force: true })
    throw conflict(`No backup was made at ${path}. ${EvaError.from(error).message}`)
  }
}

/** Checks every file against the backup's manifest, and every page of its store. */
export const verifyBackup = async (from: string): Promise<BackupReport> => {
  const path = resolve(from)
  const text = await Fs.readFile(join(path, MANIFEST_FILE), "utf8").catch(() => "")
  const manifest = Option.getOrUndefined(Schema.decodeUnknownOption(Schema.fromJsonString(Manifest))(text))
  if (!manifest) throw invalid(`${path} is not a backup: it has no readable ${MANIFEST_FILE}.`)
  if (manifest.format > STORE_FORMAT) {
    const message = `This backup has format ${manifest.format}, and this evabus knows formats up to ${STORE_FORMAT}. Upgrade evabus.`
    throw new EvaError({ kind: "unsupported", message })
  }
  const inventory = await takeInventory(path, [STORE_FILE, ...BESIDE_THE_STORE], { sync: false })
  const listed = new Map(manifest.files)
  const damaged = (problem: string): EvaError => invalid(`The backup ${path} is damaged: ${problem}.`)
  for (const file of new Set([...listed.keys(), ...inventory.digests.keys()])) {
    const digest = inventory.digests.get(file)
    if (digest !== listed.get(file))
      throw damaged(`${quote(file)} ${digest ? "differs from its manifest" : "is missing"}`)
  }
  const [damage] = await findDamage(join(path, STORE_FILE))
  if (damage) throw damaged(damage)
  return report(path, manifest.head, inventory)
}

export interface RestoreOptions {
  /** A folder that `backup` made. */
  readonly from: string
  /** The data folder of a runtime that is not running. */
  readonly data: string
  /** Allows a data folder that has a store. That store is set aside, and not deleted. */
  readonly replace?: boolean | undefined
}

/** Fails if a runtime has locked the store. A store that is too damaged to open is not in use. */
const expectUnused = (data: string): Promise<void> =>
  Effect.runPromise(Effect.scoped(Layer.build(layerSqlite(data)))).then(
    () => undefined,
    (error: unknown) => (isEvaError(error) && error.kind === "conflict" ? Promise.reject(error) : undefined),
  )

/** Verifies a backup, and makes it the store in `data`, which starts held. `replaced` is where the store that was there is now. */
export const restoreBackup = async (options: RestoreOptions): Promise<BackupReport & { replaced?: string }> => {
  parseFields("The argument of restoreBackup", options, { from: asGiven, data: asGiven, replace: asGiven })
  const data = resolve(options.data)
  if (wasMoved(data)) throw conflict(`The store of ${data} was moved to PostgreSQL. Restore that with pg_restore.`)
  const present = (): Array<string> =>
    [...STORE_FILES, ...BESIDE_THE_STORE].filter((name) => existsSync(join(data, name)))
  if (present().length > 0 && options.replace !== true)
    throw conflict(`${data} has a store already. To set it aside and restore over it, add --replace.`)
  const verified = await verifyBackup(options.from)

  if (await Fs.mkdir(data, { recursive: true, mode: 0o700 })) await Fs.writeFile(join(data, ".gitignore"), "*\n")
  const draft = await Fs.mkdtemp(join(data, "restoring-"))
  try {
    // The store comes last: a restore that is cut off leaves none, rather than one without its files.
    const names = [...BESIDE_THE_STORE, STORE_FILE].filter((name) => existsSync(join(verified.path, name)))
    for (const name of names) await copyTree(join(verified.path, name), join(draft, name))
    await Fs.chmod(join(draft, STORE_FILE), 0o600)
    await holdCopy(draft, Date.now())
    await takeInventory(draft, names, { sync: true })
    if (existsSync(join(data, STORE_FILE))) await expectUnused(data)
    const old = present()
    const replaced = old.length > 0 ? await Fs.mkdtemp(join(data, "replaced-")) : undefined
    for (const name of old) await Fs.rename(join(data, name), join(replaced!, name))
    for (const name of names) await Fs.rename(join(draft, name), join(data, name))
    await sync(data)
    return { ...verified, ...(replaced && { replaced }) }
  } finally {
    await Fs.rm(draft, { recursive: true, force: true })
  }
}
