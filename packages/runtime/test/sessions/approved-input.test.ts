import * as Schema from "effect/Schema"
import { randomUUID } from "node:crypto"
import { expect, test } from "vitest"
import { z } from "zod"
import { always, defineTool, type Json, once, scriptedModel, type Tool } from "../../src/index.ts"
import { folder, until } from "../helpers.ts"
import { calling, chat, dataOf, forever, seen } from "./kit.ts"

type Options = Partial<Tool<never, unknown>>

const allow = (requestId = "req_1") => ({ requestId, decision: "allow" }) as const

/** An agent whose model calls `wipe` with `input`. `got` has what each run was given. */
const wiping = (input: Json, options: Options, got: Array<unknown> = []) => {
  const base = defineTool({ description: "Wipes", approval: always(), execute: (given) => void got.push(given) })
  // Each test states its own schema, and some hand over what the types forbid.
  const wipe = { ...base, ...options } as Tool
  return { got, agent: { model: calling({ name: "wipe", input }), tools: { wipe } } }
}

/** Parks a call under one definition of the tool, and opens its session under another. */
const acrossDeploy = async (input: Json, before: Options, after: Options) => {
  const data = folder()
  const first = await chat(wiping(input, before).agent, { data })
  const { requests } = await first.session.send("go")
  await first.eva.close()
  const { got, agent } = wiping(input, after)
  const { eva } = await chat(agent, { data })
  return { got, shown: requests[0]!.input, session: eva.sessions.open(first.session.id) }
}

const folderSchema = (recursive: boolean) => z.object({ folder: z.string(), recursive: z.boolean().default(recursive) })

test("a request, the list of approvals and the log have the input that execute gets", async () => {
  const { got, agent } = wiping({ folder: "/tmp", dryRun: true }, { inputSchema: folderSchema(true) })
  const { eva, session } = await chat(agent)
  const { requests } = await session.send("go")
  const shown = [...requests, ...(await eva.approvals.list()).items, ...(await dataOf(session, "permission.requested"))]
  await session.answer(allow())
  expect(got).toEqual([{ folder: "/tmp", recursive: true }])
  expect(shown.map(({ input }) => input)).toEqual([got[0], got[0], got[0]])
})

test("a subagent's request reaches its parent with the input that execute gets", async () => {
  const { got, agent } = wiping({}, { inputSchema: folderSchema(true) })
  const model = scriptedModel(({ lastText, toolResults }) => {
    if (toolResults.length > 0) return "done"
    const call = lastText === "go" ? { name: "agent", input: { message: "wipe" } } : undefined
    return { toolCalls: [call ?? { name: "wipe", input: { folder: "/tmp", dryRun: true } }] }
  })
  const { session } = await chat({ ...agent, model })
  const [request] = (await session.send("go")).requests
  await session.answer(allow(request!.requestId))
  await seen(session, "turn.completed")
  expect([request!.via !== undefined, request!.input]).toEqual([true, { folder: "/tmp", recursive: true }])
  expect(got).toEqual([request!.input])
})

test("what a schema makes that is not JSON is shown as JSON, and execute gets the real thing after a restart", async () => {
  class Opaque {
    readonly #name: string
    constructor(name: string) {
      this.#name = name
    }
    name = (): string => this.#name
  }
  const inputSchema = z.object({
    at: z.string().transform((text) => new Date(text)),
    cents: z.string().transform(BigInt),
    tags: z.array(z.string()).transform((tags) => new Set(tags)),
    url: z.string().transform((text) => new URL(text)),
    who: z.string().transform((name) => new Opaque(name).name),
  })
  const input = { at: "2027-01-01", cents: "5", tags: ["a", "a"], url: "http://a.test/x/../y", who: "ann" }
  const { got, shown, session } = await acrossDeploy(input, { inputSchema }, { inputSchema })
  expect(shown).toEqual({ at: "2027-01-01T00:00:00.000Z", cents: "5", tags: ["a"], url: "http://a.test/y", who: "ann" })
  expect((await session.answer(allow())).stopReason).toBe("final")
  expect(got).toMatchObject([{ at: new Date("2027-01-01"), cents: 5n, tags: new Set(["a"]) }])
})

test.each([
  ["always()", always()],
  ["once()", once()],
  ["no approval", undefined],
])("a deploy that changes an approved input asks again, also under %s", async (_, approval) => {
  const { got, session } = await acrossDeploy(
    { folder: "/tmp" },
    { inputSchema: folderSchema(false) },
    { inputSchema: folderSchema(true), approval },
  )
  const { requests } = await session.answer(allow())
  expect([got, requests]).toMatchObject([
    [],
    [{ input: { recursive: true }, prompt: expect.stringContaining("changed") }],
  ])
  await session.answer(allow("req_2"))
  expect(got).toEqual([requests[0]!.input])
})

test("a default that differs at each parse runs as it was shown, with one request, over a restart too", async () => {
  const inputSchema = z.object({ id: z.string().default(randomUUID), euros: z.number().transform((n) => n * 100) })
  const { got, agent } = wiping({ euros: 1 }, { inputSchema })
  const { session } = await chat(agent)
  const { requests } = await session.send("go")
  expect([(await session.answer(allow())).stopReason, got]).toEqual(["final", [requests[0]!.input]])

  const later = await acrossDeploy({ euros: 1 }, { inputSchema }, { inputSchema })
  expect([(await later.session.answer(allow())).stopReason, later.got]).toEqual(["final", [later.shown]])
})

