import {
  type A2aAgentOptions,
  always,
  createRuntime,
  defineA2aAgent,
  defineAgent,
  defineTool,
  type RuntimeOptions,
  type Session,
} from "@evabus/runtime"
import type { RequestHandler } from "express"
import { spawn } from "node:child_process"
import { once } from "node:events"
import { mkdirSync, writeFileSync } from "node:fs"
import { join } from "node:path"
import { OAuth2Server } from "oauth2-mock-server"
import { expect, onTestFinished, test, vi } from "vitest"
import { bundled } from "../../../build/TestPrograms.ts"
import { folder, serve } from "../../daemon/test/harness.ts"
import { call, PATIENTLY, puppet, textIn } from "./kit.ts"
import { startRemote, type Work } from "./remote.ts"

type Settings = Omit<A2aAgentOptions, "description">

const start = async (remote: Settings, options: Extract<RuntimeOptions, { dir?: undefined }> = {}) => {
  const lead = defineAgent({ subagents: { researcher: defineA2aAgent({ description: "Finds out.", ...remote }) } })
  return (await serve({ logLevel: "none", model: puppet(), ...options, agents: { lead } })).eva
}

const begin = async (...given: Parameters<typeof start>): Promise<Session> => (await start(...given)).sessions.create()

const task = (message = "Count", more: object = {}): string => call("researcher", { message, ...more })
const finish = ({ status, text }: Work): void => status("COMPLETED", `Did ${text}`)
const forever = (): Promise<never> => new Promise(() => {})

const lastSaid = async (session: Session): Promise<string | undefined> => {
  const events = await Array.fromAsync(session.events({ follow: false }))
  return events.flatMap(({ type, data }) => (type === "message.completed" ? data.text : [])).at(-1)
}

const answer = async (session: Session, text: string) => {
  await expect.poll(async () => (await session.summary()).status, PATIENTLY).toBe("parked")
  const { requestId } = (await session.state()).requests.at(-1)!
  await session.answer({ requestId, answer: text })
}

test.each(["JSONRPC", "HTTP+JSON"] as const)(
  "a remote agent's artifacts are the call's result, over %s",
  async (binding) => {
    const gate = Promise.withResolvers<void>()
    let looks = 0
    const before: RequestHandler = ({ body, method, path }, _, next) => {
      if ((body?.method === "GetTask" || (method === "GET" && path.includes("/tasks/"))) && ++looks === 2)
        gate.resolve()
      next()
    }
    const remote = await startRemote(
      async ({ artifact, status }) => {
        artifact([{ text: "There are " }])
        await gate.promise
        artifact([{ text: "three." }, { data: { n: 3 } }], true)
        status("COMPLETED")
      },
      { binding, before },
    )
    const session = await begin({ url: remote.url }, { budgets: [{ usd: 1, per: "1 day" }] })
    expect((await session.send(task())).text).toBe(`There are three.\n{"n":3}`)
    expect(remote.received.map(({ parts }) => textIn(parts))).toEqual(["Count"])
  },
)

test("an agent that answers without a task is heard, also in the background", async () => {
  const session = await begin({ url: (await startRemote(finish, { reply: "Three." })).url })
  expect((await session.send(task())).text).toBe("Three.")
  expect((await session.send(task("Count", { background: true }))).text).toMatch(/^Started as s_/u)
  await expect.poll(() => lastSaid(session), PATIENTLY).toMatch(/has ended.*Three\./su)
})

test("its questions reach the parent's user, and the answers go to the same task", async () => {
  const remote = await startRemote(({ text, status }) =>
    text === "blue" ? status("COMPLETED", "Painted") : status("INPUT_REQUIRED", "Which colour?"),
  )
  const session = await begin({ url: remote.url })
  expect((await session.send(task("Paint"))).requests).toMatchObject([{ kind: "question", prompt: "Which colour?" }])
  for (const text of ["what?", "what?", "blue"]) await answer(session, text)
  await expect.poll(() => lastSaid(session), PATIENTLY).toBe("Painted")
  expect(remote.received.map(({ parts }) => textIn(parts))).toEqual(["Paint", "what?", "what?", "blue"])
  expect(new Set(remote.received.slice(1).map(({ taskId }) => taskId)).size).toBe(1)
})

test.each([
  ["FAILED", "The remote agent failed. No luck."],
  ["REJECTED", "The remote agent refused the task. No luck."],
  ["CANCELED", "The remote agent's task was cancelled. No luck."],
])("a task that ends as %s is an error for the parent's model", async (state, reason) => {
  const session = await begin({ url: (await startRemote(({ status }) => status(state, "No luck."))).url })
  expect((await session.send(task())).text).toBe(`The subagent did not finish. ${reason}`)
})

