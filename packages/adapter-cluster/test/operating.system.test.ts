import { createClient } from "@evabus/client"
import type { Event } from "@evabus/core"
import { hashKey } from "@evabus/scheduler"
import { rmSync } from "node:fs"
import { join } from "node:path"
import { afterAll, beforeAll, expect, test } from "vitest"
import { type Postgres, startPostgres } from "../../adapter-postgres/test/Server.ts"
import { actor, Project } from "../../cli/test/Project.ts"
import { range, sleep } from "../../runtime/test/helpers.ts"
import { drained, keys, keysOf, launch, launchPair, type Node, PATIENTLY } from "./Nodes.ts"

let server: Postgres
beforeAll(async () => void (server = await startPostgres()), 120_000)
afterAll(() => server[Symbol.asyncDispose]())

const pair = async (files: Record<string, string>): Promise<[Node, Node]> => launchPair(files, await server.database())

/** Its state is the payloads that it has handled. While its folder has a file "gate", it finishes none. */
const recorder = (options = ""): string =>
  actor(`{ on: "/in", state: [], ${options}
    async handle(event, ctx) {
      while (existsSync("gate")) await new Promise((resolve) => setTimeout(resolve, 20))
      ctx.state.push(event.payload)
    },
  }`)

const desk = { "agents/desk/instructions.md": "Work.", "eva.yaml": "model: scripted/echo\n" }

const remove = ({ project }: Node, file: string): void => rmSync(join(project.dir, file))

const send = ({ eva }: Node, payload: number): Promise<unknown> =>
  eva.publish(keys.map((key) => ({ topic: "/in", key, payload })))

const expectStates = async (node: Node, name: string, state: unknown): Promise<void> => {
  await drained(node)
  expect(await Promise.all(keys.map((key) => node.eva.state(name, key)))).toEqual(keys.map(() => state))
}

const logOf = ({ eva }: Node): Promise<Array<Event>> => Array.fromAsync(eva.events({ follow: false }))

/** Sends 0, 1, 2 and so on to every key, until the function that it gives is called. That gives all that were sent. */
const keepSending = (node: Node): (() => Promise<Array<number>>) => {
  const load = { isOver: false, sent: 0 }
  const sending = (async () => {
    for (; !load.isOver; await sleep(10)) await send(node, load.sent++)
  })()
  return () => ((load.isOver = true), sending.then(() => range(load.sent)))
}

/** Two nodes and the orphan "old", which has handled 1 for each key and has 2 in its backlog. */
const withOrphan = async (): Promise<[Node, Node]> => {
  const [a, b] = await pair({ "actors/old.ts": recorder() })
  await send(a, 1)
  await drained(a)
  for (const node of [a, b]) remove(node, "actors/old.ts")
  await b.eva.reload()
  await send(b, 2)
  return [a, b]
}

test("a reload through one node has every node run its own copy, under load, and names a node that refuses", async () => {
  const release = (n: number): string => actor(`{ on: "/which", handle: () => ${n} }`)
  const nodes = await pair({
    "actors/which.ts": release(1),
    "actors/all.ts": recorder(),
    "eva.yaml": "workers:\n  outside: { on: /job }\n",
  })
  const [a, b] = nodes
  const releases = (): Promise<Array<unknown>> =>
    Promise.all(nodes.map(async (node) => a.eva.invoke({ target: { agent: "which" }, key: (await keysOf(node))[0] })))
  const stop = keepSending(a)

  for (const { project } of nodes) {
    project.write("actors/which.ts", release(2))
    project.write("actors/late.ts", recorder(`from: "start",`))
  }
  const { generationId, added } = await b.eva.reload()
  expect(added).toEqual(["late"])
  expect(await releases()).toMatchObject([{ output: 2 }, { output: 2 }])
  for (const node of nodes) expect((await logOf(node)).at(-1)).toMatchObject({ generationId })

  a.project.write("actors/which.ts", release(3))
  b.project.write("actors/which.ts", "export default {")
  await expect(b.eva.reload()).rejects.toMatchObject({ kind: "invalid_argument" })
  expect(await releases()).toMatchObject([{ output: 2 }, { output: 2 }])
  const { code, stderr } = await a.command("reload")
  expect([code, stderr]).toEqual([2, expect.stringMatching(/old code[^]*b:7101: [^]*actors\/which\.ts/u)])
  expect(await releases()).toMatchObject([{ output: 3 }, { output: 2 }])

  const sent = await stop()
  for (const name of ["all", "late"]) await expectStates(a, name, sent)

  // Each generation has offered its pulls to the other node, and only one may answer.
  await a.eva.publish(keys.map((key) => ({ topic: "/job", key })))
  for (const _ of keys) {
    const [loan] = await b.eva.pull("outside", { max: 1, waitMs: 60_000 })
    await a.eva.ack("outside", { lease: loan!.lease })
  }
})

