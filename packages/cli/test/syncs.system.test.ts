// Watches the daemon's system calls with strace, which can also make them fail or wait.
import { spawn } from "node:child_process"
import { once } from "node:events"
import { readFileSync } from "node:fs"
import { join } from "node:path"
import { expect, onTestFinished, test } from "vitest"
import { actor, patiently, Project } from "./Project.ts"

const TOKEN = "syncs"
const headers = { authorization: `Bearer ${TOKEN}`, "content-type": "application/json" }

const serve = async (project: Project) => {
  const daemon = await project.serve({ env: { EVA_TOKEN: TOKEN } })
  const publish = (id: string): Promise<Response> =>
    fetch(`${daemon.url}/v1/events`, { method: "POST", headers, body: JSON.stringify({ topic: "/printed", id }) })
  const streamed = { text: "" }
  const stream = await fetch(`${daemon.url}/v1/events?pattern=/printed`, { headers })
  const collect = new WritableStream({ write: (text: string) => void (streamed.text += text) })
  // The stream breaks when the test ends its daemon.
  stream
    .body!.pipeThrough(new TextDecoderStream())
    .pipeTo(collect)
    .catch(() => {})
  return { ...daemon, publish, streamed }
}

const printing = (): Project =>
  new Project({ "actors/printer.ts": actor(`{ on: "/printed", handle: ({ id }) => console.log("handled " + id) }`) })

const trace = async (project: Project, pid: number, ...flags: Array<string>) => {
  const file = join(project.dir, "trace")
  const strace = spawn("strace", ["-f", "-y", "-s", "70000", "-o", file, "-p", String(pid), ...flags])
  const ended = once(strace, "close")
  onTestFinished(() => void strace.kill("SIGKILL"))
  const [notice] = await once(strace.stderr, "data")
  expect(String(notice)).toContain("attached")
  return { read: () => readFileSync(file, "utf8"), stop: () => (strace.kill(), ended) }
}

test("no event is acknowledged, streamed or handled before a sync that began after its write, on another thread", async () => {
  const project = printing()
  const daemon = await serve(project)
  const strace = await trace(project, daemon.child.pid!, "-e", "trace=pwrite64,fsync,fdatasync,write,writev")
  const ids = Array.from({ length: 300 }, (_, n) => `event-${1000 + n}`)
  const unsent = ids.values()
  const sender = async (): Promise<void> => {
    for (const id of unsent) expect((await daemon.publish(id)).status).toBe(202)
  }
  await Promise.all(Array.from({ length: 16 }, sender))
  const seen = (text: string): number => new Set(text.match(/event-\d{4}/gu)).size
  await expect.poll(() => [seen(daemon.streamed.text), seen(daemon.output.stdout)], patiently).toEqual([300, 300])
  await strace.stop()

  const [written, synced, told] = [new Set<string>(), new Set<string>(), new Array<string>()]
  let syncing: Array<string> = []
  for (const line of strace.read().split("\n")) {
    const named = line.match(/event-\d{4}/gu) ?? []
    if (/ pwrite64\(\d+<.*-wal>/u.test(line)) for (const id of named) written.add(id)
    if (/ f(?:data)?sync\(/u.test(line)) {
      expect(Number.parseInt(line)).not.toBe(daemon.child.pid)
      syncing = line.includes("-wal>") ? [...written] : []
    }
    // A call that another thread's interrupts takes two lines.
    if (/f(?:data)?sync(?:\(.*| resumed>)\) += 0$/u.test(line)) for (const id of syncing) synced.add(id)
    if (/ writev?\(/u.test(line)) told.push(...new Set(named))
    if (/ writev?\(/u.test(line)) expect(named.filter((id) => !synced.has(id))).toEqual([])
  }
  expect(told.toSorted()).toEqual(ids.flatMap((id) => [id, id, id]))
})

test("an event whose sync fails is refused and not acted on, and sending it again stores it once", async () => {
  const project = printing()
  const daemon = await serve(project)
  const strace = await trace(project, daemon.child.pid!, "-e", "inject=fsync,fdatasync:error=EIO")
  const refused = await daemon.publish("unlucky")
  expect([refused.status, await refused.text()]).toEqual([503, expect.stringContaining("disk I/O error")])
  await strace.stop()
  await expect.poll(async () => (await daemon.publish("later")).status, patiently).toBe(202)
  for (const text of [() => daemon.streamed.text, () => daemon.output.stdout]) {
    await expect.poll(text, patiently).toContain("later")
    expect(text()).not.toContain("unlucky")
  }

  expect((await daemon.publish("unlucky")).status).toBe(202)
  daemon.child.kill("SIGKILL")
  await daemon.ended
  await serve(project)
  const stored = await project.run(["sql", "SELECT id FROM events WHERE topic = '/printed' ORDER BY seq", "--json"], {
    env: { EVA_TOKEN: TOKEN },
  })
  expect(stored.stdout.match(/later|unlucky/gu)).toEqual(["later", "unlucky"])
})

test("the daemon answers and reads its store while a sync lasts", async () => {
  const project = printing()
  const daemon = await serve(project)
  await daemon.publish("earlier")
  const stall = ["-e", "trace=fsync,fdatasync", "-e", "inject=fsync,fdatasync:delay_enter=600s"]
  const strace = await trace(project, daemon.child.pid!, ...stall)
  const receipt = daemon.publish("waiting")
  await expect.poll(strace.read, patiently).toContain("sync(")
  const stored = await (await fetch(`${daemon.url}/v1/events?after=0&follow=false`, { headers })).text()
  expect(stored.match(/earlier|waiting/gu)).not.toContain("waiting")
  expect(stored).toContain("earlier")
  await strace.stop()
  expect((await receipt).status).toBe(202)
})