test.each([
  ["works", forever],
  ["asks", ({ status }: Work) => status("INPUT_REQUIRED", "Why?")],
])("cancelling the parent cancels a remote task that %s", async (_, behave) => {
  const remote = await startRemote(behave)
  const session = await begin({ url: remote.url })
  await session.post(task())
  await expect.poll(() => remote.received, PATIENTLY).toHaveLength(1)
  if (behave !== forever) await expect.poll(async () => (await session.summary()).status, PATIENTLY).toBe("parked")
  await session.cancel()
  const state = async () =>
    await (
      await fetch(`${remote.url}/api`, {
        method: "POST",
        headers: { "content-type": "application/json", "a2a-version": "1.0" },
        body: `{"jsonrpc":"2.0","id":1,"method":"ListTasks","params":{}}`,
      })
    ).text()
  await expect.poll(state, PATIENTLY).toContain("TASK_STATE_CANCELED")
})

/** Keeps a send's limit of `millis` from passing before the message has arrived. Gives the function that starts it. */
const holdSendLimit = (millis: number): (() => void) => {
  const [timeout, limit] = [AbortSignal.timeout.bind(AbortSignal), new AbortController()]
  const spy = vi.spyOn(AbortSignal, "timeout").mockImplementation((ms) => (ms === millis ? limit.signal : timeout(ms)))
  onTestFinished(() => spy.mockRestore())
  return () => void setTimeout(() => limit.abort(new DOMException("Too late", "TimeoutError")), millis)
}

test("a task that passes its timeout is cancelled", async () => {
  holdSendLimit(300)
  const remote = await startRemote(forever)
  const session = await begin({ url: remote.url, timeout: 300 })
  expect((await session.send(task())).text).toContain("longer than its timeout of 300 ms")
  await expect.poll(() => remote.cancelled, PATIENTLY).toHaveLength(1)
})

/** Lets the first `SendMessage` reach the agent, and calls `instead` in place of answering it. */
const losingTheAnswer = (instead: (cut: () => void) => void, { lists = true } = {}): RequestHandler => {
  let sends = 0
  return ({ body, socket }, response, next) => {
    if (body?.method === "ListTasks" && !lists)
      return void response.json({ jsonrpc: "2.0", id: body.id, error: { code: -32601, message: "No" } })
    if (body?.method === "SendMessage" && sends++ === 0)
      response.json = () => (instead(() => socket.destroy()), response)
    next()
  }
}

test("a message whose answer is lost is found again, and is not sent twice", async () => {
  const remote = await startRemote(finish, { before: losingTheAnswer((cut) => cut()) })
  expect((await (await begin({ url: remote.url })).send(task())).text).toBe("Did Count")
  expect(remote.received).toHaveLength(1)
})

test("the timeout also holds for an agent that takes the message and never answers, and its task is cancelled", async () => {
  const remote = await startRemote(forever, { before: losingTheAnswer(holdSendLimit(1000)) })
  const session = await begin({ url: remote.url, timeout: 1000 })
  expect((await session.send(task())).text).toMatch(/longer than its timeout of 1000 ms.*Outcome unknown/u)
  await expect.poll(() => remote.cancelled, PATIENTLY).toHaveLength(1)
})

test("a look at a task does not fetch what was sent, and an answer that is only in the history is found", async () => {
  const asked: Array<number | undefined> = []
  const before: RequestHandler = ({ body }, response, next) => {
    if (body?.method !== "GetTask") return next()
    const { id, historyLength } = body.params
    const state = asked.push(historyLength) > 1 ? "TASK_STATE_COMPLETED" : "TASK_STATE_WORKING"
    const history = historyLength ? [{ messageId: "m", role: "ROLE_AGENT", parts: [{ text: "Three." }] }] : []
    response.json({ jsonrpc: "2.0", id: body.id, result: { id, status: { state }, history } })
  }
  const session = await begin({ url: (await startRemote(forever, { before })).url })
  expect([(await session.send(task())).text, asked]).toEqual(["Three.", [0, 0, 1]])
})

test("if the agent cannot list its tasks, the model is told that the outcome is unknown", async () => {
  const remote = await startRemote(finish, { before: losingTheAnswer((cut) => cut(), { lists: false }) })
  expect((await (await begin({ url: remote.url })).send(task())).text).toContain("Outcome unknown")
  expect(remote.received).toHaveLength(1)
})

