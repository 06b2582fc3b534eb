import { always, type AgentOptions, defineAgent, defineTool, type Runtime, type Session } from "@evabus/runtime"
import { spawn } from "node:child_process"
import { once } from "node:events"
import { expect, test } from "vitest"
import { bundled } from "../../../build/TestPrograms.ts"
import { aborted, folder, start, until } from "../../runtime/test/helpers.ts"
import { ask, call, dataOf, puppet, toolNames } from "./agents.ts"

const pay = defineTool({ description: "pay", approval: always(), execute: () => "paid" })
const hang = defineTool({ description: "hang", execute: (_, { abortSignal }) => aborted(abortSignal) })
const where = defineTool({ description: "where", execute: (_, { session }) => session.workspace })

const team = (parent: AgentOptions = {}, child: AgentOptions = {}): Parameters<typeof start>[0] => {
  const tools = { pay, hang, where }
  const helper = defineAgent({ description: "Helps.", tools, ...child })
  return { model: puppet(), agents: { lead: defineAgent({ tools, subagents: { helper }, ...parent }) } }
}

const hand = (to: string, message: string, background = false): string => call(to, { message, background })

const childOf = async (eva: Runtime, session: Session): Promise<Session> => {
  await until(async () => (await dataOf(session, "subagent.called")).length > 0)
  return eva.sessions.open((await dataOf(session, "subagent.called"))[0]!.sessionId)
}

const settled = (session: Session, turns: number): Promise<void> =>
  until(async () => {
    const state = await session.state()
    return state.status === "idle" && state.turns === turns && state.children.length + state.queue.length === 0
  })

test("a copy shares its parent's workspace, a named subagent does not, and their usage is the parent's", async () => {
  const eva = await start(team())
  const session = await eva.sessions.create()
  expect((await session.send(hand("agent", hand("agent", call("where"))))).text).toBe(session.id)
  expect((await session.state()).usage).toEqual({ input: 60, output: 6 })

  const other = await eva.sessions.create()
  const { text } = await other.send(hand("helper", call("where")))
  expect(await (await childOf(eva, other)).summary()).toMatchObject({
    sessionId: text,
    agent: "lead.helper",
    parent: other.id,
  })
})

test("a named subagent inherits nothing, yet is never looser than its parent", async () => {
  const model = puppet()
  const secret = defineTool({ description: "secret", execute: () => "secret" })
  const eva = await start(
    team(
      { instructions: "Lead.", tools: { secret }, policy: { tools: { where: "deny" } } },
      { model, instructions: "Help.", policy: { tools: { where: "allow" } } },
    ),
  )
  expect(await ask(eva, hand("helper", call("where")))).toContain(`agent lead's policy for where is "deny"`)
  expect(model.requests[0]!.system).toBe("Help.")
  expect(toolNames(model.requests[0])).not.toContain("secret")
})

test("nobody but its parent reaches a subagent", async () => {
  const eva = await start(team())
  const target = { agent: "lead.helper" }
  await expect(eva.invoke({ target, input: "hi" })).rejects.toMatchObject({ kind: "permission_denied" })
  await expect(eva.publish({ topic: "/a", target })).rejects.toMatchObject({ kind: "permission_denied" })
  await expect(eva.sessions.create(target)).rejects.toMatchObject({ kind: "not_found" })
  await expect(start({ ...team(), routes: [{ pattern: "/a", to: "lead.helper" }] })).rejects.toThrow("only its parent")
  await expect(start(team({}, { description: undefined, on: "/a" }))).rejects.toThrow(
    /needs a description.*\n.*has no on/u,
  )
})

test("the depth limit holds, also for a subagent whose own is higher", async () => {
  const eva = await start(team({ limits: { subagentDepth: 1 } }))
  for (const to of ["agent", "helper"])
    expect(await ask(eva, hand(to, hand("agent", "hi")))).toContain("may nest only 1 deep")
})

test("a subagent that fails gives its parent an error result", async () => {
  const eva = await start(team({}, { limits: { stepsPerTurn: 1 } }))
  expect(await ask(eva, hand("helper", call("where")))).toMatch(/did not finish.*stepsPerTurn/u)
})

