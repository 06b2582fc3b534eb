import {
  type CallResult,
  type ErrorJson,
  type InputResolution,
  isClosed,
  type Json,
  type JsonObject,
  type Principal,
  type SessionFact,
  type SessionState,
  type TurnPolicy,
  type Usage,
  type WorkflowWait,
} from "@evabus/core"
import type { Verdict } from "@evabus/policy"
import type { ModelReply } from "../model/Model.ts"

type Fact<Type extends SessionFact["type"]> = Extract<SessionFact, { type: Type }>

/** What a step records on its way to a reply. */
export type Progress = Fact<
  | "model.delta"
  | "model.retried"
  | "model.checked"
  | "model.waiting"
  | "context.built"
  | "reasoning.delta"
  | "context.compacted"
>

/** Why a tool's call goes on waiting after its code has returned. */
export type Pause =
  | { readonly _tag: "Question"; readonly prompt: string; readonly options?: ReadonlyArray<string> | undefined }
  | { readonly _tag: "Authorization"; readonly connection: string; readonly url: string }
  | { readonly _tag: "Subagent"; readonly agent: string; readonly sessionId: string; readonly background: boolean }
  | { readonly _tag: "Workflows"; readonly wait: WorkflowWait }

/** The gate's verdict on a call. `parsed` is what `execute` will get, where that is not the model's arguments. */
export type Ruling = Verdict & { readonly parsed?: Json | undefined; readonly outcomeUnknown?: boolean }

/** All that can happen to a session. */
export type Input =
  // From the commands.
  | { readonly _tag: "Take" }
  | { readonly _tag: "Progress"; readonly fact: Progress }
  /** Ends a turn that was asked to compact. Without `compaction`, there was nothing to summarise. */
  | { readonly _tag: "Summarised"; readonly compaction?: Fact<"context.compacted">["data"] | undefined }
  | { readonly _tag: "Replied"; readonly reply: ModelReply; readonly output?: Json | undefined }
  | {
      readonly _tag: "GaveUp"
      readonly stopReason: "limit" | "error"
      readonly error: ErrorJson
      readonly usage?: Usage | undefined
    }
  | { readonly _tag: "Judged"; readonly rulings: ReadonlyMap<string, Ruling | CallResult> }
  /** A call had its permission, but for another input than the tool would now get. */
  | { readonly _tag: "Rejudged"; readonly callId: string; readonly ruling: Ruling }
  /** `resumes`: the run that parked the call is still in memory, and goes on. */
  | { readonly _tag: "Start"; readonly callId: string; readonly idempotent: boolean; readonly resumes?: boolean }
  | { readonly _tag: "Paused"; readonly callId: string; readonly pause: Pause }
  | {
      readonly _tag: "Finished"
      readonly callId: string
      readonly result: CallResult
      readonly values?: JsonObject | undefined
      readonly usage?: Usage | undefined
    }
  | { readonly _tag: "Messaged" }
  | Control

/** The inputs that come from outside, as events on the bus. */
export type Control =
  | { readonly _tag: "Answer"; readonly resolution: InputResolution }
  | { readonly _tag: "Authorized"; readonly callId: string; readonly refusal?: string }
  | { readonly _tag: "Relayed"; readonly fact: Fact<"input.requested" | "input.resolved"> }
  | {
      readonly _tag: "ChildEnded"
      readonly sessionId: string
      readonly result: CallResult
      readonly usage: Usage
      readonly principal?: Principal | undefined
    }
  /** Wakes a call that is parked for this request, or in this wait. */
  | { readonly _tag: "Responded"; readonly callId: string; readonly requestId?: string; readonly waitId?: string }
  /** With `message`, it is only for the turn of the message at that `seq`. */
  | { readonly _tag: "Cancel"; readonly message?: number | undefined }
  /** With `ifIdleAfter`, it applies only if the session is at rest and has had exactly that many turns. */
  | { readonly _tag: "End"; readonly by: string; readonly ifIdleAfter?: number }

/** A control event that follows a cancelled turn. The journals of its tools, under the message `seq`, are kept until then. */
export interface CancelInvocations {
  readonly _tag: "CancelInvocations"
  readonly seq: number
  /** Those of the calls that were open. Absent for all, when approval functions were at work. */
  readonly scopes?: ReadonlyArray<string> | undefined
}

/** Work that runs outside the mailbox. Its `id` is the same for as long as it is wanted. */
export type Command =
  | { readonly _tag: "Begin" | "CallModel" | "Judge"; readonly id: string }
  | { readonly _tag: "RunTool"; readonly id: string; readonly callId: string }

/** What should be running. It follows from the state alone, so recovery is only a matter of folding the events. */
export const commandsOf = ({ turn, queue, turns }: SessionState): Array<Command> => {
  if (!turn) return queue.length > 0 ? [{ _tag: "Begin", id: `begin ${turns}` }] : []
  const step = `${turn.number} ${turn.steps}`
  if (turn.calls.length === 0) return [{ _tag: "CallModel", id: `model ${step}` }]
  if (turn.calls.some(({ phase }) => phase === "requested")) return [{ _tag: "Judge", id: `judge ${step}` }]
  return turn.calls.flatMap(({ phase, callId }) =>
    phase === "allowed" || phase === "started" ? [{ _tag: "RunTool", id: `tool ${callId}`, callId }] : [],
  )
}

/** How many queued messages a turn would take now: its first, those that merge with it, or those that steer it. */
export const takeable = (state: SessionState, fallback: TurnPolicy): number => {
  const { turn, queue } = state
  if (isClosed(state)) return queue.length
  const lead = turn?.inputs[0] ?? queue[0]
  const apart = queue.findIndex(
    (message) =>
      message !== lead &&
      (message.principal?.id !== lead?.principal?.id ||
        String(message.principal?.roles ?? []) !== String(lead?.principal?.roles ?? []) ||
        message.retry !== undefined ||
        (!turn && lead?.retry !== undefined) ||
        message.outputSchema !== undefined ||
        (message.compact ?? lead?.compact) !== undefined ||
        !(turn ? ["steer"] : ["steer", "merge"]).includes(message.turnPolicy ?? fallback)),
  )
  return apart === -1 ? queue.length : apart
}
