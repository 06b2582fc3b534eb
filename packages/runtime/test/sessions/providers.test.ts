import { spawn } from "node:child_process"
import { once } from "node:events"
import { existsSync, readdirSync, readFileSync } from "node:fs"
import { join } from "node:path"
import { describe, expect, onTestFinished, test, vi } from "vitest"
import { bundled } from "../../../../build/TestPrograms.ts"
import {
  type Api,
  APIS,
  type ModelServer,
  type ServerOptions,
  startModelServer,
} from "../../../adapter-models/test/servers/index.ts"
import { type AgentOptions, defineAgent, defineTool, type Runtime, type Session } from "../../src/index.ts"
import { folder, start } from "../helpers.ts"
import { chat, dataOf, history, noting, resting } from "./kit.ts"
import { ledgerAgent, type Scene } from "./victim.ts"

const serve = async (api: Api, options?: ServerOptions): Promise<ModelServer> => {
  const server = await startModelServer(api, options)
  onTestFinished(() => server.close())
  return server
}

/** Calls these tools when told "go", and otherwise repeats their results or the message. */
const calls = (...names: Array<string>): ServerOptions => ({
  script: ({ lastText, toolResults }) =>
    toolResults.length === 0 && lastText === "go"
      ? { reasoning: "Let me see.", text: "On it.", toolCalls: names.map((name) => ({ name })) }
      : toolResults.join(" | ") || lastText,
})

const chatOn = (server: ModelServer, agent: AgentOptions = {}, data?: string): ReturnType<typeof chat> =>
  chat(
    { model: `local/${server.model}`, retry: { delay: 1 }, ...agent },
    { data, providers: { local: server.provider } },
  )

const stage = async (api: Api, ...tools: Array<string>): Promise<{ server: ModelServer; scene: Scene }> => {
  const server = await serve(api, calls(...tools))
  return { server, scene: { data: folder(), provider: server.provider, model: server.model } }
}

const crash = async (scene: Scene): Promise<void> => {
  const script = bundled(new URL("victim.ts", import.meta.url))
  const child = spawn(process.execPath, [script, JSON.stringify(scene)], { stdio: "inherit" })
  onTestFinished(() => void child.kill("SIGKILL"))
  expect(await once(child, "close")).toEqual([null, "SIGKILL"])
}

const restart = async (scene: Scene): Promise<{ eva: Runtime; session: Session }> => {
  const eva = await start({ data: scene.data, providers: { local: scene.provider }, agents: { a: ledgerAgent(scene) } })
  const session = eva.sessions.open((await eva.sessions.list()).items[0]!.sessionId)
  await resting(session)
  return { eva, session }
}

const runs = ({ data }: Scene): Array<string> =>
  existsSync(join(data, "runs")) ? readFileSync(join(data, "runs"), "utf8").trim().split("\n") : []

describe("after kill -9", () => {
  test("a parked approval is still good, each tool runs once, and results keep the calls' order", async () => {
    const { server, scene } = await stage("anthropic", "pay", "look")
    await crash({ ...scene, killAt: "session.waiting" })
    const { eva, session } = await restart(scene)
    expect((await eva.approvals.list()).items).toMatchObject([{ requestId: "req_1", tool: "pay" }])
    expect(await session.answer({ requestId: "req_1", decision: "allow" })).toMatchObject({
      text: "pay done | look done",
    })
    expect(runs(scene).map((line) => line.split(" ")[0])).toEqual(["look", "pay"])
    expect(server.refusals).toEqual([])
  })

  const points = ["user.message", "context.built", "model.delta", "actions.requested", "tool.started", "action.result"]
  test.each(points.map((type, index) => [type, APIS[index % APIS.length]!] as const))(
    "at %s, the turn ends and %s accepts the history",
    async (killAt, api) => {
      const { server, scene } = await stage(api, "look", "look")
      await crash({ ...scene, killAt })
      const { eva, session } = await restart(scene)
      for (const { requestId } of (await eva.approvals.list()).items)
        await session.answer({ requestId, decision: "deny" })
      expect(await session.send("again")).toMatchObject({ stopReason: "final", text: "again" })
      expect(await dataOf(session, "action.result")).toHaveLength(2)
      expect(new Set(runs(scene)).size).toBe(runs(scene).length)
      expect(server.refusals).toEqual([])
    },
  )

  test("a tool that was cut off waits for a person, who can run it again", async () => {
    const { scene } = await stage("openai-chat", "crash")
    await crash(scene)
    const { eva, session } = await restart(scene)
    expect((await eva.approvals.list()).items).toMatchObject([{ tool: "crash", outcomeUnknown: true }])
    expect(runs(scene)).toHaveLength(1)
    expect(await session.answer({ requestId: "req_1", decision: "allow" })).toMatchObject({ text: "survived" })
    expect(runs(scene)).toHaveLength(2)
  })

  test("an idempotent tool runs again by itself, with the same key", async () => {
    const scene = { ...(await stage("openai-chat", "crash")).scene, idempotent: true }
    await crash(scene)
    const { session } = await restart(scene)
    expect(await dataOf(session, "action.result")).toMatchObject([{ status: "ok", output: "survived" }])
    expect(runs(scene)).toEqual([runs(scene)[0], runs(scene)[0]])
  })
})

