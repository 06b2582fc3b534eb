import { derivedId } from "@evabus/agent-runtime"
import { childOf, decodeJson } from "@evabus/core"
import type { Change } from "@evabus/eventbus"
import type { Delivery } from "@evabus/scheduler"
import { keepBlobs } from "../Blobs.ts"
import { type CancelInvocations, commandsOf, type Control, takeable } from "../machine/Inputs.ts"
import type { Queues } from "../Queues.ts"
import { resumeDraft, wakeDraft } from "../Records.ts"
import { backgroundReport, childResult } from "../tools/Subagents.ts"
import { abandoned, cancelChildren } from "./Consequences.ts"
import type { Live } from "./Live.ts"
import type { ToolServices } from "./Work.ts"

const childEnded = (live: Live, input: Extract<Control, { _tag: "ChildEnded" }>): void => {
  const { turn, queue, children } = live.state
  const { sessionId, principal } = input
  const result = childResult(live, input.result)
  const isBackground = children.some((child) => child.background && child.sessionId === sessionId)
  const reports = isBackground && result.status !== "cancelled"
  // A subagent that was only waiting for this one will have no other turn in which to tell its own parent.
  const isLast = !turn && queue.length === 0 && children.length === 1 && live.reportsUnderWay.size === 0
  if (reports) live.reportsUnderWay.add(sessionId)
  live.apply({ ...input, result }, (commit) => {
    commit.write(keepBlobs(live.log.database, live.id, result.files ?? []))
    if (reports) commit.publish(backgroundReport(live, sessionId, result, principal))
    else if (isLast) commit.publish(abandoned(live))
  })
}

const cancel = (live: Live, seq: number, message: number | undefined): void => {
  const inputs = live.state.turn?.inputs ?? live.state.queue.slice(0, 1)
  if (message !== undefined && inputs.every((each) => live.entryOf(each).seq !== message)) return
  const [first] = inputs
  // Between turns, only its background subagents can be at work.
  if (!first) live.log.writer.record((commit) => commit.publish(cancelChildren(live)))
  // A cancellation is not for a message that was sent after it.
  else if (live.entryOf(first).seq < seq) live.apply({ _tag: "Cancel" })
}

/** Whether `input` is the end of an idle session that has been used since. A message may still be on its way to the disk. */
const isStale = (live: Live, input: Control, queues: Queues): boolean =>
  input._tag === "End" &&
  input.ifIdleAfter !== undefined &&
  (!live.isAtRest || live.state.turns !== input.ifIdleAfter || queues.isSubmitting(live.id))

/** How many queued messages `input` would cancel. */
const countCancelled = ({ state, spec }: Live, input: Control): number => {
  if (input._tag === "End") return Infinity
  return input._tag === "Cancel" && !state.turn ? takeable(state, spec.turnPolicy) : 0
}

const cancelInvocations = async (
  { agent, executor }: Live,
  delivery: Delivery,
  { seq, scopes }: CancelInvocations,
  { invocations, journals }: ToolServices,
): Promise<void> => {
  const cancel = await executor.run(invocations.cancelAwaited(agent, seq, scopes))
  delivery.end({ _tag: "Complete", change: (commit) => (cancel(commit), commit.write(journals.forget(agent, seq))) })
}

const cancellationOfCalls = async (live: Live, { invocations }: ToolServices): Promise<Change | undefined> => {
  const { turn } = live.state
  const scopes = turn?.calls.flatMap(({ phase, callId }) => (phase === "done" ? [] : derivedId(live.id, callId)))
  if (!scopes?.length) return undefined
  return live.executor.run(invocations.cancelAwaited(live.agent, live.entryOf(turn!.inputs[0]!).seq, scopes))
}

/** Applies an answer, a cancellation or an event from a parent or a subagent, at once, whatever the session is busy with. */
export const control = async (
  live: Live,
  delivery: Delivery,
  queues: Queues,
  services: ToolServices,
): Promise<void> => {
  const { entry } = delivery
  const input = decodeJson<Control | CancelInvocations>(entry.json)
  if (input._tag === "CancelInvocations") return cancelInvocations(live, delivery, input, services)
  // A session that has ended may be erased at once, with its journals and its `CancelInvocations`.
  const cancelAwaited = input._tag === "End" && live.state.turn ? await cancellationOfCalls(live, services) : undefined
  return live.withOrigins(
    () => countCancelled(live, input),
    () => {
      const { recovery, waiting } = live.state.turn ?? {}
      if (input._tag === "ChildEnded") childEnded(live, input)
      else if (input._tag === "Cancel") cancel(live, entry.seq, input.message)
      else if (!isStale(live, input, queues)) live.apply(input, cancelAwaited)
      services.parked.sweep(live)
      // The delivery of a turn that waited for its model is suspended, and must end with the turn.
      const endsWait = (recovery ?? waiting) !== undefined && !live.state.turn
      const needsWaking = !live.onChange && (endsWait || commandsOf(live.state).length > 0)
      delivery.end({
        _tag: "Complete",
        change(commit) {
          if (needsWaking) commit.publish(wakeDraft(live, childOf(entry)))
          if (endsWait && waiting) commit.publish(resumeDraft(live, childOf(entry)))
        },
      })
    },
  )
}