test("an outage of the remote agent is waited out", async () => {
  const failures = new Map([
    ["SendMessage", 1],
    ["GetTask", 2],
  ])
  const before: RequestHandler = ({ body }, response, next) => {
    const left = failures.get(body?.method) ?? 0
    failures.set(body?.method, left - 1)
    return left > 0 ? void response.sendStatus(503) : next()
  }
  const remote = await startRemote(finish, { before })
  expect((await (await begin({ url: remote.url })).send(task())).text).toBe("Did Count")
  expect(remote.received).toHaveLength(1)
})

test.each(["before the task's ID has come", "while the task works"])(
  "kill -9 %s sends the task once",
  async (moment) => {
    const [data, gate, due] = [folder(), Promise.withResolvers<void>(), Promise.withResolvers<void>()]
    const whenLooking: RequestHandler = ({ body }, _, next) => (body?.method === "GetTask" && due.resolve(), next())
    const before = moment.startsWith("before") ? losingTheAnswer(() => due.resolve()) : whenLooking
    const remote = await startRemote((work) => gate.promise.then(() => finish(work)), { before })
    const victim = spawn(process.execPath, [bundled(new URL("victim.ts", import.meta.url)), data, remote.url], {
      stdio: "inherit",
    })
    onTestFinished(() => void victim.kill("SIGKILL"))
    await due.promise
    victim.kill("SIGKILL")
    await once(victim, "close")
    gate.resolve()

    const eva = await start({ url: remote.url }, { data })
    const session = eva.sessions.open((await eva.sessions.list({ agent: "lead" })).items[0]!.sessionId)
    await expect.poll(() => lastSaid(session), PATIENTLY).toBe("Did Count")
    expect(remote.received).toHaveLength(1)
  },
)

test("files of the workspace and of the conversation go out, and the agent's come back", async () => {
  const remote = await startRemote(({ artifact, status }) => {
    artifact([
      { raw: btoa("a,b"), filename: "out.csv" },
      { url: "https://files.invalid/big.zip", filename: "big.zip" },
    ])
    status("COMPLETED")
  })
  const session = await begin({ url: remote.url })
  const upload = { type: "file", mediaType: "application/pdf", name: "order.pdf", data: btoa("%PDF") } as const
  await session.send([{ type: "text", text: call("write_file", { path: "notes.txt", content: "notes" }) }, upload])
  expect((await session.send(task("Read", { files: ["nope.txt"] }))).text).toMatch(/no file "nope.txt".*"order.pdf"/u)

  const { text } = await session.send(task("Read", { files: ["notes.txt", "order.pdf"] }))
  expect(text).toBe("[out.csv (text/csv) is attached.]\n\n[big.zip is at https://files.invalid/big.zip]")
  const sent = remote.received.flatMap(({ parts }) =>
    parts.map(({ filename, content }) => `${filename}:${Buffer.from(content?.value).toString()}`),
  )
  expect(sent).toEqual([":Read", "notes.txt:notes", "order.pdf:%PDF"])
  const last = (await session.state()).messages.findLast((message) => message.role === "tool")
  expect(Buffer.from(await session.file(last!.results[0]!.files![0]!.id)).toString()).toBe("a,b")
})

test("each user's own token goes with every request, and stays out of what the agent says", async () => {
  const seen = new Set<string | undefined>()
  const before: RequestHandler = ({ headers }, _, next) => (seen.add(headers.authorization), next())
  const remote = await startRemote(({ status }) => status("COMPLETED", `You sent ${[...seen].join()}`), { before })
  const eva = await start({
    url: remote.url,
    getToken: ({ principal }) => `key-of-${principal?.id}-at-${principal?.tenant}`,
  })
  const session = await eva.as({ id: "ann", tenant: "acme" }).sessions.create()
  expect((await session.send(task())).text).toBe("You sent Bearer [hidden]")
  expect([...seen]).toEqual(["Bearer key-of-ann-at-acme"])
})

test("a user who has to sign in is given the link, and the task is then sent", async () => {
  vi.stubEnv("EVA_SECRET_KEY", "a".repeat(64))
  const provider = new OAuth2Server()
  await provider.issuer.keys.generate("ES256")
  await provider.start(0, "127.0.0.1")
  onTestFinished(() => (vi.unstubAllEnvs(), provider.stop()))
  const base = `http://127.0.0.1:${provider.address().port}`
  const before: RequestHandler = ({ headers }, response, next) =>
    headers.authorization ? next() : void response.sendStatus(401)
  const remote = await startRemote(finish, { before })
  const oauth = { authorizationUrl: `${base}/authorize`, tokenUrl: `${base}/token`, clientId: "eva" }
  const session = await (await start({ url: remote.url, oauth })).as({ id: "ann" }).sessions.create()
  const { requests } = await session.send(task())
  expect(await (await fetch(/http\S+/u.exec(requests[0]!.prompt)![0])).text()).toContain("You are signed in")
  await answer(session, "done")
  await expect.poll(() => lastSaid(session), PATIENTLY).toBe("Did Count")
})