test("a default that has moved on at every start is asked about once more at most", async () => {
  const data = folder()
  const got: Array<unknown> = []
  const open = (day: number) =>
    chat(wiping({}, { inputSchema: z.object({ day: z.int().default(day) }) }, got).agent, { data })
  const { eva, session } = await open(1)
  await session.send("go")
  await eva.close()
  for (const day of [2, 3]) {
    const later = await open(day)
    await later.eva.sessions.open(session.id).answer(allow(`req_${day - 1}`))
    await later.eva.close()
  }
  expect(got).toEqual([{ day: 2 }])
})

test("a call that nobody is asked about runs with the input that its approval function saw and the log has", async () => {
  let parses = 0
  const judged: Array<unknown> = []
  const inputSchema = z.object({ n: z.int().transform((n) => n + ++parses) })
  const { got, agent } = wiping({ n: 0 }, { inputSchema, approval: (input: object) => judged.push({ ...input }) < 0 })
  const { session } = await chat(agent)
  await session.send("go")
  expect([got, judged, await dataOf(session, "permission.requested")]).toMatchObject([
    [{ n: 1 }],
    [{ n: 1 }],
    [{ input: { n: 1 } }],
  ])
})

test("a call that was cut off, and whose input a deploy has changed, says both", async () => {
  const data = folder()
  const before = wiping({ folder: "/" }, { inputSchema: folderSchema(false), approval: undefined, execute: forever })
  const first = await chat(before.agent, { data, limits: { drain: 0 } })
  await first.session.post("go")
  await seen(first.session, "tool.started")
  await first.eva.close()
  const { eva } = await chat(wiping({}, { inputSchema: folderSchema(true), approval: undefined }).agent, { data })
  await until(async () => (await eva.approvals.list()).items.length > 0)
  expect((await eva.approvals.list()).items).toMatchObject([{ outcomeUnknown: true, input: { recursive: true } }])
})

test("an approval function cannot change the input for the next function, the person or the tool", async () => {
  const inputSchema = z.object({ paths: z.array(z.string()).default(["a"]), at: z.int().transform((n) => new Date(n)) })
  const approval = [
    (input: z.output<typeof inputSchema>) => (input.paths.push("b"), input.at.setTime(5), false),
    (input: z.output<typeof inputSchema>) => (input.paths.length === 1 ? "ask" : "deny"),
  ] as const
  const { got, agent } = wiping({ at: 0 }, { inputSchema, approval })
  const { session } = await chat(agent)
  expect((await session.send("go")).requests).toMatchObject([{ input: { paths: ["a"] } }])
  await session.answer(allow())
  expect(got).toEqual([{ paths: ["a"], at: new Date(0) }])
})

// oxlint-disable-next-line typescript/no-explicit-any -- these functions read what no type declares
type Loose = Record<string, any>

const euros = { type: "object", properties: { euros: { type: "number" }, note: { type: "string" } } }
const order = z.object({
  items: z.array(z.object({ cents: z.int(), gift: z.boolean().optional() })),
  tags: z.record(z.string(), z.string()).default({}),
})
class Payment extends Schema.Class<Payment>("Payment")({
  euros: Schema.Finite,
  note: Schema.optionalKey(Schema.String),
}) {}
const payment = Schema.Struct({ payment: Payment })
const union = z.object({ to: z.union([z.object({ iban: z.string() }), z.object({ card: z.string() })]) })
const renamed = z.object({ euros: z.number() }).transform((input) => ({ cents: input.euros * 100 }))

const askedAbout = async (inputSchema: Options["inputSchema"], input: Json, approval: (input: Loose) => unknown) => {
  // The answers are those of a function that no compiler has checked.
  const { session } = await chat(wiping(input, { inputSchema, approval: approval as never }).agent)
  return (await session.send("go")).requests.map(({ prompt }) => prompt)
}

test.each<[string, Options["inputSchema"], Json, (input: Loose) => unknown]>([
  ["toolInput", euros, { euros: 9000 }, ({ toolInput }) => toolInput?.euros > 50],
  ["toolInput", euros, { euros: 9000 }, ({ toolInput }) => toolInput.euros > 50],
  ["toolInput", z.looseObject({}), {}, async (input) => (await Promise.resolve(input)).toolInput?.euros > 50],
  ["toolInput", z.record(z.string(), z.number()), { euros: 9000 }, ({ toolInput }) => toolInput?.euros > 50],
  ["toolName", undefined, {}, ({ toolName }) => toolName === "wipe"],
  ["items.0.price", order, { items: [{ cents: 1 }] }, ({ items }) => items.some((item: Loose) => item.price > 50)],
  ["payment.cents", payment, { payment: { euros: 1 } }, (input) => input.payment.cents > 50],
  ["euros", renamed, { euros: 9000 }, (input) => input.euros > 50],
])("an approval function that reads %s, which the input lacks, asks a person and says why", async (field, ...rest) => {
  expect(await askedAbout(...rest)).toEqual([expect.stringContaining(`read "${field}", which the input does not have`)])
})

test.each<[string, Options["inputSchema"], Json, (input: Loose) => unknown]>([
  ["an optional field", euros, {}, ({ note }) => note === "urgent"],
  [
    "an optional field of an item",
    order,
    { items: [{ cents: 1 }] },
    ({ items }) => items[0].gift === true || !!items[5],
  ],
  ["a record's key", order, { items: [] }, ({ tags }) => tags.urgent === "yes"],
  ["a field of a union's other member", union, { to: { iban: "x" } }, ({ to }) => to.card === "x"],
  ["a class's optional field", payment, { payment: { euros: 1 } }, (input) => input.payment.note === "x"],
  [
    "the whole input",
    order,
    { items: [{ cents: 1 }] },
    (input) => Promise.resolve(input).then((all) => !JSON.stringify(all)),
  ],
])("an approval function may read %s", async (_, ...rest) => {
  expect(await askedAbout(...rest)).toEqual([])
})
