import type { SessionState, TurnPolicy } from "@evabus/core"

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
export const takeable = ({ status, turn, queue }: SessionState, fallback: TurnPolicy): number => {
  if (status === "completed") return queue.length
  const lead = turn?.inputs[0] ?? queue[0]
  const apart = queue.findIndex(
    (message) =>
      message !== lead &&
      (message.principal?.id !== lead?.principal?.id ||
        message.retry !== undefined ||
        (!turn && lead?.retry !== undefined) ||
        message.outputSchema !== undefined ||
        !(turn ? ["steer"] : ["steer", "merge"]).includes(message.turnPolicy ?? fallback)),
  )
  return apart === -1 ? queue.length : apart
}
