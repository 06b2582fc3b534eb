import {
  always,
  defineActor,
  defineAgent,
  defineTool,
  defineWorkflow,
  EvaError,
  type Recording,
  scriptedModel,
} from "@evabus/runtime"
import * as Effect from "effect/Effect"
import * as Schema from "effect/Schema"
import { execFileSync } from "node:child_process"
import { once } from "node:events"
import { appendFileSync, createWriteStream, mkdtempSync, readdirSync, readFileSync, rmSync, writeSync } from "node:fs"
import { open, writeFile } from "node:fs/promises"
import { createServer } from "node:http"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { DatabaseSync } from "node:sqlite"
import { expect, onTestFinished, test, vi } from "vitest"
import { createTestRuntime, findOutsideFailures, reproduce, type TestRuntime } from "../src/index.ts"

type Options = Parameters<typeof reproduce>[1]
const retry = { attempts: 1 }

/** The recording of the newest dead letter of `actor`, after the scenario. */
const record = async (
  options: Options,
  actor: string,
  scenario: (eva: TestRuntime) => Promise<unknown>,
): Promise<Recording> => {
  await using eva = await createTestRuntime(options)
  await scenario(eva)
  await eva.advance("1 hour")
  return await eva.recording((await eva.dead(actor)).at(-1)!.id)
}

const sending = (payload: unknown) => (eva: TestRuntime) =>
  eva.publish({ topic: "/go", key: "k", tenant: "acme", payload })

/** A local server that drops each request, and counts them. */
const brokenServer = async (): Promise<{ url: string; requests: number }> => {
  const server = createServer((request) => (seen.requests++, request.socket.destroy())).listen(0, "127.0.0.1")
  await once(server, "listening")
  onTestFinished(() => void server.close())
  const seen = { url: `http://127.0.0.1:${Reflect.get(Object(server.address()), "port")}`, requests: 0 }
  return seen
}

test("an actor fails again on the state that it had then, with its steps and invocations answered from the record", async () => {
  const ran: Array<string> = []
  const rates = defineActor({ handle: () => (ran.push("rates"), 3) })
  const billing = (isFixed: boolean) =>
    defineActor({
      on: "/go",
      emits: "/billed",
      state: { total: 0 },
      async handle({ payload, id }, ctx) {
        const fee = await ctx.step("fee", () => (ran.push("fee"), 10))
        const rate = await ctx.invoke<number>({ target: { agent: "rates" }, input: payload })
        if (payload === 2 && !isFixed) throw new Error(`Stuck at ${ctx.state.total} in ${ctx.tenant} on ${id}`)
        ctx.state.total += fee * rate
        ctx.emit("/billed", ctx.state.total)
      },
    })
  const recording = await record({ actors: { billing: billing(false), rates } }, "billing", async (eva) => {
    for (const payload of [1, 2, 3]) await sending(payload)(eva)
  })
  ran.length = 0

  expect(recording.error.message).toMatch(/^Stuck at 30 in acme/u)
  await expect(reproduce(recording, { actors: { billing: billing(false), rates } })).rejects.toThrow(
    recording.error.message,
  )
  expect(await reproduce(recording, { actors: { billing: billing(true), rates } })).toMatchObject({
    stoppedAt: undefined,
    state: { total: 60 },
    published: [{ topic: "/billed", payload: 60 }],
  })
  expect(ran).toEqual([])
})

test("a recording holds no known secret, and still matches its invocations and its map", async () => {
  const secret = "a-secret-of-the-service"
  vi.stubEnv("SHOP_API_KEY", secret)
  onTestFinished(() => void vi.unstubAllEnvs())
  const echo = defineActor({ handle: ({ payload }) => payload })
  const flow = defineWorkflow({
    on: "/go",
    retry,
    async run({ payload }, ctx) {
      await ctx.step("token", () => `Use ${secret}`)
      await ctx.invoke({ target: { agent: "echo" }, input: payload })
      await ctx.map("each", [payload], () => 1)
      throw new Error(`Late, and ${Object(payload).accessToken} was refused`)
    },
  })
  const options = { actors: { echo }, workflows: { flow } }
  const nested = {
    "set-cookie": ["id=hunter3"],
    apiKey: { live: "hunter4" },
    secret: 24681357,
    accessToken: "hunter-five",
  }
  const recording = await record(options, "flow", sending({ note: secret, password: "hunter2", ...nested }))
  expect(JSON.stringify(recording)).not.toMatch(/hunter|a-secret-of|24681357/u)
  await expect(reproduce(recording, options)).rejects.toThrow("Late")
})

