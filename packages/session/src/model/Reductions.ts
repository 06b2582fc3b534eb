import { filesIn, FOUND_TOOLS, type Message, type Omissions, type Reduction, type SessionState } from "@evabus/core"
import { historyTokens, MIN_ROOM_TOKENS } from "./Compaction.ts"
import type { Failure } from "./RecoveryPolicy.ts"

/** What costs the conversation least comes first, unless the failure says where to look. */
const ORDER = {
  unknown: [
    "reasoning",
    "foundTools",
    "earlierFiles",
    "newFiles",
    "allFiles",
    "unanswered",
    "summary",
    "shortSummary",
    "afresh",
  ],
  overflow: ["summary", "foundTools", "earlierFiles", "unanswered", "shortSummary", "newFiles", "allFiles", "afresh"],
  content: ["unanswered", "shortSummary", "afresh"],
} as const satisfies Record<string, ReadonlyArray<Reduction>>

const hasFiles = (message: Message): boolean => filesIn([message]).length > 0

const hasReasoning = (message: Message): boolean =>
  message.role === "assistant" &&
  message.content.some(({ type, opaque }) => type === "reasoning" || opaque !== undefined)

/** The reductions that would change the request of the turn under way, in the order in which `failure` calls for them. */
export const reductionsFor = (
  state: SessionState,
  { _tag: failure }: Pick<Failure, "_tag">,
  maySummarise: boolean,
): Array<readonly [Reduction, Omissions]> => {
  const { messages, compaction, omitted = {}, values } = state
  const { from: turnFrom, inputs } = state.turn!
  if (inputs[0]?.compact) return [["shortSummary", omitted]]

  const { reasoningBefore = 0, files = [], contents = [] } = omitted
  const keptFrom = compaction?.keptFrom ?? 0
  const sent = messages
    .keys()
    .drop(keptFrom)
    .filter((index) => !contents.includes(index))
    .toArray()
  const lastReply = messages.findLastIndex(({ role }) => role === "assistant")
  const withFiles = sent.filter((index) => hasFiles(messages[index]!) && !files.includes(index))
  const [earlier, fresh] = [
    withFiles.filter((index) => index < lastReply),
    withFiles.filter((index) => index > lastReply),
  ]
  /** What earlier turns added and the provider has never accepted. */
  const unanswered = sent.filter((index) => index > lastReply && index < turnFrom)
  const reasons = sent.some((index) => index >= reasoningBefore && hasReasoning(messages[index]!))
  const found = values[FOUND_TOOLS]
  const hasFound = Array.isArray(found) && found.length > 0
  const isLong = historyTokens(state) > MIN_ROOM_TOKENS
  const hasPast = turnFrom > keptFrom
  const failedBefore = unanswered.length > 0

  const plain = { ...omitted, ...(reasons && { reasoningBefore: messages.length }) }
  const lean = { ...plain, ...(hasFound && { foundTools: true }) }
  const options: Record<Reduction, Omissions | false> = {
    reasoning: reasons && plain,
    foundTools: hasFound && lean,
    earlierFiles: earlier.length > 0 && { ...lean, files: [...files, ...earlier] },
    newFiles: fresh.length > 0 && { ...omitted, files: [...files, ...fresh] },
    allFiles: fresh.length > 0 &&
      (earlier.length > 0 || reasons || hasFound) && { ...lean, files: [...files, ...withFiles] },
    unanswered: failedBefore && { ...lean, contents: [...contents, ...unanswered] },
    summary: maySummarise && isLong && omitted,
    shortSummary: maySummarise && (isLong || hasPast) && { ...lean, contents: [...contents, ...unanswered] },
    // An agent that may not summarise reports the failure once, before its session goes on without its past.
    afresh: (maySummarise || failedBefore) && (hasPast || (compaction !== undefined && turnFrom === keptFrom)) && lean,
  }
  // A refusal or an answer of the wrong shape is most likely about the newest message, until a second turn fails too.
  const isAboutContent = failure === "Declined" || failure === "Misfit"
  if (isAboutContent && !failedBefore) return []
  return ORDER[isAboutContent ? "content" : failure === "Overflow" ? "overflow" : "unknown"].flatMap((name) =>
    options[name] ? [[name, options[name]] as const] : [],
  )
}