test("an actor that a reload adds misses nothing while partitions move", async () => {
  const database = await server.database()
  const files = { "actors/all.ts": recorder() }
  const a = await launch(new Project(files), "a", database)
  const stop = keepSending(a)
  const b = await launch(new Project(files), "b", database)
  const names = range(6).map((n) => `late${n}`)
  for (const name of names) {
    for (const { project } of [a, b]) project.write(`actors/${name}.ts`, recorder(`from: "start",`))
    await b.eva.reload()
  }
  b.child.kill("SIGTERM")
  await a.eva.reload().catch((error: unknown) => expect(error).toMatchObject({ kind: "conflict" }))
  await b.ended
  const sent = await stop()
  for (const name of ["all", ...names]) await expectStates(a, name, sent)
})

test("a replay reaches every node's keys once, though a node dies before it has taken its own", async () => {
  const database = await server.database()
  const [a, b] = await launchPair({ "actors/all.ts": recorder() }, database)
  await send(a, 1)
  await drained(a)
  expect(await b.command("replay", "all", "--after", "0")).toMatchObject({ code: 0 })
  await expectStates(a, "all", [1, 1])

  // A node that lacks the actor leaves its keys' events in the store.
  remove(b, "actors/all.ts")
  await a.eva.reload()
  expect(await a.eva.admin.replay("all", { after: 0 })).toEqual({ events: 16 })
  await expect.poll(async () => (await a.eva.status()).subscriptions, PATIENTLY).toMatchObject([{ backlog: 8 }])
  b.child.kill("SIGKILL")
  await expectStates(a, "all", [1, 1, 1])
  expect(await server.query(database, "SELECT count(*) FROM eva.redeliveries")).toBe("0")
})

test("an actor is renamed under load, with each event once and in order, and only when no node has it", async () => {
  const nodes = await pair({ "actors/old.ts": recorder() })
  const [a, b] = nodes
  const stop = keepSending(b)
  await expect.poll(() => a.eva.state("old", keys[0]), PATIENTLY).toContain(3)
  await b.eva.admin.pause("heir", { ahead: true })

  for (const { project } of nodes) project.write("actors/heir.ts", recorder())
  remove(a, "actors/old.ts")
  await a.eva.reload()
  await expect(a.eva.admin.renameOrphan("old", { to: "heir" })).rejects.toThrow(/in the project on the node b:7101/u)
  // The node that reloads late goes on under the old name, with events that the heir is sent too.
  const [late] = await keysOf(b)
  const handled = (): Promise<unknown> => b.eva.state("old", late)
  await expect.poll(handled, PATIENTLY).not.toEqual(await handled())
  remove(b, "actors/old.ts")
  await a.eva.reload()
  expect(await a.command("orphans", "rename", "old", "heir")).toMatchObject({ code: 0 })
  await b.eva.admin.resume("heir")

  await expectStates(b, "heir", await stop())
  for (const { eva } of nodes) expect((await eva.status()).subscriptions).toMatchObject([{ name: "heir" }])
})

test("a rename waits for the heir's handlers on every node, and changes nothing if its own node dies", async () => {
  const [a, b] = await withOrphan()
  for (const { project } of [a, b]) project.write("actors/heir.ts", recorder())
  await a.eva.reload()
  const [key] = await keysOf(b)
  b.project.write("gate", "")
  await a.eva.publish({ topic: "/in", key, payload: "overwritten" })
  const heir = async (): Promise<unknown> => (await b.eva.status()).subscriptions.find(({ name }) => name === "heir")
  await expect.poll(heir, PATIENTLY).toMatchObject({ running: 1 })

  const cutOff = expect(a.eva.admin.renameOrphan("old", { to: "heir" })).rejects.toMatchObject({ kind: "unavailable" })
  await expect.poll(heir, PATIENTLY).toMatchObject({ state: "paused" })
  a.child.kill("SIGKILL")
  await cutOff
  remove(b, "gate")
  await expect.poll(heir, PATIENTLY).toMatchObject({ state: "active" })
  const rename = (): Promise<unknown> => b.eva.admin.renameOrphan("old", { to: "heir", prefer: "old" })
  await expect.poll(rename, PATIENTLY).toMatchObject({ events: 16, states: 16 })
  await expectStates(b, "heir", [1, 2])
})

test("a drop waits out a node's death, and leaves nothing for a later actor of the name", async () => {
  const [a, b] = await withOrphan()
  b.child.kill("SIGKILL")
  const drop = (): Promise<unknown> => a.eva.admin.dropOrphan("old")
  await expect.poll(drop, PATIENTLY).toEqual({ events: 16, deadLetters: 0, states: 16, timers: 0 })

  a.project.write("actors/old.ts", recorder())
  await a.eva.reload()
  await send(a, 3)
  await expectStates(a, "old", [3])
})

