import { spawn } from "node:child_process"
import { once } from "node:events"
import { readdirSync, readFileSync } from "node:fs"
import { join } from "node:path"
import { expect, test } from "vitest"
import { bundled } from "../../../../build/TestPrograms.ts"
import { defineActor, defineAgent, type Runtime, scriptedModel } from "../../src/index.ts"
import { folder, logged, query, start, until } from "../helpers.ts"
import { fill, program } from "./tenants-program.ts"

/** The files in a data folder that hold `text`. */
const filesWith = (data: string, text: string): Array<string> =>
  readdirSync(data, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile() && readFileSync(join(entry.parentPath, entry.name)).includes(text))
    .map(({ name }) => name)

const belongings = async (eva: Runtime, tenant: string) => ({
  events: (await logged(eva)).filter((event) => event.tenant === tenant).length,
  state: await eva.state("keeper", `${tenant}-key`, { tenant }),
  timers: (await eva.inspect.timers({ tenant })).items.length,
  letters: (await eva.deadLetters({ tenant })).items.length,
  runs: (await eva.runs.list({ tenant })).items.length,
  sessions: (await eva.sessions.list({ tenant })).items.length,
  approvals: (await eva.approvals.list({ tenant })).items.length,
  notes: (await eva.memory.list({ tenant })).items.length,
  tokens: (await eva.tokens.list()).filter(({ principal }) => principal.tenant === tenant).length,
})

const NOTHING = { events: 0, state: "", timers: 0, letters: 0, runs: 0, sessions: 0, approvals: 0, notes: 0, tokens: 0 }

const counts = async (eva: Runtime) =>
  // A shared mailbox counts an erased event until it comes to it.
  (await eva.status()).subscriptions
    .filter(({ name }) => name !== "pausedForAll")
    .map(({ name, backlog, waiting, blockedKeys, deadLetters }) => [name, backlog, waiting, blockedKeys, deadLetters])

// The state of a shared instance is not any tenant's, and neither is its key.
const { total: _, ...separate } = program.actors

test("deleting a tenant stops its work, leaves no byte of it, and changes nothing of another's", async () => {
  const data = folder()
  const eva = await start({ ...program, actors: separate, data })
  await fill(eva, "globex", 10)
  await until(async () => (await belongings(eva, "globex")).timers === 6)
  const before = [await belongings(eva, "globex"), await counts(eva)]
  await fill(eva, "acme", 9000)
  const waiting = eva.invoke({ target: { agent: "stuck" }, key: "other", tenant: "acme" })
  expect(filesWith(data, "acmesecret")).not.toEqual([])

  expect(await eva.tenants.delete("acme")).toMatchObject({
    sessions: 1,
    states: 2,
    notes: 1,
    tokens: 1,
    compacted: true,
  })
  expect(await waiting).toMatchObject({ status: "cancelled", error: { message: "The tenant was deleted." } })
  expect(filesWith(data, "acme")).toEqual([])
  expect(await belongings(eva, "acme")).toEqual(NOTHING)
  expect([await belongings(eva, "globex"), await counts(eva)]).toEqual(before)

  await eva.admin.resume("pausedForAll")
  await until(async () => (await eva.status()).subscriptions.find(({ name }) => name === "pausedForAll")?.backlog === 0)

  await fill(eva, "acme", 0)
  expect(await eva.state("keeper", "acme-key", { tenant: "acme" })).toBe('"acmesecret"')
})

test("one key has a workspace in each tenant, and deleting a tenant erases only its own", async () => {
  const model = scriptedModel(({ lastText, toolResults: [result] }) => {
    if (result) return result.text
    const name = lastText.includes("read") ? "read_file" : "write_file"
    return { toolCalls: [{ name, input: { path: "a.txt", ...(name === "write_file" && { content: lastText }) } }] }
  })
  const data = folder()
  const eva = await start({ data, agents: { a: defineAgent({ model }) } })
  const say = async (tenant: string, input: string): Promise<string> =>
    JSON.stringify(await eva.invoke({ target: { agent: "a" }, key: "k", tenant, input }))
  await say("acme", "acmesecret")
  expect(await say("globex", "read")).not.toContain("acmesecret")
  await say("globex", "globexsecret")
  expect(await say("acme", "read")).toContain("acmesecret")
  await eva.tenants.delete("acme")
  expect([filesWith(data, "acmesecret"), await say("globex", "read")]).toEqual([
    [],
    expect.stringContaining("globexsecret"),
  ])
})

test("a deletion ends though the tenant's handlers and senders would go on for ever", async () => {
  const data = folder()
  const loop = { maxHops: 1e9, budget: 1e9 }
  const eva = await start({
    data,
    actors: { spin: defineActor({ on: "/spin", loop, handle: (_, ctx) => ctx.emit("/spin") }) },
  })
  const send = (): Promise<unknown> => eva.publish({ topic: "/spin", tenant: "acme" })
  await send()
  const refusal = (async () => {
    for (;;) await send()
  })().catch((error: unknown) => error)
  await eva.tenants.delete("acme")
  expect(await refusal).toMatchObject({ kind: "conflict", message: 'The tenant "acme" is being deleted.' })
  expect(await logged(eva)).toEqual([])
  expect(filesWith(data, "acme")).toEqual([])
})

test("a deletion that kill -9 cut off is finished by the next start, and none of the tenant's work runs first", async () => {
  const data = folder()
  const script = bundled(new URL("tenants-program.ts", import.meta.url))
  const child = spawn(process.execPath, [script, data], { stdio: "inherit" })
  expect((await once(child, "close"))[1]).toBe("SIGKILL")
  expect(query(data, "SELECT tenant FROM closed_tenants")).toEqual([{ tenant: "acme" }])

  const began: Array<unknown> = []
  const stuck = defineActor({ on: "/stuck", handle: (_, ctx) => void began.push(ctx.tenant) })
  const eva = await start({ ...program, actors: { ...program.actors, stuck }, data })
  await until(() => filesWith(data, "acmesecret").length === 0 && began.length === 2)
  expect(began).toEqual(["globex", "globex"])
  expect(await belongings(eva, "acme")).toEqual(NOTHING)
  expect(await belongings(eva, "globex")).toMatchObject({
    state: '"globexsecret"',
    letters: 3,
    runs: 2,
    approvals: 1,
    notes: 1,
  })
  expect(await eva.state("total", "acme-key")).toBe(2)
}, 60_000)