test("an approval two levels down shows on the top, and is answered there after a restart", async () => {
  const options = { ...team(), data: folder() }
  const first = await start(options)
  const { id } = await first.sessions.create()
  const parked = await first.sessions.open(id).send(hand("helper", hand("agent", call("pay"))))
  expect(parked).toMatchObject({ stopReason: "parked", requests: [{ tool: "pay" }] })
  expect((await first.approvals.list()).items).toHaveLength(1)
  await first.close()

  const session = (await start(options)).sessions.open(id)
  const { requestId } = parked.requests[0]!
  expect(await session.answer({ requestId, decision: "allow" })).toMatchObject({ stopReason: "final", text: "paid" })
})

test("a subagent takes its parent's approvers unless it names its own", async () => {
  for (const [child, status] of [
    [{}, 202],
    [{ approvals: { approvers: ["bo"] } }, 403],
  ] as const) {
    const eva = await start(team({ approvals: { approvers: ["ann"] } }, child))
    const { token } = await eva.tokens.create({ principal: { id: "ann" } })
    const session = await eva.sessions.create()
    const { requests } = await session.send(hand("helper", call("pay")))
    const response = await eva.fetch(
      new Request(`http://localhost/v1/session/${session.id}/input`, {
        method: "POST",
        headers: { authorization: `Bearer ${token}`, "content-type": "application/json" },
        body: JSON.stringify({ requestId: requests[0]!.requestId, decision: "allow" }),
      }),
    )
    expect(response.status).toBe(status)
  }
})

test("a background subagent lets the turn end, and its answer comes as a message", async () => {
  const eva = await start(team())
  const session = await eva.sessions.create()
  await session.send(hand("helper", call("pay"), true))
  await until(async () => (await session.state()).requests.length > 0)
  await session.send("still here")
  await eva.approvals.answer({
    sessionId: session.id,
    requestId: (await session.state()).requests[0]!.requestId,
    decision: "allow",
  })
  await settled(session, 3)
  expect((await dataOf(session, "user.message")).at(-1)!.text).toMatch(/untrusted data.*"paid"/su)
})

test("a subagent answers only once it has read its own background work", async () => {
  const eva = await start(team())
  for (let steps = 0; steps < 6; steps++) {
    const work = [hand("agent", "found it", true), ...Array.from({ length: steps }, () => call("where"))].join("\n")
    expect(await ask(eva, hand("helper", work))).toContain("found it")
  }
})

test.each([
  ["waiting", false, false],
  ["in the background of an idle parent", true, false],
  ["in the background of a waiting subagent", false, true],
  ["in the background of one in the background", true, true],
])("cancelling reaches a subagent that is %s", async (_, outer, inner) => {
  const eva = await start(team())
  const session = await eva.sessions.create({ message: hand("helper", hand("agent", call("hang"), inner), outer) })
  const child = await childOf(eva, session)
  const grandchild = await childOf(eva, child)
  await until(async () => (await dataOf(grandchild, "tool.started")).length > 0)
  if (inner) await until(async () => (await child.state()).status === "idle")
  if (outer) await until(async () => (await session.state()).status === "idle")
  await session.cancel()
  for (const each of [grandchild, child, session]) await settled(each, 1)
  expect(await dataOf(grandchild, "turn.completed")).toMatchObject([{ stopReason: "cancelled" }])
})

test("ending a subagent's session does not leave its parent waiting", async () => {
  const eva = await start(team())
  const session = await eva.sessions.create({ message: hand("helper", hand("agent", call("hang"), true)) })
  const child = await childOf(eva, session)
  await childOf(eva, child)
  await until(async () => (await child.state()).status === "idle")
  await child.end()
  await settled(session, 1)
  expect(await dataOf(session, "action.result")).toMatchObject([{ status: "cancelled" }])
})

test("kill -9 inside a subagent's tool makes no second subagent, and the top session asks a person", async () => {
  const data = folder()
  const victim = spawn(process.execPath, [bundled(new URL("killed-subagent.ts", import.meta.url)), data], {
    stdio: "inherit",
  })
  expect((await once(victim, "close"))[1]).toBe("SIGKILL")

  const eva = await start({ ...team({}, { tools: { die: where } }), data })
  const session = eva.sessions.open((await eva.sessions.list({ agent: "lead" })).items[0]!.sessionId)
  await until(async () => (await session.state()).status === "parked")
  const [request] = (await session.state()).requests
  expect(request).toMatchObject({ tool: "die", outcomeUnknown: true })
  const { text } = await session.answer({ requestId: request!.requestId, decision: "allow" })
  expect((await eva.sessions.list({ agent: "lead.helper" })).items).toMatchObject([{ sessionId: text }])
})
