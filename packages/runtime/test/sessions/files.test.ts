import { filesOf } from "@evabus/core"
import { hash } from "node:crypto"
import { join } from "node:path"
import { expect, test } from "vitest"
import {
  defineAgent,
  defineTool,
  type FilePart,
  type ModelRequest,
  restoreBackup,
  scriptedModel,
} from "../../src/index.ts"
import { holders, photo } from "../files.ts"
import { dead, fatal, folder, idle, payloads, query, range, start, startOnStore, until } from "../helpers.ts"
import { unpack } from "../stores/unpack.ts"
import { chat, dataOf, history, seen, watched } from "./kit.ts"

const idOf = ({ data }: FilePart): string => `f_${hash("sha256", Buffer.from(data, "base64")).slice(0, 32)}`
const base64 = (bytes: Uint8Array): string => Buffer.from(bytes).toString("base64")

/** The files that a request holds, and the notes that stand for others. */
const sentIn = (request: ModelRequest | undefined): Array<FilePart | string> =>
  request!.messages
    .flatMap((message) => (message.role === "user" ? message.content : []))
    .flatMap((part): Array<FilePart | string> =>
      part.type !== "text" ? [part] : /not shown/u.test(part.text) ? [part.text] : [],
    )

test.each([1, 49_151, 49_152, 49_153, 16 * 49_152, 1_000_000])(
  "a file of %i bytes reaches the model whole, is no part of any event, and can be fetched again",
  async (bytes) => {
    const [model, file] = [watched(() => "Seen."), photo("a", bytes)]
    const { session } = await chat({ model })
    await session.send([file])
    expect(sentIn(model.requests[0])).toEqual([file])
    const stored = { type: "image", mediaType: "image/png", name: "a", id: idOf(file), bytes }
    expect((await dataOf(session, "user.message"))[0]!.content).toEqual([stored])
    expect(base64(await session.file(stored.id))).toBe(file.data)
  },
)

test("calls with large files take turns, one that is cancelled as it waits keeps no memory, and small ones pass", async () => {
  const gate = Promise.withResolvers<string>()
  let begun = 0
  const model = scriptedModel(({ lastText }) => (lastText === "Hi" ? "Hello." : (begun++, gate.promise)))
  const { eva, session } = await chat({ model })
  const [message, sessions] = [[photo("a", 27e6)], new Array<typeof session>()]
  for (const _ of range(6)) sessions.push(await eva.sessions.create({ message }))
  await seen(sessions[5]!, "turn.started")
  expect((await session.send("Hi")).text).toBe("Hello.")
  expect([begun < 5, await dataOf(sessions[4]!, "context.built")]).toEqual([true, []])
  await sessions[4]!.cancel()
  await seen(sessions[4]!, "turn.completed")
  gate.resolve("Seen.")
  await seen(sessions[5]!, "turn.completed")
  expect(begun).toBe(5)
}, 60_000)

test("a file is stored once, however many messages, sessions, forks and events bring it", async () => {
  const [model, file] = [watched(() => "Seen."), photo("a")]
  const { eva, sql } = await startOnStore({ agents: { a: defineAgent({ model, on: "/in", message: () => [file] }) } })
  const session = await eva.sessions.create({ message: [file, file] })
  await session.send([file])
  await (await session.fork()).send("Again")
  await eva.invoke({ target: { topic: "/in" } })
  expect(model.requests.map((request) => sentIn(request).length)).toEqual([2, 3, 3, 1])
  expect(await sql("SELECT id FROM session_blobs WHERE id LIKE 'f%'")).toEqual([[idOf(file)]])
})

test("a request holds the newest message's files, and older ones up to requestFileBytes", async () => {
  const model = watched(() => "Seen.")
  const { session } = await chat({ model, limits: { requestFileBytes: 2500 } })
  const [a, b, c, large] = [photo("a"), photo("b"), photo("c"), photo("large", 3000)]
  for (const file of [a, b, c]) await session.send([file])
  expect(sentIn(model.requests.at(-1))).toEqual([expect.stringContaining('"a" (image/png) is not shown'), b, c])
  await session.send([large])
  await session.send("And what else is in it?")
  expect(sentIn(model.requests.at(-1))).toEqual([...range(3).map(() => expect.any(String)), large])
})

test("a message that is refused stores none of its files", async () => {
  const a = defineAgent({ model: "scripted/echo", limits: { fileBytes: 1500 } })
  const { eva, sql } = await startOnStore({ agents: { a } })
  const session = await eva.sessions.create()
  await session.send("Hello", { id: "one" })
  await expect(session.post([photo("a"), photo("b")])).rejects.toMatchObject({
    message: expect.stringContaining("limits.fileBytes"),
    context: { maxBytes: 1500 },
  })
  await expect(session.post([photo("a")], { id: "one" })).rejects.toMatchObject({ kind: "conflict" })
  await expect(session.post([photo("a"), { ...photo("b", 3), data: "no!" }])).rejects.toThrow("base64")
  await expect(session.post(range(1001).map(() => photo("a", 1)))).rejects.toThrow("at most 1000 files")
  expect(await sql("SELECT id FROM session_blobs WHERE id LIKE 'f%'")).toEqual([])
})

test("a session gives out only its own files, and takes none by its ID", async () => {
  const { eva, session } = await chat({ model: "scripted/echo" })
  await session.send([photo("a")])
  const other = await eva.sessions.create()
  await expect(other.file(idOf(photo("a")))).rejects.toMatchObject({ kind: "not_found" })
  await expect(other.post(Object((await dataOf(session, "user.message"))[0]!.content))).rejects.toThrow("A file is")
})

