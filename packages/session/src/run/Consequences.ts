import { derivedId, Invocations, Journals, requestFor } from "@evabus/agent-runtime"
import {
  type CallResult,
  childOf,
  type ErrorJson,
  EvaError,
  failedResponse,
  finalText,
  InputRequestId,
  instanceKey,
  type InvokeResponse,
  type Lineage,
  RequestId,
  sentFiles,
  type SessionData,
  type SessionFact,
  type SessionState,
  type UserMessage,
} from "@evabus/core"
import type { Commit, Draft, Entry, Write } from "@evabus/eventbus"
import { deadLetter, Executor, Timers } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import type { AgentSpec } from "../define/Spec.ts"
import type { Control } from "../machine/Inputs.ts"
import { type Address, addressId, controlDraft } from "../Records.ts"
import { ADDRESSES, sessionProgress, waitingInputs, waitingTurns } from "../Tables.ts"

/** The session that recorded a fact, with that fact folded in. */
interface Subject extends Address {
  readonly state: SessionState
  readonly lineage: Lineage
  readonly reportsUnderWay: ReadonlySet<string>
  entryOf(message: UserMessage): Entry
  originOf(message: UserMessage): Entry | undefined
}

type Ending = SessionData["turn.completed"]

const CANCELLED: ErrorJson = { kind: "cancelled", retryable: false, message: "The turn was cancelled." }

const toParent = ({ state: { parent }, tenant, lineage }: Subject, control: Control): Array<Draft> =>
  parent ? [controlDraft({ agent: parent.agent, id: parent.sessionId, tenant }, control, lineage)] : []

export const cancelChildren = ({ state, tenant, lineage }: Subject): Array<Draft> =>
  state.children.map(({ agent, sessionId }) =>
    controlDraft({ agent, id: sessionId, tenant }, { _tag: "Cancel" }, lineage),
  )

/** For a subagent that is stopped between turns. Its parent ignores this if it has had its answer. */
export const abandoned = (subject: Subject): Array<Draft> =>
  toParent(subject, {
    _tag: "ChildEnded",
    sessionId: subject.id,
    result: { status: "cancelled", text: `The subagent did not finish. ${CANCELLED.message}` },
    usage: subject.state.usage,
  })

/**
 * Adds all that commits with a session's event: indexes, timers, replies, and events for its parent and its subagents.
 * `start` is the state before the first event of the same transition.
 */
export type Consequences = (
  commit: Commit,
  subject: Subject,
  before: SessionState,
  fact: SessionFact,
  start: SessionState,
) => void