test("a refusal, a missing card and a card that points elsewhere each fail at once, with the cause", async () => {
  const outcome = async (settings: Settings): Promise<string> => (await (await begin(settings)).send(task())).text
  const refusing = await startRemote(finish, {
    before: ({ method }, response, next) => (method === "GET" ? next() : void response.sendStatus(401)),
  })
  expect(await outcome({ url: refusing.url })).toContain("answered HTTP 401")
  expect(await outcome({ url: `${refusing.url}/nobody` })).toContain("There is no agent card")
  expect(
    await outcome({ url: (await startRemote(finish, { endpoint: () => ({ protocolVersion: "0.3" }) })).url }),
  ).toContain("no interface for A2A 1.0")

  const other = await startRemote(finish)
  const { url } = await startRemote(finish, { endpoint: () => ({ url: `${other.url}/api` }) })
  expect(await outcome({ url })).toContain("add it to origins")
  expect(other.received).toEqual([])
  expect(await outcome({ url, origins: [other.url] })).toBe("Did Count")
})

test("policy can make the message wait for an approval", async () => {
  const remote = await startRemote(finish)
  const session = await begin({ url: remote.url }, { policy: { risk: { write: "ask" } } })
  const { requests } = await session.send(task())
  expect([requests, remote.received]).toMatchObject([[{ tool: "a2a_send", input: { message: "Count" } }], []])
  expect((await session.answer({ requestId: requests[0]!.requestId, decision: "allow" })).text).toBe("Did Count")
})

test("one evabus calls another from a project's folder, through a question and an approval", async () => {
  const refund = defineTool({ description: "Pay", approval: always(), execute: () => "paid" })
  const far = await serve({
    agents: { support: defineAgent({ description: "Helps.", a2a: true, model: puppet(), tools: { refund } }) },
  })
  const { token } = await far.eva.tokens.create({ principal: { id: "partner" } })
  const dir = folder()
  const settings = {
    description: "Refunds.",
    url: `${far.url}/a2a/support`,
    headers: { authorization: `Bearer ${token}` },
  }
  mkdirSync(join(dir, "agents/lead/subagents/researcher"), { recursive: true })
  writeFileSync(
    join(dir, "agents/lead/subagents/researcher/agent.ts"),
    `import { defineA2aAgent } from "evabus"\nexport default defineA2aAgent(${JSON.stringify(settings)})`,
  )
  const script = [
    {
      toolCalls: [
        { name: "researcher", input: { message: `${call("ask_question", { question: "Why?" })}\n${call("refund")}` } },
      ],
    },
    "Done",
  ]
  writeFileSync(
    join(dir, "agents/lead/agent.ts"),
    `import { defineAgent, scriptedModel } from "evabus"\nexport default defineAgent({ model: scriptedModel(${JSON.stringify(script)}) })`,
  )
  await using eva = await createRuntime({ dir, logLevel: "none" })
  const session = await eva.sessions.create()
  expect((await session.send("Go")).requests).toMatchObject([{ prompt: "Why?" }])
  await answer(session, "Broken")
  await expect
    .poll(async () => (await session.state()).requests[1]?.prompt, PATIENTLY)
    .toContain("refund waits for a person's approval")
  const answered = answer(session, "asked them")
  const [{ sessionId, requestId } = { sessionId: "", requestId: "" }] = (await far.eva.approvals.list()).items
  await far.eva.approvals.answer({ sessionId, requestId, decision: "allow" })
  await answered
  expect((await session.state()).messages[2]).toMatchObject({ results: [{ output: "Broken|paid" }] })
})

test.each<[object, string]>([
  [{ url: "ftp://agent.invalid" }, "url must be a URL"],
  [{ description: undefined }, "description"],
  [{ auth: "x" }, "auth"],
  [{ per: "user" }, "needs getToken"],
])("a mistake in a remote agent is refused at load: $1", async (more, message) => {
  await expect(start({ url: "https://agent.invalid", ...more })).rejects.toThrow(message)
})

test("a remote agent can only be a subagent", async () => {
  const agents = { far: defineA2aAgent({ description: "Far.", url: "https://agent.invalid" }) }
  await expect(createRuntime({ data: folder(), agents })).rejects.toThrow("can only be a subagent")
})
