import { expectWhole, layerSqlite, STORE_FILE } from "@evabus/adapter-sqlite"
import { type Checkup, EvaError, HELD_NOTICE } from "@evabus/core"
import { Database, type Log, STORE_FORMAT, storedEnd, storedFormat } from "@evabus/eventbus"
import { type Executor, heldSince, type Subscriptions } from "@evabus/scheduler"
import { type AgentSpec, modelsOf } from "@evabus/session"
import * as Effect from "effect/Effect"
import { existsSync } from "node:fs"
import * as Fs from "node:fs/promises"
import { join } from "node:path"

const LOW_DISK_BYTES = 1024 ** 3

type Verdict = readonly [status: Checkup["status"], detail: string]

const check = async (name: string, judge: () => Promise<Verdict>): Promise<Checkup> => {
  const [status, detail] = await judge().catch((error: unknown): Verdict => ["failed", EvaError.from(error).message])
  return { name, status, detail }
}

const verdictOn = (damage: ReadonlyArray<string>): Verdict =>
  damage.length === 0 ? ["ok", "Every page is sound."] : ["failed", `${damage.join("; ")}. Restore a backup.`]

const checkFolder = (data: string): Promise<Array<Checkup>> =>
  Promise.all([
    check("disk", async () => {
      const { bavail, bsize } = await Fs.statfs(data).catch(() => Fs.statfs("."))
      const free = bavail * bsize
      return [free < LOW_DISK_BYTES ? "warning" : "ok", `${(free / 1024 ** 3).toFixed(1)} GiB free.`]
    }),
    check("secrets", async () => {
      const exposed: Array<string> = []
      for (const name of [STORE_FILE, "token", "secret.key"]) {
        const stats = await Fs.stat(join(data, name)).catch(() => undefined)
        if (stats && process.platform !== "win32" && (stats.mode & 0o077) !== 0) exposed.push(join(data, name))
      }
      return exposed.length === 0
        ? ["ok", "Only this user can read the store, the token and the key."]
        : ["warning", `Other users may be able to read them. Run: chmod 600 ${exposed.join(" ")}`]
    }),
  ])

const checkKeys = (agents: ReadonlyArray<AgentSpec>): Array<Checkup> =>
  Array.from(new Map(agents.flatMap(modelsOf).map((model) => [model.id, model])), ([id, { problem }]) => ({
    name: `model ${id}`,
    status: problem ? "failed" : "ok",
    detail: problem ?? "It has its package, and its key if it needs one. It was not called.",
  }))

const checkEquipment = (agents: ReadonlyArray<AgentSpec>, deep: boolean): Promise<Array<Checkup>> =>
  Promise.all(
    agents.flatMap(({ name: agent, equipment }) =>
      equipment.flatMap(({ probes = {} }) =>
        Object.entries(probes).map(([name, probe]) => check(`${agent}: ${name}`, () => probe(deep))),
      ),
    ),
  )

/** Checks a project that no daemon serves. It locks the store meanwhile, and reads every page. */
export const checkStopped = async (
  {
    data,
    agents,
    database,
  }: { readonly data: string; readonly agents: ReadonlyArray<AgentSpec>; readonly database: string | undefined },
  deep: boolean,
): Promise<Array<Checkup>> => {
  const read = Database.use((store) =>
    Effect.all([store.rows<[string]>("PRAGMA integrity_check(5)"), storedFormat(store), heldSince(store)]),
  )
  const store = await check("store", async () => {
    if (database !== undefined) return ["warning", "It is in PostgreSQL, and is checked only while a daemon serves it."]
    expectWhole(data)
    if (!existsSync(join(data, STORE_FILE))) return ["ok", "There is none yet."]
    const [findings, format, held] = await Effect.runPromise(Effect.provide(read, layerSqlite(data)))
    if (format > STORE_FORMAT)
      return ["failed", `It has format ${format}, which is newer than this evabus. Upgrade evabus.`]
    const damage = findings.flat().filter((line) => line !== "ok")
    return damage.length === 0 && held !== undefined ? ["warning", HELD_NOTICE] : verdictOn(damage)
  })
  const versions: Checkup = {
    name: "versions",
    status: "ok",
    detail: `Node ${process.versions.node}, store format ${STORE_FORMAT}.`,
  }
  return [versions, store, ...(await checkFolder(data)), ...checkKeys(agents), ...(await checkEquipment(agents, deep))]
}

/**
 * Checks a running runtime. `deep` reads every page of a copy, because the bus needs the only connection to the store.
 */
export const checkRunning = async (
  log: Log,
  { run }: Executor["Service"],
  subscriptions: Subscriptions["Service"],
  { data, agents }: { readonly data: string; readonly agents: ReadonlyArray<AgentSpec> },
  deep: boolean,
): Promise<Array<Checkup>> => {
  const { database } = log
  const versions = check("versions", async () => {
    const sql =
      database.dialect === "sqlite"
        ? "SELECT 'SQLite ' || sqlite_version()"
        : "SELECT 'PostgreSQL ' || current_setting('server_version')"
    const [[store] = []] = await run(database.rows<[string]>(sql))
    return ["ok", `Node ${process.versions.node}, ${store}, store format ${STORE_FORMAT}.`]
  })
  const store = check("store", async () => {
    if (log.writer.refusal) return ["failed", log.writer.refusal.message]
    const [[head, newest], lost] = await run(Effect.all([storedEnd(database), subscriptions.deadLetters.countLost]))
    if (newest > head) return ["failed", `Event ${newest} lies past the head, ${head}. Restore a backup.`]
    if (lost > 0) return ["failed", `${lost} dead letters have lost their events. Restore a backup.`]
    return ["ok", `It takes commits, and is at seq ${head}.${deep ? "" : " To read every page, add --deep."}`]
  })
  const work = check("subscriptions", async () => {
    const problems = (await run(subscriptions.status)).subscriptions.flatMap(({ name, state, deadLetters }) => [
      ...(state === "active" || name.startsWith("eva:") ? [] : [`${name} is ${state}`]),
      ...(deadLetters > 0 ? [`${name} has dead letters`] : []),
    ])
    return problems.length === 0
      ? ["ok", "None is paused or orphaned, or has dead letters."]
      : ["warning", `${problems.join("; ")}.`]
  })
  const integrity = async (): Promise<Verdict> => {
    if (!database.copyTo) return ["warning", "Not checked. For PostgreSQL, run pg_amcheck."]
    const folder = await Fs.mkdtemp(join(data, "doctor-"))
    await using _ = { [Symbol.asyncDispose]: () => Fs.rm(folder, { recursive: true, force: true }) }
    const copy = join(folder, STORE_FILE)
    await Fs.writeFile(copy, "")
    // It fails if a page of the copy is damaged.
    await run(database.copyTo(copy))
    return verdictOn([])
  }
  const own = await Promise.all([versions, store, ...(deep ? [check("integrity", integrity)] : []), work])
  return [...own, ...(await checkFolder(data)), ...checkKeys(agents), ...(await checkEquipment(agents, deep))]
}