export const makeConsequences = Effect.fnUntraced(function* (
  spec: AgentSpec,
): Effect.fn.Return<Consequences, never, Executor | Invocations | Journals | Timers> {
  const [executor, invocations, journals, timers] = yield* Effect.all([Executor, Invocations, Journals, Timers])

  /** Answers the event that a message was made from: to its caller, on `reply`, and for a failure, as a dead letter. */
  const answer = (commit: Commit, { state, lineage }: Subject, origin: Entry, ending: Ending): void => {
    const request = requestFor(spec.name, origin)
    const requestId = request?.requestId ?? RequestId.parse(origin.id)
    const response: InvokeResponse =
      ending.stopReason === "final"
        ? { status: "completed", requestId, output: ending.output === undefined ? finalText(state) : ending.output }
        : failedResponse(requestId, ending.error ?? CANCELLED)

    const source = `agent:${spec.name}`
    if (request) invocations.answerWhenever(commit, request, response, source)
    if (spec.reply) {
      commit.publish({
        ...childOf(origin),
        hops: lineage.hops,
        topic: spec.reply,
        key: origin.key,
        source,
        json: JSON.stringify(response),
      })
    }
    const { error } = ending
    if (error) {
      const letter = {
        subscription: spec.name,
        entry: origin,
        key: instanceKey(origin.tenant, origin.key ?? ""),
        error: new EvaError(error),
        attempts: 1,
      }
      deadLetter(commit, executor, letter)
    }
  }

  const turnEnded = (commit: Commit, subject: Subject, before: SessionState, ending: Ending): void => {
    const { id, state } = subject
    const files = state.parent
      ? state.messages.flatMap((each) => (each.role === "tool" ? each.results.flatMap(sentFiles) : []))
      : []
    const result: CallResult =
      ending.stopReason === "final"
        ? {
            status: "ok",
            output: ending.output === undefined ? finalText(state) : ending.output,
            ...(files.length > 0 && { files }),
          }
        : {
            status: ending.error ? "error" : "cancelled",
            text: `The subagent did not finish. ${(ending.error ?? CANCELLED).message}`,
          }
    const origins = (before.turn?.inputs ?? []).flatMap((message) => subject.originOf(message) ?? [])
    const principal = before.turn?.inputs[0]?.principal
    // A subagent has answered once nothing of its own is still at work.
    const isDone =
      ending.stopReason !== "final" || state.children.length + state.queue.length + subject.reportsUnderWay.size === 0
    for (const origin of origins) answer(commit, subject, origin, ending)
    if (isDone)
      commit.publish(toParent(subject, { _tag: "ChildEnded", sessionId: id, result, usage: state.usage, principal }))
    // Once a subagent has failed, nobody would hear what its own subagents find.
    if (ending.stopReason === "cancelled" || (state.parent && ending.error)) commit.publish(cancelChildren(subject))
  }

  /** Deletes the journals of a turn's tools, or if it has ended with calls open, has their invocations cancelled first. */
  const closeJournals = (commit: Commit, subject: Subject, { turn }: SessionState, start: SessionState): void => {
    if (!turn?.steps) return
    const { seq } = subject.entryOf(turn.inputs[0]!)
    const open = start.turn?.calls.filter(({ phase }) => phase !== "done") ?? []
    if (open.length === 0) return commit.write(journals.forget(subject.agent, seq))
    const scopes = open.some(({ phase }) => phase === "requested")
      ? undefined
      : open.map(({ callId }) => derivedId(subject.id, callId))
    commit.publish(controlDraft(subject, { _tag: "CancelInvocations", seq, scopes }, subject.lineage))
  }

  const progress = ({ id, state: { status, turns, usage } }: Subject): Write =>
    sessionProgress.put([id], [status, turns, usage.input + usage.output, executor.now(), usage.usd ?? null])

  return (commit, subject, before, { type, data }, start) => {
    const { id, agent, state, lineage } = subject
    const timerId = (requestId: string): string => `approval/${id}/${requestId}`
    const deadlineId = (callId: string): string => `deadline/${id}/${callId}`
    switch (type) {
      case "turn.started":
      case "session.waiting":
        return commit.write(progress(subject))

      // The session's idle time counts from here.
      case "subagent.completed":
        return state.turn ? undefined : commit.write(progress(subject))

      case "turn.completed":
        if (before.turn?.waiting) commit.write(waitingTurns.remove([id]))
        turnEnded(commit, subject, before, data)
        return closeJournals(commit, subject, before, start)

      // The tool itself records the time-out, so it is woken for the first deadline.
      case "tool.waiting": {
        const due = data.runs.reduce((first, { until = Infinity }) => Math.min(first, until), data.until ?? Infinity)
        const wake: Control = { _tag: "Responded", callId: data.callId, waitId: data.id }
        if (due < Infinity) timers.set(commit, deadlineId(data.callId), due, controlDraft(subject, wake, lineage))
        return
      }

      case "tool.woken":
      case "action.result": {
        if (before.turn?.waiting?.callId === data.callId) commit.write(waitingTurns.remove([id]))
        const { parked } = before.turn?.calls.find(({ callId }) => callId === data.callId) ?? {}
        if (parked && [parked, ...parked.runs].some(({ until }) => until !== undefined))
          timers.cancel(commit, deadlineId(data.callId))
        return
      }

      case "session.completed":
        if (state.key !== undefined && before.status !== "completed" && !before.expired)
          commit.write({ namespace: ADDRESSES, id: addressId(agent, state.tenant, state.key), value: null })
        commit.publish([...cancelChildren(subject), ...abandoned(subject)])
        return commit.write(progress(subject))

      case "input.requested": {
        const { requestId, kind, expiresAt, via } = data
        const relayed = {
          ...data,
          requestId: InputRequestId.make(`${id}.${requestId}`),
          via: via ?? { sessionId: id, requestId },
        }
        commit.publish(toParent(subject, { _tag: "Relayed", fact: { type, data: relayed } }))
        if (via) return
        const { owner, tenant = null, key = state.parent?.root?.key ?? null } = state
        commit.write(
          waitingInputs.put(
            [id, requestId],
            [agent, owner.id, kind, executor.now(), JSON.stringify(data), tenant, key],
          ),
        )
        const expiry: Control = { _tag: "Answer", resolution: { requestId, decision: "deny", by: "eva" } }
        if (expiresAt !== undefined)
          timers.set(commit, timerId(requestId), expiresAt, controlDraft(subject, expiry, lineage))
        return
      }

      case "input.resolved": {
        const { requestId } = data
        const relayed = { ...data, requestId: `${id}.${requestId}` }
        commit.publish(toParent(subject, { _tag: "Relayed", fact: { type, data: relayed } }))
        timers.cancel(commit, timerId(requestId))
        return commit.write([waitingInputs.remove([id, requestId]), progress(subject)])
      }

      default:
    }
  }
})
