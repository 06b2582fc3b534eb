import type { ReplyPart } from "@evabus/core"
import type { ModelReply } from "@evabus/session"
import { BadReply } from "./Errors.ts"

/** A vendor's finish reasons, by what they mean. `calls` is a normal finish that announces tool calls. */
export type FinishReasons = Readonly<Partial<Record<ModelReply["finish"] | "calls", ReadonlyArray<string>>>>

/** What `reason` means. A reason that is not listed throws, so that a reply is whole only where its vendor says so. */
export const finishOf = (
  { stop, calls, length, refusal }: FinishReasons,
  reason: string,
  content: ReadonlyArray<ReplyPart>,
): ModelReply["finish"] => {
  if (stop?.includes(reason)) return "stop"
  if (length?.includes(reason)) return "length"
  if (refusal?.includes(reason)) return "refusal"
  if (!calls?.includes(reason)) throw new BadReply({ code: reason, message: `The reply stopped early: ${reason}.` })
  if (content.some(({ type }) => type === "tool-call")) return "stop"
  throw new BadReply({ code: reason, message: "The reply announced a tool call and held none." })
}
