import { type ErrorJson, openRequests, type SessionFact, type SessionState } from "@evabus/core"
import { replyFacts } from "../model/Reply.ts"
import { commandsOf, type Input, takeable } from "./Inputs.ts"
import { Moves, type Settings } from "./Moves.ts"

const OUT_OF_TOKENS: ErrorJson = {
  kind: "resource_exhausted",
  retryable: false,
  message: "The model's reply was cut off at its output limit. Raise maxOutputTokens.",
}

const respond = (moves: Moves, input: Input, settings: Settings): void => {
  const { state } = moves
  const awaitsModel = state.turn?.calls.length === 0
  const call = "callId" in input ? moves.callIn(input.callId, "allowed", "started") : undefined
  switch (input._tag) {
    case "Take": {
      if (!state.turn || awaitsModel) moves.take()
      const output = moves.state.turn?.resumed?.answer
      if (output !== undefined) moves.complete({ stopReason: "final", output })
      break
    }
    case "Progress":
      if (awaitsModel || (input.fact.type === "model.waiting" && moves.callIn(input.fact.data.callId ?? "", "started")))
        moves.record(input.fact)
      break
    case "Replied": {
      if (!awaitsModel) break
      for (const fact of replyFacts(state, input.reply)) moves.record(fact)
      if (input.reply.finish === "length") moves.complete({ stopReason: "limit", error: OUT_OF_TOKENS })
      else if (moves.state.turn?.calls.length === 0 && takeable(moves.state, settings.turnPolicy) === 0) {
        moves.complete({ stopReason: "final", ...(input.output !== undefined && { output: input.output }) })
      }
      break
    }
    case "Summarised":
      if (!awaitsModel) break
      if (input.compaction) moves.record({ type: "context.compacted", data: input.compaction })
      moves.complete({ stopReason: "final" })
      break
    case "GaveUp":
      if (awaitsModel)
        moves.complete({ stopReason: input.stopReason, error: input.error, ...(input.usage && { usage: input.usage }) })
      break
    case "Judged":
      for (const [callId, ruling] of input.rulings) {
        const requested = moves.callIn(callId, "requested")
        if (requested) moves.judge(requested, ruling)
      }
      break
    case "Rejudged":
      if (call) moves.judge(call, input.ruling)
      break
    case "Start":
      if (call) moves.start(call, input.idempotent, input.resumes)
      break
    case "Paused":
      if (call?.phase === "started") moves.pause(call, input.pause)
      break
    case "Finished":
      if (call) moves.finish(call, input.result, input.values, input.usage)
      break
    case "Answer":
      moves.answer(input.resolution)
      break
    case "Authorized": {
      const waiting = moves.callIn(input.callId, "waiting")
      if (!waiting?.authorization) break
      if (input.refusal) moves.deny(waiting, input.refusal)
      else
        moves.record({
          type: "authorization.completed",
          data: { callId: waiting.callId, connection: waiting.authorization.connection },
        })
      break
    }
    case "Responded": {
      const waiting = moves.callIn(input.callId, "waiting")
      if (!waiting?.parked) break
      const { callId, tool, parked } = waiting
      if (parked.id === input.waitId || parked.runs.some(({ requestId }) => requestId === input.requestId))
        moves.record({ type: "tool.woken", data: { callId, tool } })
      break
    }
    case "Relayed":
      moves.record(input.fact)
      break
    case "ChildEnded": {
      const child = state.children.find(({ sessionId }) => sessionId === input.sessionId)
      if (!child) break
      moves.record({ type: "subagent.completed", data: { sessionId: input.sessionId, usage: input.usage } })
      const waiting = moves.callIn(child.callId, "waiting")
      if (waiting) moves.finish(waiting, input.result)
      break
    }
    case "Cancel":
      if (!state.turn) moves.take()
      moves.cancel()
      break
    case "End":
      moves.end(input.by, input.ifIdleAfter !== undefined)
      break
    case "Messaged":
      break
  }
}

/** Why nothing is left to run, unless something is or a subagent or a workflow is at work. */
const waitingReason = (state: SessionState): "idle" | "parked" | undefined => {
  if (state.status === "completed" || commandsOf(state).length > 0) return undefined
  if (!state.turn) return "idle"
  const needsPerson = openRequests(state).length > 0 || state.turn.calls.some(({ authorization }) => authorization)
  return needsPerson ? "parked" : undefined
}

/** The turn machine. It is pure and total: an input that does not apply, such as a late result, gives no events. */
export const transition = (
  before: SessionState,
  input: Input,
  settings: Settings,
): { readonly state: SessionState; readonly events: ReadonlyArray<SessionFact> } => {
  const moves = new Moves(before, settings)
  // A message can slip in while a session ends. It opens one that was only idle, and otherwise gets a cancelled turn.
  if (before.status !== "completed" || (before.expired && before.queue.length > 0)) respond(moves, input, settings)
  else if (input._tag === "Take" && before.queue.length > 0) moves.end("eva")

  // A parked session says so again to each message that has to wait.
  const reason = waitingReason(moves.state)
  if (reason && (reason !== moves.state.status || (reason === "parked" && input._tag === "Messaged"))) {
    moves.record({ type: "session.waiting", data: { reason } })
  }
  return { state: moves.state, events: moves.events }
}
