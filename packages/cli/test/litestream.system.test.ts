import { execFile, spawn } from "node:child_process"
import { once } from "node:events"
import { existsSync, readFileSync, rmSync } from "node:fs"
import { join } from "node:path"
import { DatabaseSync } from "node:sqlite"
import { promisify } from "node:util"
import { expect, onTestFinished, test } from "vitest"
import { counter, patiently, Project } from "./Project.ts"

const litestream = (...args: Array<string>): Promise<unknown> => promisify(execFile)("litestream", args)

/** Starts Litestream on a project's store, and gives the function that kills it. */
const replicate = async (project: Project): Promise<() => Promise<unknown>> => {
  const { dir } = project
  // Before 0.5.15, Litestream can miss a commit that arrives during one of its checkpoints.
  const noCheckpoints = "    checkpoint-interval: 1h\n    min-checkpoint-page-count: 100000\n"
  project.write(
    "litestream.yml",
    `dbs:\n  - path: ${dir}/.eva/eva.db\n${noCheckpoints}    replica:\n      path: ${dir}/replica\n`,
  )
  const replicator = spawn("litestream", ["replicate", "-config", join(dir, "litestream.yml")], { stdio: "ignore" })
  const ended = once(replicator, "exit")
  onTestFinished(() => void replicator.kill("SIGKILL"))
  await expect.poll(() => existsSync(join(dir, "replica")), patiently).toBe(true)
  return () => (replicator.kill("SIGKILL"), ended)
}

test("beside Litestream a backup is made, and overwriting and compacting wait until it stops", async () => {
  const project = new Project({ "actors/counter.ts": counter })
  const daemon = await project.serve()
  const stopReplicating = await replicate(project)
  const holdsText = (): boolean =>
    ["eva.db", "eva.db-wal"].some((name) => readFileSync(join(project.dir, ".eva", name)).includes("a private text"))
  await project.json("emit", "/note", '"a private text"', "--tenant", "acme")
  expect(holdsText()).toBe(true)

  expect(await project.json("backup", join(project.dir, "backup"))).toMatchObject([{ head: 1 }])
  expect((await project.run(["tenants", "delete", "acme"])).stderr).toContain("may still be in the store's files")
  await expect.poll(() => daemon.output.stderr, patiently).toContain("not overwritten yet")
  expect((await project.run(["compact"])).stderr).toContain("Stop it while you compact")

  await stopReplicating()
  await expect.poll(holdsText, patiently).toBe(false)
  await project.json("compact")
})

test("a store that Litestream restores after a kill starts held, and then finishes its work", async () => {
  const project = new Project({ "actors/counter.ts": counter })
  const [data, config] = [join(project.dir, ".eva"), join(project.dir, "litestream.yml")]
  const store = join(data, "eva.db")
  const emit = async (count: number): Promise<void> => {
    const input = `${JSON.stringify({ topic: "/count/up", key: "k", payload: 1 })}\n`.repeat(count)
    expect(await project.run(["emit", "--file", "-"], { input })).toMatchObject({ code: 0 })
  }
  const total = (): Promise<unknown> => project.json("sql", "SELECT state ->> 'total' AS total FROM state")
  const kill = async (daemon: Awaited<ReturnType<Project["serve"]>>): Promise<void> => {
    daemon.child.kill("SIGKILL")
    await daemon.ended
  }

  let daemon = await project.serve()
  const stopReplicating = await replicate(project)
  await emit(5000)
  // A crash beside Litestream frees the lock, and is no restore.
  {
    // Between two commits. Litestream 0.5.10 copies one that a kill cuts short, and stops for good when that is overwritten.
    using writer = new DatabaseSync(store, { timeout: patiently.timeout })
    writer.exec("BEGIN IMMEDIATE")
    await kill(daemon)
  }
  daemon = await project.serve()
  await expect.poll(total, patiently).toEqual([{ total: 5000 }])
  await project.json("pause", "counter")
  await emit(100)

  const copy = join(project.dir, "copy.db")
  const replicated = async (): Promise<unknown> => {
    rmSync(copy, { force: true })
    await litestream("restore", "-config", config, "-o", copy, store)
    using restored = new DatabaseSync(copy)
    return restored.prepare("SELECT count(*) AS events FROM events WHERE topic = '/count/up'").get()
  }
  await expect.poll(replicated, { ...patiently, interval: 500 }).toEqual({ events: 5100 })
  await Promise.all([stopReplicating(), kill(daemon)])
  rmSync(data, { recursive: true })

  await litestream("restore", "-config", config, store)
  daemon = await project.serve()
  await project.json("resume", "counter")
  expect(await project.json("status")).toMatchObject([{ held: true, subscriptions: [{ backlog: 100 }] }])
  await project.json("release", "--yes")
  await expect.poll(total, patiently).toEqual([{ total: 5100 }])
  await kill(daemon)
  daemon = await project.serve()
  expect((await project.json("status"))[0]).not.toHaveProperty("held")
  expect(await project.json("doctor", "--deep")).toHaveLength(1)

  // The same again, into a folder that has kept its other files.
  await kill(daemon)
  for (const suffix of ["", "-wal", "-shm"]) rmSync(store + suffix)
  await litestream("restore", "-config", config, store)
  await project.serve()
  expect(await project.json("status")).toMatchObject([{ held: true }])
})
