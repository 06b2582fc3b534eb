import {
  type CallResult,
  emptySession,
  foldSession,
  openRequests,
  type SessionFact,
  type SessionState,
} from "@evabus/core"
import type { Verdict } from "@evabus/policy"
import { expect, test } from "vitest"
import { commandsOf } from "../src/machine/Inputs.ts"
import { toModelMessages } from "../src/model/History.ts"
import type { Input } from "../src/machine/Inputs.ts"
import { transition } from "../src/machine/Machine.ts"

type Pick = <A>(...choices: Array<A>) => A

const picker = (seed: number): Pick => {
  let state = seed * 7919
  return (...choices) => choices[(state = (state * 48_271) % 2_147_483_647) % choices.length]!
}

const usage = { input: 1, output: 1 }
const error = { kind: "internal", retryable: false, message: "no" } as const

/** Any input at all, whether or not it applies. IDs are mostly real ones, so that runs get deep. */
const anyInput = (pick: Pick, state: SessionState): Input => {
  const callIds = state.turn?.calls.map(({ callId }) => callId) ?? []
  const callId = pick("stale", ...callIds, ...callIds)
  const requestId = pick<string>("req_1", ...openRequests(state).map((request) => request.requestId))
  const sessionId = pick("nobody", ...state.children.map((child) => child.sessionId))
  const calls = Array.from(
    { length: pick(0, 1, 2, 3) },
    () => ({ type: "tool-call", id: pick("", "x", "y"), name: "tool", arguments: pick("", "{", "{}") }) as const,
  )
  const ruling = () =>
    pick<Verdict | CallResult>(
      { decision: "allow" },
      { decision: "allow" },
      { decision: "ask" },
      { decision: "deny" },
      { status: "error" },
    )
  const start: Input = { _tag: "Start", callId, idempotent: pick(true, false) }
  const stop = pick<Input>(
    { _tag: "Cancel" },
    { _tag: "GaveUp", stopReason: "error", error },
    { _tag: "Messaged" },
    pick<Input>({ _tag: "End", by: "operator" }, start, start),
  )
  return pick<Input>(
    { _tag: "Take" },
    { _tag: "Progress", fact: { type: "context.built", data: { model: "m", messages: 0, tokens: 0 } } },
    {
      _tag: "Replied",
      reply: {
        content: [{ type: "text", text: pick("", "hi") }, ...calls],
        finish: pick("stop", "stop", "stop", "length", "refusal"),
        usage,
      },
    },
    { _tag: "Judged", rulings: new Map([...callIds, callId].map((id) => [id, ruling()])) },
    { _tag: "Rejudged", callId, ruling: { decision: pick("allow", "ask", "deny"), parsed: pick(undefined, null, {}) } },
    start,
    start,
    {
      _tag: "Paused",
      callId,
      pause: pick(
        { _tag: "Question", prompt: "?" },
        { _tag: "Authorization", connection: "c", url: "u" },
        { _tag: "Subagent", agent: "b", sessionId: callId, background: pick(true, false) },
      ),
    },
    { _tag: "Finished", callId, result: { status: pick("ok", "unknown") } },
    { _tag: "Answer", resolution: { requestId, decision: pick("allow", "deny", undefined), by: "operator" } },
    { _tag: "Authorized", callId, refusal: pick(undefined, "no") },
    { _tag: "ChildEnded", sessionId, result: { status: "ok" }, usage },
    pick(stop, start),
  )
}

const faultsOf = (state: SessionState): Array<string> => {
  const { status, turn, children } = state
  const history = toModelMessages(state, "m")
  const asked = history.map((message) =>
    message.role === "assistant" ? message.content.flatMap((part) => (part.type === "tool-call" ? [part.id] : [])) : [],
  )
  const answered = history.map((message) => (message.role === "tool" ? message.results.map(({ id }) => id) : []))
  const awaited = turn?.calls.map(({ callId }) => callId) ?? []
  const faults = {
    unpaired: asked.some((ids, index) => String(ids) !== String(answered[index + 1] ?? awaited)),
    "an ID twice": new Set(asked.flat()).size !== asked.flat().length,
    stuck: status === "running" && commandsOf(state).length === 0 && children.length === 0,
    "a request outlives its turn": !turn && openRequests(state).length > 0,
  }
  return Object.entries(faults).flatMap(([name, found]) => (found ? [name] : []))
}

test("under any inputs, history stays paired, the state is the fold of the log, and no tool starts unpermitted", () => {
  const reached = new Set<string>()
  for (let seed = 1; seed <= 300; seed++) {
    const pick = picker(seed)
    const settings = { turnPolicy: pick("queue", "merge", "steer"), expiresAt: undefined } as const
    const [log, permits, started] = [new Array<SessionFact>(), new Set<string>(), new Set<string>()]
    const faults: Array<string> = []
    let state = emptySession
    for (let step = 0; step < 200; step++) {
      if (pick(true, ...Array.from({ length: 12 }, () => false))) {
        log.push({ type: "user.message", data: { id: `m${step}`, text: "hi" } })
        state = foldSession(state, log.at(-1)!)
      }
      const input = anyInput(pick, state)
      const next = transition(state, input, settings)
      if (
        state.status === "completed" &&
        next.events.reduce((so, event) => (so.status === "completed" ? foldSession(so, event) : so), state).status !==
          "completed"
      )
        faults.push("an ended session woke")
      for (const { type, data } of next.events) {
        reached.add(type)
        if ((type === "permission.resolved" && data.decision === "allow") || type === "authorization.completed")
          permits.add(data.callId)
        if (type !== "tool.started") continue
        const mayRepeat = input._tag === "Start" && input.idempotent && started.has(data.callId)
        if (!permits.delete(data.callId) && !mayRepeat) faults.push("started without a permission")
        started.add(data.callId)
      }
      log.push(...next.events)
      state = next.state
      faults.push(...faultsOf(state))
    }
    expect(faults, `seed ${seed}`).toEqual([])
    const stored: Array<SessionFact> = JSON.parse(JSON.stringify(log))
    expect(
      stored.reduce((so, event) => foldSession(so, event), emptySession),
      `seed ${seed}`,
    ).toEqual(state)
  }
  expect([...reached]).toEqual(
    expect.arrayContaining(["turn.steered", "authorization.completed", "subagent.completed", "session.completed"]),
  )
})