describe.each(APIS)("through the SDK of %s", (api) => {
  test("a cancel after any event, or a tool that throws, leaves a history that is accepted", async () => {
    const server = await serve(api, calls("look", "fail"))
    const fail = defineTool({ description: "Fails", execute: () => Promise.reject(new Error("broken")) })
    const { eva, session: whole } = await chatOn(server, {
      reasoning: "low",
      tools: { look: noting([], "look"), fail },
    })
    expect((await whole.send("go")).text).toMatch(/look.*The tool failed\. broken/u)
    const endings = new Set<string>()
    for (let count = (await history(whole)).length; count > 0; count--) {
      const session = await eva.sessions.create({ message: "go" })
      let left = count
      for await (const { type } of session.events()) if (--left === 0 || type === "session.waiting") break
      await session.cancel()
      expect((await session.send("again")).stopReason).toBe("final")
      endings.add((await dataOf(session, "turn.completed"))[0]!.stopReason)
    }
    expect(endings).toContain("cancelled")
    expect(server.refusals).toEqual([])
  })

  test("reasoning goes back unchanged after a restart, and never to another model", async () => {
    const data = folder()
    const server = await serve(api, calls("look"))
    const agent = { reasoning: "low", tools: { look: noting([], "look") } } as const
    const first = await chatOn(server, agent, data)
    await first.session.send("go")
    const signatures = (): Array<string> =>
      JSON.stringify(server.requests.at(-1)!.body).match(/\+\/[\w+/]{43}=/gu) ?? []
    const before = signatures()
    // Chat completions have reasoning text, but no signatures.
    expect(before.length > 0).toBe(api !== "openai-chat")
    await first.eva.close()

    const second = await chatOn(server, agent, data)
    await second.eva.sessions.open(first.session.id).send("more")
    expect(signatures()).toEqual(before)
    await second.eva.close()

    const other = await serve(APIS[(APIS.indexOf(api) + 1) % APIS.length]!)
    const third = await chatOn(other, agent, data)
    expect((await third.eva.sessions.open(first.session.id).send("more")).stopReason).toBe("final")
    const sent = JSON.stringify(other.requests[0]!.body)
    for (const secret of [...before, "Let me see."]) expect(sent).not.toContain(secret)
    expect([...server.refusals, ...other.refusals]).toEqual([])
  })

  test("call IDs that are missing or reused become unique in the session", async () => {
    const server = await serve(api)
    const step = (...ids: Array<string>) => ({ toolCalls: ids.map((id) => ({ name: "look", id })) })
    server.enqueue(step("same", "other"), step("same"), step(api === "openai-chat" ? "" : "other", "same"), "done")
    const ran: Array<string> = []
    const { session } = await chatOn(server, { tools: { look: noting(ran, "look") } })
    expect((await session.send("go")).text).toBe("done")
    expect(new Set((await dataOf(session, "action.result")).map(({ callId }) => callId)).size).toBe(5)
    expect([ran.length, server.refusals]).toEqual([5, []])
  })

  test("a stall, a stream with no end and a lost socket are retried, and their text is not in the answer", async () => {
    const server = await serve(api, { script: () => "whole" })
    server.enqueue(...(["stall", "end", "reset"] as const).map((cut) => ({ text: "half an answer", cut })))
    const { session } = await chatOn(server, { stallTimeout: 1000, retry: { delay: 1, attempts: 20 } })
    expect(await session.send("go")).toMatchObject({ stopReason: "final", text: "whole" })
    expect((await dataOf(session, "model.retried")).map(({ error }) => error.kind)).toEqual(
      expect.arrayContaining(["timeout", "unavailable"]),
    )
    expect(JSON.stringify((await session.state()).messages)).not.toContain("half")
    expect(server.refusals).toEqual([])
  })

  test("an overflow compacts once, and a rate limit after it is waited out", async () => {
    const server = await serve(api)
    const { session } = await chatOn(server)
    await session.send("word ".repeat(2000))
    server.enqueue({ fail: "overflow" }, "A summary.", { fail: "rate-limit", retryAfterSeconds: 1 }, "done")
    expect(await session.send("more")).toMatchObject({ stopReason: "final", text: "done" })
    expect(await dataOf(session, "context.compacted")).toMatchObject([{ summary: "A summary." }])
    expect((await dataOf(session, "model.retried")).map(({ delayMs }) => delayMs)).toEqual([0, 1000])
    const events = await history(session)
    const timeOf = (type: string): number => events.findLast((event) => event.type === type)!.time
    expect(timeOf("message.completed") - timeOf("context.compacted")).toBeGreaterThan(500)
    expect(server.refusals).toEqual([])
  })

  test("half a surrogate pair, from a user or a tool, does not poison the history", async () => {
    const server = await serve(api)
    server.enqueue({ toolCalls: [{ name: "half" }] })
    const { session } = await chatOn(server, { tools: { half: noting([], "half", { execute: () => "\uD83D" }) } })
    expect((await session.send("a \uD83D")).stopReason).toBe("final")
    expect(server.refusals).toEqual([])
  })

  test("a wrong key gives one clear message, one request, and is stored nowhere", async () => {
    const [data, apiKey] = [folder(), "sk-wrong-5f2c9a7e41d0"]
    const server = await serve(api)
    const { eva, session } = await chat(
      { model: `local/${server.model}` },
      { data, providers: { local: { ...server.provider, apiKey } } },
    )
    expect(await session.send("go")).toMatchObject({
      stopReason: "error",
      error: { kind: "unauthenticated", message: expect.stringMatching(/key/iu) },
    })
    expect(server.refusals).toEqual(["Wrong key"])
    expect(JSON.stringify(await history(session))).not.toContain(apiKey)
    await eva.close()
    for (const file of readdirSync(data)) expect(readFileSync(join(data, file)).includes(apiKey)).toBe(false)
  })
})

