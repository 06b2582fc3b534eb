import {
  type CallResult,
  filesIn,
  invalid,
  type Principal,
  quote,
  resultText,
  type RootSession,
  type StoredFile,
} from "@evabus/core"
import type { Draft } from "@evabus/eventbus"
import { randomId } from "@evabus/scheduler"
import { keepBlobs } from "../Blobs.ts"
import { untrusted } from "../define/Agent.ts"
import { parseMessage } from "../Files.ts"
import { clip } from "../model/History.ts"
import { creation, factDraft } from "../Records.ts"
import type { Live } from "../run/Live.ts"
import type { Outcome } from "../run/Work.ts"
import type { Suspension } from "./Tool.ts"

const MAX_NAMED_FILES = 20

/** The topmost session whose turn waits for this session's turn. Undefined for work in the background. */
export const waitingRoot = ({ id, agent, state: { parent, key } }: Live): RootSession | undefined =>
  parent ? parent.root : { sessionId: id, agent, key }

/** The session that has no parent, and that this one works for or is. */
export const topOf = ({ id, agent, state: { parent } }: Live): { sessionId: string; agent: string } =>
  parent ? (parent.top ?? { sessionId: parent.sessionId, agent: parent.agent }) : { sessionId: id, agent }

const sharedFile = ({ state }: Live, name: string): StoredFile => {
  const files = filesIn(state.messages)
  const found = files.findLast((file) => file.name === name || file.id === name)
  if (found) return found
  const known = files.slice(-MAX_NAMED_FILES).map((file) => `${quote(file.name ?? file.id)} (${file.mediaType})`)
  const hint = known.length > 0 ? ` The conversation has ${known.join(", ")}.` : ""
  throw invalid(`There is no file ${quote(name)} in your workspace or in this conversation.${hint}`)
}

/** Hands a call to a subagent: its session is made, and given its message, in one commit with `subagent.called`. */
export const delegation = (
  live: Live,
  callId: string,
  wait: Extract<Suspension["wait"], { _tag: "Subagent" }>,
): Outcome => {
  const { executor, generation, spec, state, lineage } = live
  const depth = (state.parent?.depth ?? 0) + 1
  if (depth > spec.limits.subagentDepth)
    throw invalid(`Subagents may nest only ${spec.limits.subagentDepth} deep. Do the work yourself.`)
  const { name: agent, kind } = generation.intake.actor(wait.agent)
  if (kind !== "agent") throw invalid(`${agent} is not an agent.`)

  const { principal } = state.turn!.inputs[0]!
  const { files = [] } = wait
  const parts = [{ type: "text", text: wait.message } as const, ...files.filter((file) => typeof file !== "string")]
  const { said, blobs } = parseMessage(parts, spec.limits)
  const shared = files.flatMap((file) => (typeof file === "string" ? sharedFile(live, file) : []))
  const message = {
    id: randomId(executor),
    ...said,
    ...(shared.length > 0 && {
      content: [...(said.content ?? [{ type: "text", text: said.text } as const]), ...shared],
    }),
    ...(principal && { principal }),
  }
  // A subagent answers only after its own background work, so only the topmost session can go on without it.
  const root = wait.background && !state.parent ? undefined : waitingRoot(live)
  const origin = {
    agent,
    owner: state.owner,
    tenant: state.tenant,
    parent: { sessionId: live.id, agent: live.agent, callId, depth, root, ...(state.parent && { top: topOf(live) }) },
    ...(wait.sharesWorkspace && { workspace: state.workspace ?? live.id }),
    ...(wait.sharesWorkspace && state.editor && { editor: state.editor }),
  }
  const { id, events, writes } = creation(executor, origin, lineage)
  return {
    input: { _tag: "Paused", callId, pause: { _tag: "Subagent", agent, sessionId: id, background: wait.background } },
    extra(commit) {
      commit.publish([
        ...events,
        factDraft({ agent, id, tenant: state.tenant }, { type: "user.message", data: message }, lineage),
      ])
      commit.write([...writes, ...keepBlobs(live.log.database, id, [...blobs, ...shared])])
    },
  }
}

/** A subagent's answer, cut to what its parent's model may be shown. */
export const childResult = ({ spec }: Live, result: CallResult): CallResult => {
  const whole = resultText(result)
  const text = clip(whole, spec.limits.toolResultBytes)
  const { output: _, ...rest } = result
  return text === whole ? result : { ...rest, text: `${text}\n\n[Cut off here.]` }
}

/** The message by which a subagent that ran in the background reports to its parent. */
export const backgroundReport = (
  live: Live,
  sessionId: string,
  result: CallResult,
  principal: Principal | undefined,
): Draft => {
  const text = untrusted(`The subagent ${sessionId} has ended. Its answer follows.`, resultText(result))
  const data = {
    id: sessionId,
    // The turn that reads it acts for whoever the subagent acted for.
    ...(principal && { principal }),
    text,
    ...(result.files && { content: [{ type: "text", text } as const, ...result.files] }),
  }
  return factDraft(live, { type: "user.message", data }, live.lineage)
}
