import {
  emptySession,
  type InputAnswer,
  invalid,
  openRequests,
  quote,
  replyText,
  type Session,
  type TurnResult,
  type TurnStream,
} from "@evabus/core"
import type { Runtime } from "@evabus/runtime"
import { type Model, toModelMessages, untrusted } from "@evabus/session"
import * as Option from "effect/Option"
import * as Predicate from "effect/Predicate"
import * as Schema from "effect/Schema"
import { isDeepStrictEqual } from "node:util"
import type { EvalContext, ToolCall } from "./Eval.ts"

import assert from "node:assert/strict"

/** How long `published` waits for what actors do after the turn. */
const EVENT_WAIT_MILLIS = 2000

const JUDGE_INSTRUCTIONS =
  "You grade a conversation between a user and an AI agent against one criterion. Go only by what the conversation " +
  'shows. Answer with JSON: {"reason": one sentence, "pass": true or false}.'

const Verdict = Schema.Struct({ reason: Schema.String, pass: Schema.Boolean })
const VERDICT_SCHEMA = {
  type: "object",
  properties: { reason: { type: "string" }, pass: { type: "boolean" } },
  required: ["reason", "pass"],
  additionalProperties: false,
}

const contains = (actual: unknown, expected: unknown): boolean =>
  Predicate.isObject(expected) && Predicate.isObject(actual)
    ? Object.entries(expected).every(([name, value]) => contains(actual[name], value))
    : isDeepStrictEqual(actual, expected)

const readCalls = async (session: Session): Promise<Array<ToolCall>> => {
  const calls = new Map<string, ToolCall>()
  for await (const { type, data } of session.events({ follow: false })) {
    if (type === "actions.requested")
      for (const { callId, tool, input } of data.calls)
        calls.set(callId, { tool, input, status: undefined, output: undefined })
    if (type === "action.result")
      calls.set(data.callId, { ...calls.get(data.callId)!, status: data.status, output: data.output })
  }
  return [...calls.values()]
}

/** `pending` gets the assertions that must be awaited, so that one that was not still counts. */
export const converse = (
  eva: Runtime,
  session: Session,
  around: { readonly judge: () => Model; readonly signal: AbortSignal; readonly pending: Array<Promise<unknown>> },
): EvalContext => {
  let state = emptySession
  let calls: Array<ToolCall> = []
  let reply: string | undefined

  const follow = async (turn: TurnStream): Promise<TurnResult> => {
    const result = await turn
    ;[state, calls, reply] = [await session.state(), await readCalls(session), result.text]
    if (result.stopReason === "error") assert.fail(`The turn failed: ${result.error?.message}`)
    return result
  }
  const respond = async (response: Omit<InputAnswer, "requestId">): Promise<TurnResult> => {
    const kind = response.decision ? "approval" : "question"
    const requests = openRequests(state).filter((request) => request.kind === kind)
    const last = requests.pop() ?? assert.fail(`No ${kind} is waiting. The reply was ${JSON.stringify(reply)}.`)
    for (const { requestId } of requests) await eva.approvals.answer({ sessionId: session.id, requestId, ...response })
    return follow(session.answer({ requestId: last.requestId, ...response }))
  }
  const counted = <A>(assertion: Promise<A>): Promise<A> => {
    assertion.catch(() => {})
    around.pending.push(assertion)
    return assertion
  }
  const shownCalls = (): string =>
    calls.map(({ tool, input }) => `${tool}(${JSON.stringify(input)})`).join(", ") || "none"
  const expectTurn = (): string => reply ?? assert.fail("There has been no turn yet. Await t.send(...) first.")

  const published: EvalContext["published"] = async (pattern, payload) => {
    const signal = AbortSignal.any([around.signal, AbortSignal.timeout(EVENT_WAIT_MILLIS)])
    for await (const event of eva.events({ pattern, after: 0, signal })) {
      if (payload === undefined || contains(event.payload, payload)) return event
    }
    return assert.fail(
      `Nothing was published on ${pattern}${payload === undefined ? "" : ` with ${JSON.stringify(payload)}`}.`,
    )
  }

  const judge = async (criterion: string): Promise<void> => {
    expectTurn()
    const model = around.judge()
    const conversation = untrusted(
      "The conversation follows.",
      toModelMessages({ ...state, compaction: undefined }, ""),
    )
    const { content } = await model.generate(
      {
        system: JUDGE_INSTRUCTIONS,
        messages: [
          { role: "user", content: [{ type: "text", text: `${conversation}\n\nThe criterion: ${criterion}` }] },
        ],
        tools: [],
        outputSchema: VERDICT_SCHEMA,
        cacheKey: session.id,
      },
      { signal: around.signal, onDelta() {} },
    )
    const text = replyText(content)
    const verdict = Option.getOrUndefined(Schema.decodeUnknownOption(Schema.fromJsonString(Verdict))(text))
    if (!verdict) throw invalid(`The judge, ${model.id}, gave no verdict. It said ${quote(text)}.`)
    assert.ok(verdict.pass, `The judge disagrees with ${JSON.stringify(criterion)}: ${verdict.reason}`)
  }

  return {
    eva,
    session,
    send: (message) => follow(session.send(message)),
    approve: () => respond({ decision: "allow" }),
    deny: () => respond({ decision: "deny" }),
    answer: (answer) => respond({ answer }),
    get calls() {
      return calls
    },
    replied(expected) {
      const text = expectTurn()
      const holds = typeof expected === "string" ? text.includes(expected) : text.search(expected) >= 0
      assert.ok(holds, `The reply does not have ${String(expected)}. It was ${JSON.stringify(text)}.`)
    },
    calledTool(name, input) {
      const holds = calls.some((call) => call.tool === name && (input === undefined || contains(call.input, input)))
      assert.ok(
        holds,
        `${name} was not called${input ? ` with ${JSON.stringify(input)}` : ""}. The calls: ${shownCalls()}.`,
      )
    },
    didNotCallTool(name) {
      expectTurn()
      assert.ok(!calls.some(({ tool }) => tool === name), `${name} was called. The calls: ${shownCalls()}.`)
    },
    published: (pattern, payload) => counted(published(pattern, payload)),
    judge: (criterion) => counted(judge(criterion)),
  }
}
