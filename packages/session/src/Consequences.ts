import { type KernelService, requestFor } from "@evabus/agent-runtime"
import {
  type CallResult,
  childOf,
  type ErrorJson,
  EvaError,
  failedResponse,
  finalText,
  type InvokeResponse,
  type Lineage,
  RequestId,
  type SessionData,
  type SessionFact,
  type SessionState,
  type UserMessage,
} from "@evabus/core"
import type { Draft, Entry, Unit, Write } from "@evabus/eventbus"
import { deadLetter } from "@evabus/scheduler"
import type { Control } from "./Inputs.ts"
import { type Address, addressId, controlDraft } from "./Records.ts"
import type { AgentSpec } from "./Spec.ts"
import { ADDRESSES, sessionProgress, waitingInputs } from "./Tables.ts"

/** The session that recorded a fact, with that fact folded in. */
interface Subject extends Address {
  readonly kernel: KernelService
  readonly spec: AgentSpec
  readonly state: SessionState
  readonly lineage: Lineage
  readonly reportsUnderWay: ReadonlySet<string>
  entryOf(message: UserMessage): Entry
  originOf(message: UserMessage): Entry | undefined
}

type Ending = SessionData["turn.completed"]

const CANCELLED: ErrorJson = { kind: "cancelled", retryable: false, message: "The turn was cancelled." }

export const joinUnits = (units: ReadonlyArray<Unit>): Unit => ({
  events: units.flatMap(({ events = [] }) => events),
  writes: units.flatMap(({ writes = [] }) => writes),
})

/** Answers the event that a message was made from: to its caller, on `reply`, and for a failure, as a dead letter. */
const answer = ({ kernel, spec, state, lineage }: Subject, origin: Entry, ending: Ending): Unit => {
  const request = requestFor(spec.name, origin)
  const requestId = request?.requestId ?? RequestId.parse(origin.id)
  const response: InvokeResponse =
    ending.stopReason === "final"
      ? { status: "completed", requestId, output: ending.output === undefined ? finalText(state) : ending.output }
      : failedResponse(requestId, ending.error ?? CANCELLED)

  const source = `agent:${spec.name}`
  const units: Array<Unit> = request ? [kernel.invocations.answerWhenever(request, response, source)] : []
  if (spec.reply) {
    units.push({
      events: [
        {
          ...childOf(origin),
          hops: lineage.hops,
          topic: spec.reply,
          key: origin.key,
          source,
          json: JSON.stringify(response),
        },
      ],
    })
  }
  if (ending.error) {
    const letter = {
      subscription: spec.name,
      entry: origin,
      key: origin.key ?? "",
      error: new EvaError(ending.error),
      attempts: 1,
    }
    units.push(deadLetter(kernel.host, letter))
  }
  return joinUnits(units)
}

const toParent = ({ state: { parent }, lineage }: Subject, control: Control): Array<Draft> =>
  parent ? [controlDraft({ agent: parent.agent, id: parent.sessionId }, control, lineage)] : []

export const cancelChildren = ({ state, lineage }: Subject): Array<Draft> =>
  state.children.map(({ agent, sessionId }) => controlDraft({ agent, id: sessionId }, { _tag: "Cancel" }, lineage))

/** For a subagent that is stopped between turns. Its parent passes over this if it has had its answer. */
export const abandoned = (subject: Subject): Array<Draft> =>
  toParent(subject, {
    _tag: "ChildEnded",
    sessionId: subject.id,
    result: { status: "cancelled", text: `The subagent did not finish. ${CANCELLED.message}` },
    usage: subject.state.usage,
  })

const turnEnded = (subject: Subject, before: SessionState, ending: Ending): Unit => {
  const { id, state } = subject
  const result: CallResult =
    ending.stopReason === "final"
      ? { status: "ok", output: ending.output === undefined ? finalText(state) : ending.output }
      : {
          status: ending.error ? "error" : "cancelled",
          text: `The subagent did not finish. ${(ending.error ?? CANCELLED).message}`,
        }
  const origins = (before.turn?.inputs ?? []).flatMap((message) => subject.originOf(message) ?? [])
  const principal = before.turn?.inputs[0]?.principal
  // A subagent has answered once nothing of its own is still at work.
  const isDone =
    ending.stopReason !== "final" || state.children.length + state.queue.length + subject.reportsUnderWay.size === 0
  return joinUnits([
    ...origins.map((origin) => answer(subject, origin, ending)),
    {
      events: isDone
        ? toParent(subject, { _tag: "ChildEnded", sessionId: id, result, usage: state.usage, principal })
        : [],
    },
    {
      writes: before.turn?.steps
        ? [subject.kernel.journals.forget(subject.agent, subject.entryOf(before.turn.inputs[0]!).seq)]
        : [],
    },
    // Once a subagent has failed, nobody would hear what its own subagents find.
    { events: ending.stopReason === "cancelled" || (state.parent && ending.error) ? cancelChildren(subject) : [] },
  ])
}

const progress = ({ id, state: { status, turns, usage }, kernel }: Subject): Write =>
  sessionProgress.put([id], [status, turns, usage.input + usage.output, kernel.host.now()])

/** All that commits with a session's event, outside the session: indexes, timers, replies, and word to its relatives. */
export const consequences = (subject: Subject, before: SessionState, { type, data }: SessionFact): Unit => {
  const { id, agent, state, kernel, lineage } = subject
  const timerId = (requestId: string): string => `approval/${id}/${requestId}`
  switch (type) {
    case "turn.started":
    case "session.waiting":
      return { writes: [progress(subject)] }

    case "turn.completed":
      return turnEnded(subject, before, data)

    case "session.completed": {
      const address =
        state.key === undefined || before.status === "completed"
          ? []
          : [{ namespace: ADDRESSES, id: addressId(agent, state.key), value: null }]
      return { events: [...cancelChildren(subject), ...abandoned(subject)], writes: [progress(subject), ...address] }
    }

    case "input.requested": {
      const { requestId, kind, expiresAt, via } = data
      const relayed = { ...data, requestId: `${id}.${requestId}`, via: via ?? { sessionId: id, requestId } }
      const events = toParent(subject, { _tag: "Relayed", fact: { type, data: relayed } })
      if (via) return { events }
      const writes: Array<Write> = [
        waitingInputs.put([id, requestId], [agent, state.owner.id, kind, kernel.host.now(), JSON.stringify(data)]),
      ]
      const expiry: Control = { _tag: "Answer", resolution: { requestId, decision: "deny", by: "eva" } }
      if (expiresAt !== undefined)
        writes.push(kernel.timers.set(timerId(requestId), expiresAt, controlDraft(subject, expiry, lineage)))
      return { events, writes }
    }

    case "input.resolved": {
      const { requestId } = data
      return {
        events: toParent(subject, {
          _tag: "Relayed",
          fact: { type, data: { ...data, requestId: `${id}.${requestId}` } },
        }),
        writes: [waitingInputs.remove([id, requestId]), kernel.timers.cancel(timerId(requestId)), progress(subject)],
      }
    }

    default:
      return {}
  }
}