test("a session that another node owns is erased from every node, and its inputs once an actor there has handled them", async () => {
  const nodes = await pair({
    "actors/all.ts": recorder(),
    "agents/desk/instructions.md": "Work.",
    "agents/desk/agent.ts": `import { defineAgent } from "evabus"
      export default defineAgent({ model: "scripted/echo", on: "/in", reply: "/answered" })`,
  })
  const [a, b] = nodes
  const [key] = await keysOf(b)
  b.project.write("gate", "")
  await a.eva.publish([1, 2].map((n) => ({ topic: "/in", key, payload: `secret ${n}` })))
  const messages = async (): Promise<Array<Event>> => (await logOf(a)).filter(({ topic }) => topic.endsWith("message"))
  await expect.poll(messages, PATIENTLY).toHaveLength(2)
  const { sessionId: id } = (await a.eva.sessions.list()).items[0]!
  const stranger = (await keysOf(a)).includes(keys[hashKey(id) % 16]!) ? b : a

  expect(await stranger.eva.admin.deleteSession(id)).toMatchObject({ sessions: 1, waiting: 2 })
  for (const node of nodes) expect((await node.eva.sessions.list()).items).toEqual([])
  remove(b, "gate")
  for (const node of nodes) await expect.poll(() => logOf(node), PATIENTLY).toEqual([])
  await drained(a)
  expect(await a.eva.state("all", key)).toEqual(["secret 1", "secret 2"])
  await send(a, 3)
  await drained(b)
})

test("deleting sessions while both nodes are busy stops neither, and costs no other event", async () => {
  const [a, b] = await pair({ "actors/all.ts": recorder(), ...desk })
  const stop = keepSending(b)
  for (const n of range(8)) {
    const { id } = await b.eva.sessions.create({ message: `secret ${n}` })
    await [a, b][n % 2]!.eva.admin.deleteSession(id)
  }
  await expectStates(a, "all", await stop())
  for (const node of [a, b]) {
    expect((await logOf(node)).filter(({ topic }) => topic !== "/in")).toEqual([])
    expect(node.output.stderr).toBe("")
  }
})

test("revoking a token on one node ends its streams on another", async () => {
  const [a, b] = await pair({})
  const { id, token } = await a.eva.tokens.create({ principal: { id: "ann" }, scope: { read: ["/in"] } })
  const user = createClient({ url: b.url, token })
  const stream = user.events({ pattern: "/in", after: 0 })[Symbol.asyncIterator]()
  await a.eva.publish({ topic: "/in" })
  await stream.next()
  const ended = expect(stream.next()).rejects.toMatchObject({ kind: "unauthenticated" })
  await a.eva.tokens.revoke(id)
  await ended
})

test("a rate holds for the nodes together, and activity counts them all", async () => {
  const [a, b] = await pair({ "actors/all.ts": recorder(`rate: { limit: 6, per: "1 hour" },`) })
  await send(a, 1)
  await expect.poll(async () => (await b.eva.status()).subscriptions, PATIENTLY).toMatchObject([{ backlog: 10 }])
  for (const { eva } of [a, b])
    expect((await eva.inspect.activity()).subscriptions).toEqual([{ name: "all", attempts: 6 }])
})

test("an editor's folder is refused, since another machine would not have it", async () => {
  const project = new Project(desk)
  const { eva } = await launch(project, "a", await server.database())
  await expect(eva.sessions.create({ editor: "e1" })).rejects.toThrow(/eva acp --sandbox/u)
})

test("a serial port is refused, since every node would use it", async () => {
  const project = new Project({ "eva.yaml": "adapters:\n  scale: { type: serial, path: ./port }\n" })
  const env = { EVA_DATABASE_URL: await server.database() }
  const { code, stderr } = await project.run(["serve", "--port", "0", "--cluster", "a:7101"], { env })
  expect([code, stderr]).toEqual([4, expect.stringContaining("scale is a serial port")])
})

test("a node does not migrate the store under one of an earlier format", async () => {
  const database = await server.database()
  // This lock alone is how a node of format 1 holds the database.
  const hold = "SELECT pg_advisory_lock_shared(hashtextextended('evabus', 0)), pg_sleep(600)"
  const earlier = server.query(database, hold).catch(() => {})
  const locks =
    "FROM pg_locks JOIN pg_database ON pg_database.oid = database WHERE locktype = 'advisory' AND datname = current_database()"
  await expect.poll(() => server.query(database, `SELECT count(*) ${locks}`), PATIENTLY).toBe("1")
  const env = { EVA_DATABASE_URL: database }
  const { code, stderr } = await new Project().run(["serve", "--port", "0", "--cluster", "a:7101"], { env })
  expect([code, stderr]).toEqual([2, expect.stringContaining("Stop every node")])
  expect(await server.query(database, "SELECT count(*) FROM pg_tables WHERE schemaname = 'eva'")).toBe("0")
  await server.query(database, `SELECT pg_terminate_backend(pid) ${locks}`)
  await earlier
})
