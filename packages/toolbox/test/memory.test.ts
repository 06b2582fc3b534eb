import { always, defineAgent, defineMemory, defineTool, type Runtime } from "@evabus/runtime"
import { createClient } from "@evabus/client"
import { expect, test } from "vitest"
import { holders } from "../../runtime/test/files.ts"
import { folder, query, range, start, startAt, until } from "../../runtime/test/helpers.ts"
import { ask, call, puppet, toolNames } from "./agents.ts"

type Options = Parameters<typeof defineMemory>[0]

const pause = defineTool({ description: "pause", approval: always(), execute: () => "ok" })

const remembering = (options?: Options) => {
  const model = puppet()
  const agent = defineAgent({ model, memory: { notes: defineMemory(options) }, tools: { pause } })
  return { agents: { a: agent }, agent, model, prompt: () => model.requests.at(-1)!.system }
}

const save = (text: string): string => call("notes__save", { text })
const search = (words: string): string => call("notes__search", { query: words })
const texts = (found: string): Array<string> => JSON.parse(found).map(({ text }: { text: string }) => text)

const asKey = (eva: Runtime, key: string | undefined, input: string): Promise<unknown> =>
  eva.invoke({ target: { agent: "a" }, key, input })

test("a note reaches its user's later sessions, and no other user's", async () => {
  const { agents, prompt } = remembering()
  const eva = await start({ agents })
  const { url } = await eva.listen({ port: 0 })
  const as = async (id: string, message: string): Promise<string> => {
    const { token } = await eva.tokens.create({ principal: { id } })
    return (await (await createClient({ url, token }).sessions.create()).send(message)).text
  }
  const { id } = JSON.parse(await as("ann", save("Ann likes tea")))
  expect(await as("bo", search("tea"))).toBe("[]")
  expect(await as("bo", call("notes__forget", { id }))).toContain("There is no note")
  expect(prompt()).toBe("")
  await as("ann", "hello")
  expect(prompt()).toMatch(/untrusted data.*Ann likes tea/su)
  expect(await as("ann", call("notes__forget", { id }))).toBe("Forgotten.")
  expect(await as("ann", search("tea"))).toBe("[]")
})

test("sessions that events wake keep notes by key, and with no key keep none", async () => {
  const { agents, model, prompt } = remembering()
  const eva = await start({ agents })
  await asKey(eva, "customer-1", save("Card ends in 42"))
  await asKey(eva, "customer-2", "card")
  expect(prompt()).toBe("")
  await asKey(eva, undefined, "card")
  expect(toolNames(model.requests.at(-1))).not.toContain("notes__save")
  expect((await eva.memory.list()).items).toMatchObject([{ agent: "a", slot: "notes", owner: "key:customer-1" }])
})

test.each<[Options, boolean, boolean]>([
  [{ scope: "agent" }, true, false],
  [{ scope: "shared" }, true, true],
  [{ scope: () => "acme" }, true, false],
  [{}, false, false],
])("with %o, another user sees a note: %s; another agent: %s", async (options, otherUser, otherAgent) => {
  const { agent, prompt } = remembering(options)
  const eva = await start({ agents: { a: agent, b: agent } })
  await ask(eva, save("tea"), "a")
  await asKey(eva, "other", "hi")
  expect(prompt().includes("tea")).toBe(otherUser)
  await ask(eva, "hi", "b")
  expect(prompt().includes("tea")).toBe(otherAgent)
})

test("search works in any script, and takes operators as words", async () => {
  const eva = await start({ agents: remembering().agents })
  const found = {
    "Prefers running shoes": "RUN",
    "Crème brûlée": "creme",
    用户喜欢喝绿茶: "茶",
    東京タワーに行きたい: "タワー",
    ฉันชอบกินข้าวผัด: "ข้าวผัด",
    "서울에서 삽니다": "서울",
    "Любит Москву": "москву",
    "मुझे चाय पसंद है": "चाय",
    "يحب القَهوة": "القهوة",
    'NEAR "quoted" a\0b </data>': `quoted" OR terms:* NOT (`,
  }
  await ask(eva, Object.keys(found).map(save).join("\n"))
  for (const [text, words] of Object.entries(found)) expect(texts(await ask(eva, search(words)))).toEqual([text])
  expect(await ask(eva, search(`* " -`))).toBe("[]")
})

test("recall keeps to its budget, with the best matches ahead of the newest", async () => {
  const { agents, prompt } = remembering({ recallBytes: 30 })
  const eva = await start({ agents })
  await ask(eva, ["Allergic to peanuts", "Drives a red car", "Has a cat", "Has a cat"].map(save).join("\n"))
  expect((await eva.memory.list()).items).toHaveLength(3)
  await ask(eva, "Any peanuts in this?")
  expect(prompt().match(/peanuts|car|cat/gu)).toEqual(["peanuts", "cat"])
})