test("a fault in a step's own code passes once it is fixed, and the request that follows is not sent", async () => {
  const server = await brokenServer()
  const ship = (zip: (order: { address?: { zip: string } }) => unknown) => ({
    actors: {
      ship: defineActor({
        on: "/go",
        retry,
        handle: (event, ctx) =>
          ctx.step("ship", async () => (await fetch(`${server.url}/${String(zip(Object(event.payload)))}`)).status),
      }),
    },
  })
  const broken = ship((order) => order.address!.zip)
  const recording = await record(broken, "ship", sending({}))
  expect(await findOutsideFailures(recording, broken)).toMatchObject({ isSame: true, failsOutside: [] })
  const { stoppedAt } = await reproduce(
    recording,
    ship((order) => order.address?.zip),
  )
  expect(stoppedAt).toBe('the step "ship", which needs the network')
  expect(server.requests).toBe(0)
})

test("an error that came from outside is thrown again with its fields, and passes once it is handled", async () => {
  const server = await brokenServer()
  const charge = (): Promise<unknown> =>
    fetch(server.url).catch(() => Promise.reject(Object.assign(new Error("Declined"), { status: 402 })))
  const pay = (handled: number) => ({
    actors: {
      pay: defineActor({
        on: "/go",
        retry,
        handle: (_, ctx) =>
          ctx
            .step("charge", charge)
            .catch((error: { status: number }) => (error.status === handled ? null : Promise.reject(error))),
      }),
    },
  })
  const recording = await record(pay(0), "pay", sending(null))
  const { failsOutside, isSame } = await findOutsideFailures(recording, pay(0))
  expect([failsOutside, isSame]).toEqual([["charge"], true])
  expect(await reproduce(recording, { ...pay(402), failsOutside })).toMatchObject({ stoppedAt: undefined })
  expect(server.requests).toBe(1)
})