test("what a tool attaches reaches the model after its result, unless the tool throws", async () => {
  const [kept, lost] = [photo("kept"), photo("lost")]
  const tools = {
    snap: defineTool({ description: "Snaps", execute: (_, ctx) => (ctx.attach(kept), "Taken.") }),
    slip: defineTool({ description: "Slips", execute: (_, ctx) => (ctx.attach(lost), Promise.reject(fatal())) }),
  }
  const model = watched([{ toolCalls: [{ name: "snap" }, { name: "slip" }] }, "Seen."])
  const { session } = await chat({ model, tools })
  await session.send("Look")
  expect(model.requests[1]!.messages.map(({ role }) => role)).toEqual(["user", "assistant", "tool", "user"])
  expect(sentIn(model.requests[1])).toEqual([kept])
  expect((await history(session)).flatMap(filesOf).map(({ id }) => id)).toEqual([idOf(kept)])
  expect(base64(await session.file(idOf(kept)))).toBe(kept.data)
  await expect(session.file(idOf(lost))).rejects.toMatchObject({ kind: "not_found" })
})

test.each(["deletion", "retention"])("%s leaves no byte of a file, once no fork has it either", async (how) => {
  const [data, model] = [folder(), watched(() => "Seen.")]
  const [shared, own] = [photo("shared", 200_000), photo("own", 200_000)]
  const { eva, session } = await chat({ model }, { data })
  await session.send([shared])
  const fork = await session.fork()
  await session.send([own])
  const remove = async (doomed: typeof session): Promise<unknown> => {
    await doomed.end()
    if (how === "deletion") return eva.admin.deleteSession(doomed.id)
    return until(async () => (await eva.admin.prune({ rules: [{ maxAge: 0 }] })).sessions)
  }
  const isLeft = (file: FilePart): boolean => holders(data, file.data.slice(0, 40)).length > 0
  expect(isLeft(own)).toBe(true)
  await remove(session)
  expect(isLeft(own)).toBe(false)
  await fork.send("Again")
  expect(sentIn(model.requests.at(-1))).toEqual([shared])
  await remove(fork)
  expect(isLeft(shared)).toBe(false)
  await eva.close()
  expect(query(data, "SELECT id FROM session_blobs UNION ALL SELECT id FROM session_blob_uses")).toEqual([])
})

test("a failed turn takes its files to another session, where they outlast the first", async () => {
  let isDown = true
  const model = watched(() => (isDown ? Promise.reject(fatal()) : "Seen."))
  const a = defineAgent({ on: "/in", reply: "/out", model, message: () => [photo("a")] })
  const eva = await start({ agents: { a } })
  await eva.publish({ topic: "/in", key: "ada" })
  const [letter] = await dead(eva)
  const first = (await eva.sessions.list()).items[0]!.sessionId
  await eva.sessions.open(first).end()
  isDown = false
  await eva.retryDeadLetter(letter!.id)
  await until(async () => (await payloads(eva, "/out")).length === 2)
  await eva.admin.deleteSession(first)
  const second = eva.sessions.open((await eva.sessions.list()).items[0]!.sessionId)
  expect(base64(await second.file(idOf(photo("a"))))).toBe(photo("a").data)
})

test("a backup has the files", async () => {
  const { eva, session } = await chat({ model: "scripted/echo" })
  await session.send([photo("a")])
  const [{ path }, data] = [await eva.admin.backup({ to: join(folder(), "backup") }), join(folder(), "restored")]
  await restoreBackup({ from: path, data })
  const restored = await start({ data, agents: { a: defineAgent({ model: "scripted/echo" }) } })
  expect(base64(await restored.sessions.open(session.id).file(idOf(photo("a"))))).toBe(photo("a").data)
})

// In that store, one session was sent the photos "a" and "b" under the ID "first", and was then forked.
test("the files in the events of 0.1.0 move out of them, and their sessions go on", async () => {
  const [data, model, files] = [unpack("2-files"), watched(() => "Seen."), [photo("a"), photo("b", 100_000)]]
  const eva = await start({ data, agents: { a: defineAgent({ model }) } })
  const sessions = (await eva.sessions.list()).items.map(({ sessionId }) => eva.sessions.open(sessionId))
  for (const session of sessions) {
    await session.send("Again")
    expect(sentIn(model.requests.at(-1))).toEqual(files)
    expect(JSON.stringify(await history(session))).not.toContain(files[0]!.data)
    expect(base64(await session.file(idOf(files[1]!)))).toBe(files[1]!.data)
  }
  const again = [{ type: "text", text: "Look" } as const, ...files]
  expect(await sessions[1]!.post(again, { id: "first" })).toMatchObject({ duplicate: true })
  for (const { id } of sessions) await eva.admin.deleteSession(id)
  expect([sessions.length, holders(data, files[1]!.data.slice(0, 40))]).toEqual([2, []])
})

test("retention's maxBytes counts files, each once", async () => {
  const eva = await start({ agents: { a: defineAgent({ model: "scripted/echo" }) } })
  for (const name of ["old", "twice", "twice", "new"]) {
    const session = await eva.sessions.create()
    await session.send([photo(name, 300_000)])
    await session.end()
  }
  await idle(eva)
  const prune = (maxBytes: number) => eva.admin.prune({ rules: [{ maxBytes }], dryRun: true })
  expect([(await prune(900_000)).sessions, (await prune(700_000)).sessions]).toEqual([0, 2])
})