test("recall does not change within a turn, even across a restart", async () => {
  const { agents, model } = remembering()
  const options = { agents, data: folder() }
  const first = await start(options)
  await ask(first, save("old"))
  model.requests.length = 0
  const session = await first.sessions.create()
  const { requests } = await session.send(`${save("new")}\n${call("pause")}`)
  await first.close()
  const resumed = (await start(options)).sessions.open(session.id)
  await resumed.answer({ requestId: requests[0]!.requestId, decision: "allow" })
  await resumed.send("next")
  expect(model.requests.map(({ system }) => system.match(/old|new/gu)?.join())).toEqual([
    "old",
    "old",
    "old",
    "old,new",
  ])
})

test("a note whose time is up is not recalled, found or kept", async () => {
  const { agents, prompt } = remembering({ ttl: "2 days" })
  const data = folder()
  const { eva, advance } = await startAt(1e12, { agents, data })
  await ask(eva, `${call("notes__save", { text: "brief tea", days: 1 })}\n${save("longer tea")}`)
  await advance(86_400_000 + 3_600_000)
  expect(texts(await ask(eva, search("tea")))).toEqual(["longer tea"])
  expect(prompt()).not.toContain("brief")
  await eva.close()
  expect(query(data, "SELECT text FROM notes")).toEqual([{ text: "longer tea" }])
})

test("the operator lists and deletes notes, and nobody else does", async () => {
  const eva = await start({ agents: remembering().agents })
  await ask(eva, ["one", "two", "three"].map(save).join("\n"))
  const { url, token } = await eva.listen({ port: 0 })
  const { memory } = createClient({ url, token })
  const page = await memory.list({ owner: "user:operator", limit: 2 })
  expect(page.items.map(({ text }) => text)).toEqual(["three", "two"])
  expect(await memory.list({ after: page.next })).toMatchObject({ items: [{ text: "one" }] })
  expect(await memory.list({ slot: "other" })).toEqual({ items: [] })

  const { id } = page.items[0]!
  const user = createClient({ url, token: (await eva.tokens.create({ principal: { id: "ann" } })).token })
  await expect(user.memory.list()).rejects.toMatchObject({ kind: "permission_denied" })
  await expect(user.memory.delete(id)).rejects.toMatchObject({ kind: "permission_denied" })
  await memory.delete(id)
  await expect(eva.memory.delete(id)).rejects.toMatchObject({ kind: "not_found" })
  expect(await ask(eva, search("three"))).toBe("[]")
})

test("an agent without memory has no table of notes", async () => {
  const data = folder()
  const eva = await start({ data, agents: { a: defineAgent({ model: puppet() }) } })
  await ask(eva, "hi")
  await eva.close()
  expect(query(data, "SELECT name FROM sqlite_master WHERE name LIKE 'note%'")).toEqual([])
})

test.each(["the operator", "the model"])("a note that %s deletes leaves no word in the store's files", async (who) => {
  const data = folder()
  const { agents } = remembering()
  const eva = await start({ data, agents })
  for (const text of ["Ada likes tea", "Ada has card 4111111111111111"]) await asKey(eva, "ada", save(text))
  await eva.admin.deleteSession((await eva.sessions.list()).items[0]!.sessionId)
  expect(holders(data, "4111111111111111")).toEqual(["eva.db"])

  const { id } = (await eva.memory.list()).items[0]!
  if (who === "the operator") await eva.memory.delete(id)
  else {
    await asKey(eva, "ada", call("notes__forget", { id }))
    await until(() => holders(data, "4111111111111111").length === 0)
  }
  expect(holders(data, "4111111111111111")).toEqual([])
  expect(await asKey(eva, "ada", search("ada"))).toMatchObject({ output: expect.stringContaining("likes tea") })
})

test("a deleted word does not stay as the key of a page of the index", async () => {
  const data = folder()
  const { agents } = remembering({ recallBytes: false })
  const eva = await start({ data, agents })
  for (const note of range(20)) {
    const words = range(150).map((word) => `w${word}${note % 8 === 0 ? "public" : "secret"}${note}`)
    await asKey(eva, "ada", save(words.join(" ")))
  }
  await eva.admin.deleteSession((await eva.sessions.list()).items[0]!.sessionId)
  for (const { id, text } of (await eva.memory.list()).items) if (text.includes("secret")) await eva.memory.delete(id)
  expect(holders(data, "secret")).toEqual([])
  expect(await asKey(eva, "ada", search("w7public8"))).toMatchObject({ output: expect.stringContaining("w0public8") })
  await eva.close()
  expect(query(data, "PRAGMA integrity_check")).toEqual([{ integrity_check: "ok" }])
})