test("no file, program or database is touched, even by a timer that outlasts the test", async () => {
  const [dir, server] = [mkdtempSync(join(tmpdir(), "evabus-")), await brokenServer()]
  const database = new DatabaseSync(join(dir, "kept.db"))
  onTestFinished(() => (database.close(), rmSync(dir, { recursive: true })))
  const [released, late] = [Promise.withResolvers<void>(), Promise.withResolvers<unknown>()]
  const effects: Array<() => unknown> = [
    () => appendFileSync(join(dir, "a"), "x"),
    () => writeFile(join(dir, "b"), "x"),
    () => once(createWriteStream(join(dir, "c")).end("x"), "close"),
    () => execFileSync(process.execPath, ["-e", "fs.writeFileSync('d', '')"], { cwd: dir }),
    () => database.exec("CREATE TABLE made (id)"),
    () => void released.promise.then(() => setTimeout(() => void fetch(server.url).then(late.resolve, late.resolve))),
  ]
  const failing = defineActor({ on: "/go", retry, handle: () => Promise.reject(new Error("No")) })
  const recording = await record({ actors: { a: failing } }, "a", sending(null))
  const fixed = defineActor({
    on: "/go",
    handle: (_, ctx) =>
      Promise.all(
        effects.map((effect, index) =>
          ctx.step(`effect ${index}`, async () => {
            await effect()
          }),
        ),
      ),
  })

  expect((await reproduce(recording, { actors: { a: fixed } })).stoppedAt).toMatch(/^the step "effect/u)
  released.resolve()
  expect(await late.promise).toMatchObject({ message: "fetch failed" })
  expect([readdirSync(dir), database.prepare("SELECT * FROM sqlite_schema").all(), server.requests]).toEqual([
    ["kept.db"],
    [],
    0,
  ])
  await writeFile(join(dir, "afterwards"), "")
  expect(readdirSync(dir)).toContain("afterwards")
})

test("files and statements that were opened before the test are not written to either", async () => {
  const dir = mkdtempSync(join(tmpdir(), "evabus-"))
  onTestFinished(() => rmSync(dir, { recursive: true }))
  const path = join(dir, "audit.log")
  using database = new DatabaseSync(join(dir, "kept.db"))
  await using file = await open(path, "a")
  const stream = createWriteStream(path, { fd: file.fd, autoClose: false })
  database.exec("CREATE TABLE orders (id)")
  const insert = database.prepare("INSERT INTO orders VALUES (1)")
  const failing = defineActor({ on: "/go", retry, handle: () => Promise.reject(new Error("No")) })
  const recording = await record({ actors: { a: failing } }, "a", sending(null))
  const fixed = defineActor({
    on: "/go",
    async handle(_, ctx) {
      writeSync(file.fd, "a")
      await file.appendFile("b")
      await new Promise((resolve) => stream.write("c", resolve))
      await ctx.step("store", () => void insert.run())
    },
  })

  const { stoppedAt } = await reproduce(recording, { actors: { a: fixed } })
  expect([readFileSync(path, "utf8"), database.prepare("SELECT * FROM orders").all()]).toEqual(["", []])
  expect(stoppedAt).toBe('the step "store", which needs a database')
})

test("code that leaves the record before the failure does not pass", async () => {
  const named = (name: string, step: () => unknown) => ({
    actors: {
      a: defineActor({
        on: "/go",
        retry,
        handle: (_, ctx) => ctx.step(name, step).then(() => Promise.reject(new Error("No"))),
      }),
    },
  })
  const recording = await record(
    named("old", () => 1),
    "a",
    sending(null),
  )
  await expect(
    reproduce(
      recording,
      named("new", () => execFileSync(process.execPath, ["-v"])),
    ),
  ).rejects.toThrow('the recorded "old"')
  await expect(reproduce(recording, { actors: {} })).rejects.toThrow('There is no actor "a"')
  await expect(
    reproduce(
      {},
      named("old", () => 1),
    ),
  ).rejects.toThrow("This is not a recording")
})

test("a failed invocation fails again, and a fix may send another input", async () => {
  const strict = defineActor({
    handle: () => Promise.reject(new EvaError({ kind: "invalid_argument", message: "Not so" })),
  })
  const asking = (input: number) => ({
    actors: {
      strict,
      a: defineActor({ on: "/go", handle: (_, ctx) => ctx.invoke({ target: { agent: "strict" }, input }) }),
    },
  })
  const recording = await record(asking(1), "a", sending(null))
  await expect(reproduce(recording, asking(1))).rejects.toThrow("Not so")
  expect(await reproduce(recording, asking(2))).toMatchObject({ stoppedAt: "an invocation of strict" })
})

test("a batch, a timer and an Effect's step fail again", async () => {
  const a = defineActor({
    on: "/go",
    retry,
    batch: { size: 2, wait: "1 second" },
    handleBatch: (events, ctx) =>
      Effect.flatMap(ctx.effect.step("count", Effect.sync(Math.random)), (chance) =>
        Effect.die(new Error(`${events.length} at ${chance}`)),
      ),
  })
  const b = defineActor({
    on: "/go",
    retry,
    handle: (_, ctx) => ctx.timer.set("later", "1 minute", 7),
    onTimer: ({ name, payload }) => Promise.reject(new Error(`${name} ${JSON.stringify(payload)}`)),
  })
  for (const [actor, message] of [
    ["a", /^2 at/u],
    ["b", /^later 7/u],
  ] as const) {
    const recording = await record({ actors: { a, b } }, actor, (eva) =>
      Promise.all([sending(1)(eva), sending(2)(eva)]),
    )
    expect(recording.error.message).toMatch(message)
    await expect(reproduce(recording, { actors: { a, b } })).rejects.toThrow(recording.error.message)
  }
})

test("a step whose outcome is unknown passes once it is idempotent", async () => {
  const stepping = (idempotent: boolean, code: () => unknown) => ({
    actors: { a: defineActor({ on: "/go", handle: (_, ctx) => ctx.step("send", code, { idempotent }) }) },
  })
  const options = { ...stepping(false, () => new Promise(() => {})), patience: 1 }
  const recording = await record(options, "a", (eva) =>
    sending(null)(eva)
      .then(() => eva.settle())
      .then(() => eva.crash())
      .then(() => eva.restart()),
  )
  await expect(
    reproduce(
      recording,
      stepping(false, () => 1),
    ),
  ).rejects.toThrow("Outcome unknown")
  expect(
    await reproduce(
      recording,
      stepping(true, () => 1),
    ),
  ).toMatchObject({ stoppedAt: undefined })
})

test("a workflow gets its undone steps, its awaited event and its items back, and undoes nothing", async () => {
  const ran: Array<string> = []
  const fulfil = (isFixed: boolean) => ({
    workflows: {
      fulfil: defineWorkflow({
        on: "/go",
        emits: "/done",
        retry,
        async run(_, ctx) {
          const hold = await ctx.step("hold", () => (ran.push("hold"), Math.random()), {
            undo: () => void ran.push("undo"),
          })
          await ctx.sleep("rest", "1 minute")
          const paid = await ctx.waitFor("paid", "/paid")
          const labels = await ctx.map("labels", [1, 2], async (item, own) => {
            const label = await own.step("print", () => (ran.push("print"), item * 10))
            if (item === 2 && !isFixed) throw new Error(`${hold} ${JSON.stringify(paid?.payload)} ${label}`)
            return label
          })
          ctx.emit("/done", labels)
          await ctx.waitFor("delivered", "/delivered")
        },
      }),
    },
  })
  const recording = await record(fulfil(false), "fulfil", async (eva) => {
    await sending(null)(eva)
    await eva.advance("2 minutes")
    await eva.publish({ topic: "/paid", key: "k", tenant: "acme", payload: "cash" })
  })
  expect(ran.splice(0)).toContain("undo")

  await expect(reproduce(recording, fulfil(false))).rejects.toThrow(recording.error.message)
  expect(await reproduce(recording, fulfil(true))).toMatchObject({
    stoppedAt: "a wait that had not ended",
    published: [{ topic: "/done", payload: [10, 20] }],
  })
  expect(ran).toEqual([])
})

test("a failed undo passes once it is fixed", async () => {
  const undoing = (undo: () => unknown) => ({
    workflows: {
      flow: defineWorkflow({
        on: "/go",
        retry,
        run: (_, ctx) => ctx.step("hold", () => 1, { undo }).then(() => Promise.reject(new Error("Sold out"))),
      }),
    },
  })
  const broken = undoing(() => Promise.reject(new Error("Stuck")))
  const recording = await record(broken, "flow", sending(null))
  await expect(reproduce(recording, broken)).rejects.toThrow('The undo of "hold" failed. Stuck')
  expect(
    await reproduce(
      recording,
      undoing(() => {}),
    ),
  ).toMatchObject({ stoppedAt: undefined })
})

test("an agent gets its recorded replies, approvals and results, and passes once its tool is fixed", async () => {
  const ran: Array<string> = []
  const model = scriptedModel(({ lastText, toolResults }) => {
    ran.push("model")
    return lastText.includes("hello")
      ? "Hi"
      : { toolCalls: [{ name: toolResults.length === 0 ? "refund" : "lookup", input: { try: ran.length } }] }
  })
  const support = (lookup: () => unknown) => {
    const inputSchema = Schema.Struct({ try: Schema.Number })
    const tools = {
      refund: defineTool({ description: "Refund", inputSchema, approval: always(), execute: () => ran.push("refund") }),
      lookup: defineTool({ description: "Look up", inputSchema, execute: lookup }),
    }
    return { agents: { support: defineAgent({ on: "/go", model, tools, limits: { stepsPerTurn: 3 } }) } }
  }
  const broken = support(() => Promise.reject(new Error("No such column")))
  const recording = await record(broken, "support", async (eva) => {
    await sending("hello")(eva)
    await sending("refund")(eva)
    await eva.approve()
  })
  ran.length = 0

  expect(recording.turn).toMatchObject({
    before: { turn: 1 },
    replies: [{}, {}, {}],
    calls: [{ decision: "allow" }, {}, {}],
  })
  await expect(reproduce(recording, broken)).rejects.toThrow("limit of 3 steps")
  expect(
    (
      await reproduce(
        recording,
        support(() => "found"),
      )
    ).stoppedAt,
  ).toContain('the tool "lookup"')
  expect(ran).toEqual([])
})

test.each([
  ["a schema that refuses the answer", { outputSchema: Schema.Struct({ total: Schema.Number }) }],
  ["a message function that throws", { message: (): string => JSON.parse("{") }],
  ["an instructions function that throws", { instructions: (): string => JSON.parse("{") }],
])("an agent with %s fails in the same way, and passes without it", async (_, fault) => {
  const agent = { on: "/go", model: scriptedModel(() => '{"total":"12"}') }
  const broken = { agents: { a: defineAgent({ ...agent, ...fault }) } }
  const recording = await record(broken, "a", sending(null))
  await expect(reproduce(recording, broken)).rejects.toThrow(recording.error.message)
  await expect(reproduce(recording, { agents: { a: defineAgent(agent) } })).resolves.toBeDefined()
})

test("a provider's refusal comes again, and passes once the agent has a fallback", async () => {
  const model = scriptedModel(() => Promise.reject(new EvaError({ kind: "invalid_argument", message: "Too odd" })))
  const spare = { ...scriptedModel(["Fine"]), id: "spare/model" }
  const recording = await record({ agents: { a: defineAgent({ on: "/go", model }) } }, "a", sending(null))
  await expect(reproduce(recording, { agents: { a: defineAgent({ on: "/go", model }) } })).rejects.toThrow("Too odd")
  const fixed = { agents: { a: defineAgent({ on: "/go", model, fallback: [spare] }) } }
  expect(await reproduce(recording, fixed)).toMatchObject({ stoppedAt: "a call of spare/model" })
})