test("streamed calls with no index, no ID, or the same index are told apart", async () => {
  const server = await serve("openai-chat")
  const chunk = (delta: object, finish_reason: string | null = null) => ({
    choices: [{ index: 0, delta, finish_reason }],
  })
  const call = (name: string, more: object) =>
    chunk({ tool_calls: [{ type: "function", function: { name, arguments: "{}" }, ...more }] })
  server.enqueue({
    events: [
      call("a", { index: 0, id: "x" }),
      call("b", { index: 0, id: "y" }),
      call("c", {}),
      chunk({}, "tool_calls"),
      "[DONE]",
    ],
  })
  const ran: Array<string> = []
  const { session } = await chatOn(server, { tools: { a: noting(ran, "a"), b: noting(ran, "b"), c: noting(ran, "c") } })
  expect((await session.send("go")).stopReason).toBe("final")
  expect([server.requests[1]!.toolResults, server.refusals]).toEqual([["a", "b", "c"], []])
})

test.each(["tool_use_failed", "json_validate_failed", "output_parse_failed"])(
  "a 400 with the code %s is sampled again with the whole history, also in a first turn",
  async (code) => {
    const server = await serve("openai-chat")
    const refusal = { http: { status: 400, body: { error: { message: "No.", type: "invalid_request_error", code } } } }
    const { session } = await chatOn(server)
    for (const text of ["one", "two"]) {
      server.enqueue(refusal, refusal, refusal)
      expect(await session.send(text)).toMatchObject({ text: "ok" })
    }
    const { compaction, omitted } = await session.state()
    expect([server.requests.length, compaction, omitted]).toEqual([8, undefined, undefined])
  },
)

test("a 400 in unknown words that comes only once is sampled again, and costs no history", async () => {
  const server = await serve("openai-chat")
  const { session } = await chatOn(server)
  await session.send("one")
  server.enqueue({ http: { status: 400, body: { error: { message: "Nein." } } } })
  expect(await session.send("two")).toMatchObject({ text: "ok" })
  expect([server.requests.length, (await session.state()).compaction]).toEqual([3, undefined])
})

test("a missing key names its variable, and nothing is sent", async () => {
  const server = await serve("anthropic")
  vi.stubEnv("ANTHROPIC_API_KEY", undefined).stubEnv("ANTHROPIC_BASE_URL", server.provider.baseUrl)
  onTestFinished(() => void vi.unstubAllEnvs())
  const eva = await start({ agents: { a: defineAgent({ model: `anthropic/${server.model}` }) } })
  const session = await eva.sessions.create()
  expect((await session.send("go")).error?.message).toContain("ANTHROPIC_API_KEY")
  expect([await dataOf(session, "model.retried"), server.requests, server.refusals]).toEqual([[], [], []])
})

test.each(APIS)("%s: a refusal ends the turn with an error, and is neither retried nor kept", async (api) => {
  const server = await serve(api)
  server.enqueue({ text: "First, take", finish: "refusal" })
  const { session } = await chatOn(server)
  expect(await session.send("One")).toMatchObject({ stopReason: "error", error: { kind: "permission_denied" } })
  expect(await session.send("Two")).toMatchObject({ stopReason: "final", text: "ok" })
  expect([server.requests.length, server.refusals]).toEqual([2, []])
  expect(JSON.stringify(server.requests[1]?.body)).not.toContain("First, take")
})

test.each(APIS)("%s: an image that a tool attaches reaches the model", async (api) => {
  const server = await serve(api, {
    script: ({ body }) => (JSON.stringify(body).includes(btoa("a png")) ? "Seen." : "Nothing."),
  })
  server.enqueue({ reasoning: "Let me see.", toolCalls: [{ name: "shoot" }] })
  const shoot = defineTool({
    description: "Takes a screenshot",
    execute: (_, ctx) => (ctx.attach({ type: "image", mediaType: "image/png", data: btoa("a png") }), "Taken."),
  })
  const { session } = await chatOn(server, { tools: { shoot }, reasoning: "low" })
  expect([(await session.send("Look")).text, server.refusals]).toEqual(["Seen.", []])
})
